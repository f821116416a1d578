"""A valid prompt around the user's own words, with no language model."""

import re

from h3.expansion.brief import Brief
from h3.expansion.script import BEGINS, CUT, DRAWS, ENDS, Script, ScriptEntry, ScriptTake, capitalised, compose
from h3.inputs.types import Item
from h3.prompt import format as f
from h3.prompt import is_structured, parse
from h3.prompt.cues import SPEECH_VERBS
from h3.prompt.quotes import defuse

# "[Shot 2] At 00:03.000," anywhere, or "Shot 2:" opening a sentence.
_SHOT = re.compile(
    r"(?:\[Shot \d+\]|(?:^|(?<=\n)|(?<=[.!?\0] ))Shot \d+ ?:)(?:\s*At (\d\d?):(\d\d(?:\.\d+)?),?)?", re.IGNORECASE
)
_MUSIC = re.compile(
    r"(?i)\b(?:(?<!sheet )music(?! (?:box|video|shop|store|room|stand))|soundtrack|bgm)\b|配乐|背景音乐"
)
_NEGATION = re.compile(r"(?i)\b(?:no|without)\b|[无無]|没有|不要")
_SILENCE = re.compile(r"(?i)\b(?:no (?:sound|audio)(?: at all)?(?=\s*(?:[.,;!]|$))|completely silent)")
_MENTION = re.compile(r"(?i)(?<![\w<])@?(picture|image|photo|video|audio) ?(\d\d?)\b")
_QUOTE = "\0"  # stands where a quotation goes; no request can hold it


def template(brief: Brief) -> str:
    prose, position = "", 0
    for quote in brief.quotes:
        prose += brief.words[position : quote.span[0]] + _QUOTE
        position = quote.span[1]
    prose += brief.words[position:]

    # Only a lone line surely belongs to S1. With more, the user's words say who speaks.
    if [quote.spoken for quote in brief.quotes].count(True) == 1:
        prose = _with_speaker(prose, [quote.spoken for quote in brief.quotes].index(True))
    written = (quote.written for quote in brief.quotes)
    takes = [
        ScriptTake(re.sub(_QUOTE, lambda _: next(written), _clean(take.text, brief)), take.start)
        for take in _takes(prose, brief.most_shots)
    ]
    entries = _entries(brief.inputs.items) if brief.mode == "ref2va" else ()
    labels = ", ".join(entry.label for entry in entries)
    if entries:
        takes[0] = ScriptTake(f"{DRAWS.format(labels)} {capitalised(takes[0].text)}")
    clauses = re.split(r"[.!?;,\n。！？；，\0]", prose)
    music = [_clean(clause, brief) for clause in clauses if _MUSIC.search(clause) and not _NEGATION.search(clause)]
    script = Script(
        takes=tuple(takes),
        sound="N/A" if _SILENCE.search(prose) else "The setting's natural ambience, and the sounds of the action.",
        music=f"As described: {'; '.join(music)}" if music else "N/A",
        style="The style follows the references unless the shot states another." if entries else "",
        summary=f"The target video is a new scene that draws on {labels}.",
        entries=entries,
    )
    return compose(script, brief)


def users_words(prompt: str) -> str:
    """What `template` was given, near enough: a structured prompt's shots, less the marks and sentences it adds."""
    if not is_structured(prompt):
        return prompt
    document = parse(prompt)
    prose = "\n".join(shot.body.text for shot in document.shots) or document.timeline.text or prompt
    labels = r"(?:<?[A-Z][a-z]+ \d+>?(?:, )?)+"
    added = [re.escape(sentence).replace(r"\{\}", labels) for sentence in (CUT, BEGINS, ENDS, DRAWS)]
    marks = [f.LABEL.pattern, f.SPEAKER.pattern, f"<d>(?:{f.LANGUAGE_TAG.pattern})?", "</d>"]
    return re.sub("|".join(added + marks), "\n", prose)


def _with_speaker(prose: str, index: int) -> str:
    """`prose` with a speaker's mark for its quotation number `index`, before the verb if there is one."""
    position = [match.start() for match in re.finditer(_QUOTE, prose)][index]
    verb = re.search(rf"(?i)\b(?:{SPEECH_VERBS})\b[^.!?\0]{{0,40}}$", prose[:position])
    position = verb.start() if verb else position
    return prose if f.SPEAKER.search(prose) else f"{prose[:position]} (S1) {prose[position:]}"


def _takes(prose: str, most: int) -> list[ScriptTake]:
    """The shots that the user numbered, or else one."""
    marks = list(_SHOT.finditer(prose))
    ends = [*(mark.start() for mark in marks[1:]), len(prose)]
    takes = [
        ScriptTake(prose[mark.end() : end], int(mark[1]) * 60 + float(mark[2]) if mark[1] else None)
        for mark, end in zip(marks, ends, strict=False)
    ]
    if not 1 <= len(takes) <= most:
        return [ScriptTake(prose)]
    return [ScriptTake(f"{prose[: marks[0].start()]} {takes[0].text}"), *takes[1:]]


def _clean(prose: str, brief: Brief) -> str:
    """The user's prose, with nothing that H3 would take for on-screen text or for a file or shot that is not there."""
    prose = re.sub(r'(?<=\d)"', "″", prose).replace('"', "").replace("**", "")
    if brief.mode == "ref2va":
        prose = _MENTION.sub(lambda match: _label(match, brief), prose)
    keep = "|".join([f.SPEAKER.pattern, *brief.inputs.labels])
    parts = re.split(f"({keep})", prose)  # what is kept lands at the odd places
    prose = "".join(part if index % 2 else f" {defuse(part)} " for index, part in enumerate(parts))
    prose = " ".join(prose.replace("**", "").split())
    prose = re.sub(r"\bShot \d|^At \d+:\d", lambda match: match[0].lower(), prose)
    return re.sub(r"(?<=[>)]) (?=[.,;:!?'’])", "", prose)


def _label(mention: re.Match[str], brief: Brief) -> str:
    kind, number = mention[1].lower(), int(mention[2])
    role = {"video": "video", "audio": "sound"}.get(kind, "picture")
    # A user's "audio 1" is the first sound file, although a video's track may hold the label <Audio 1>.
    labels = [item.visual_label or item.audio_label or "" for item in brief.inputs.items if item.role == role]
    return labels[number - 1] if 1 <= number <= len(labels) else mention[0]


def _entries(items: tuple[Item, ...]) -> tuple[ScriptEntry, ...]:
    """Without reading the request, every file can only be taken as a guide."""
    pictures = [item.visual_label for item in items if item.role == "picture"]
    entries = [
        ScriptEntry(f"<Subject {number}>", f"the main subject of {label}", "fully_preserved", "its appearance is kept")
        for number, label in enumerate(pictures, 1)
    ]
    for item in items:
        if item.role == "video" and item.visual_label:
            what, reason = "the guide for subjects, motion and camera", "it is followed, with the changes described"
            entries.append(ScriptEntry(item.visual_label, what, "partially_preserved", reason))
        if item.audio_label:
            what = f"the sound track of {item.visual_label}" if item.visual_label else "the guide for voice and sound"
            entries.append(ScriptEntry(item.audio_label, what, "reference", "its timbre and character are followed"))
    return tuple(entries)
