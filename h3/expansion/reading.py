"""A model's answer to a Script. Slips with one meaning are mended here, so that they cost no repair round."""

import re
from collections import Counter

from h3.expansion.brief import Brief
from h3.expansion.locks import Locks
from h3.expansion.script import USES, Script, ScriptEntry, ScriptTake
from h3.prompt import format as f
from h3.request import MAX_PROMPT_CHARACTERS

TOO_LONG = "The script is far too long."
_TIME = r"(?:(?P<minutes>\d\d?):(?=\d\d))?(?P<seconds>\d{1,3}(?:\.\d+)?)"
_KEY = re.compile(
    r"^(?:[^\S\n]|[>#*-])*+(?:(?P<field>STYLE|SOUND|MUSIC|SUMMARY)|"
    rf"\[?SHOT ?\d*\]?(?:[ ,(]*(?:at |@ ?|\(){_TIME}[^:\n]{{0,16}})?|"
    r"<?(?P<kind>Subject|Picture|Video|Audio) ?(?P<number>\d\d?)>?)\** ?:\**",
    re.IGNORECASE | re.MULTILINE,
)
_MENTION = re.compile(r"(?i:<(Subject|Picture|Video|Audio) ?(\d\d?)>)|\b(Subject|Picture|Video|Audio) (\d\d?)\b")
_USES = {"Picture": ("first frame", "keyframe", "last frame"), "Video": ("edit", "continue")}


class Unusable(Exception):
    """The answer lacks something that only the model can supply."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__(" ".join(problems))
        self.problems = problems


def until_last_line(answer: str) -> str | None:
    """The answer up to the end of the line that completes it, less any parting remark; None if no line does."""
    missing = {"SOUND", "MUSIC", "SHOT"}
    for key in _KEY.finditer(answer):
        missing.discard((key["field"] or key["kind"] or "SHOT").upper())
        if not missing and key["field"]:
            line = re.compile(r"\s*\S[^\n]*\n").match(answer, key.end())
            return answer[: line.end()] if line else None
    return None


def read_script(answer: str, brief: Brief) -> Script:
    locks, references = Locks(brief.quotes), brief.mode == "ref2va"
    fields, takes, entries = dict[str, str](), list[ScriptTake](), list[ScriptEntry]()
    answer = re.sub(r"(?m)^```\w*\s*$", "", answer)
    answer = until_last_line(answer) or answer
    if locks.filled_length(answer) > 2 * MAX_PROMPT_CHARACTERS:  # more than tidying could take away
        raise Unusable([TOO_LONG])
    keys = list(_KEY.finditer(answer))
    for key, end in zip(keys, [*(key.start() for key in keys[1:]), len(answer)], strict=False):
        text = " ".join(answer[key.end() : end].split())
        if key["field"]:
            fields[key["field"].upper()] = locks.name(_tidy(text, brief))
        elif key["kind"] and references:
            entries.append(_entry(key["kind"].title(), int(key["number"]), locks.name(_tidy(text, brief))))
        elif text and not key["kind"]:
            start = int(key["minutes"] or 0) * 60 + float(key["seconds"]) if key["seconds"] else None
            takes.append(ScriptTake(locks.fill(text, lambda prose: _tidy(prose, brief)), start))

    wanted = ["STYLE", "SOUND", "MUSIC", *(["SUMMARY"] if references else [])]
    problems = [f"The {name}: line is missing." for name in wanted if not fields.get(name)]
    if not takes:
        problems.append("The SHOT 1: line is missing.")
    if len(takes) > brief.most_shots:
        problems.append(f"{len(takes)} shots do not fit. Use at most {brief.most_shots}.")
    problems += [f"No quotation is locked as {{{number}}}." for number in sorted(locks.unknown)]
    if references:
        problems += _reference_problems(entries, takes, brief)
    if problems:
        raise Unusable(problems)
    summary = re.sub(r"^\[[a-z +]*\] *", "", fields.get("SUMMARY", ""))
    return Script(tuple(takes), fields["SOUND"], fields["MUSIC"], fields["STYLE"], summary, tuple(entries))


def _tidy(prose: str, brief: Brief) -> str:
    def label(match: re.Match[str]) -> str:
        name = f"{(match[1] or match[3]).title()} {int(match[2] or match[4])}"
        return name if brief.mode == "fl2va" and f"<{name}>" in brief.inputs.labels else f"<{name}>"

    def speakers(match: re.Match[str]) -> str:
        return "(S" + ",S".join(re.findall(r"\d+", match[0])) + ")"

    prose = _MENTION.sub(label, prose.replace("**", ""))
    return f.LOOSE_SPEAKER.sub(speakers, f.SHOT.sub(r"Shot \1", prose))


def _entry(kind: str, number: int, text: str) -> ScriptEntry:
    label = f"<{kind} {number}>"
    uses = _USES.get(kind, ())
    marker, use, prose = "reference" if kind == "Audio" else "fully_preserved", "guide", []
    for part in filter(None, map(str.strip, text.split("|"))):
        word = part.lower().rstrip(".")
        if word.replace(" ", "_") in (*f.VISUAL_MARKERS, *f.AUDIO_MARKERS):
            marker = word.replace(" ", "_")  # one of the wrong kind is for the checker to report
        elif word in USES:
            use = word if word in uses else "guide"
        else:
            prose.append(part)
    what = re.sub(rf"^(?:{label} )?is ", "", prose[0]) if prose else ""
    what = re.sub(r"^(?:The|An?) ", lambda article: article[0].lower(), what)
    reason = "; ".join(prose[1:]) or "it is used as its definition says"
    return ScriptEntry(label, what, marker, f.SPEAKER.sub("", reason), use)


def _reference_problems(entries: list[ScriptEntry], takes: list[ScriptTake], brief: Brief) -> list[str]:
    problems = [f"Say what {entry.label} is." for entry in entries if not entry.what]
    counts = Counter(entry.label for entry in entries)
    problems += [f"{label} has more than one line." for label, count in counts.items() if count > 1]
    cited = " ".join(f"{entry.label} {entry.what}" for entry in entries)
    for item in brief.inputs.items:  # a video's sound track may go unused
        if (label := item.visual_label or item.audio_label or "") not in cited:
            problems.append(f"{label} is not used. Give it a line, or name it in a subject's line.")
    for label in counts:
        if label.startswith("<Subject") and not any(label in take.text for take in takes):
            problems.append(f"No shot names {label}.")
    return problems
