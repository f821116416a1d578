"""The rules for the sections that only Ref2VA has."""

import re

from h3.prompt import format as f
from h3.prompt.advice import count_sentences
from h3.prompt.findings import Context, Faults
from h3.prompt.parse import Document, Span

_ENTRY = re.compile(rf"(?P<label>{f.LABEL.pattern})(?: \((?P<scope>.+?)\))?: (?P<marker>\w+) - \S")
_OPENING = re.compile(r"\[([^\]\n]*)\] *")


def _defined(document: Document) -> dict[str, Span]:
    return {label[0]: line for line in document.body(f.DEFINITIONS).lines() if (label := line.match(f.LABEL))}


def _entries(document: Document) -> list[re.Match[str]]:
    return [entry for line in document.body(f.RETENTION).lines() if (entry := line.match(_ENTRY))]


def _tasks(document: Document) -> list[str]:
    opening = document.body(f.SUMMARY).match(_OPENING)
    return opening[1].split(" + ") if opening else []


def definition(document: Document, context: Context) -> Faults:
    seen = set()
    for line in document.body(f.DEFINITIONS).lines():
        if not (label := line.match(f.LABEL)):
            yield line.start, "Start each definition with its label, as in `<Subject 1> is ...`."
        elif label[0] in seen:
            yield line.start, f"{label[0]} is defined twice."
        else:
            seen.add(label[0])


def task_types(document: Document, context: Context) -> Faults:
    summary, tasks = document.body(f.SUMMARY), _tasks(document)
    if summary.text and (not tasks or len(set(tasks) & set(f.TASK_TYPES)) < len(tasks)):
        yield summary.start, f"Open the summary with [type + type], each once, from: {', '.join(f.TASK_TYPES)}."


def retention_entry(document: Document, context: Context) -> Faults:
    for line in document.body(f.RETENTION).lines():
        entry = line.match(_ENTRY)
        if not entry or not (entry["scope"] or entry["label"].startswith("<Audio")):
            yield line.start, "Write `<Subject 1> (scope): marker - reason`, or `<Audio 1>: marker - reason`."
        elif entry["marker"] not in (markers := f.markers_for(entry["label"])):
            yield entry.start("marker"), f"The marker for {entry['label']} is one of: {', '.join(markers)}."


def retention_labels(document: Document, context: Context) -> Faults:
    defined, seen = _defined(document), set()
    for line in document.body(f.RETENTION).lines():
        if label := line.match(f.LABEL):
            if label[0] in seen:
                yield line.start, f"{label[0]} has two retention entries."
            elif label[0] not in defined:
                yield line.start, f"{label[0]} has a retention entry but no definition of its own."
            seen.add(label[0])
    for name, line in defined.items():
        if name not in seen:
            yield line.start, f"{name} is defined but has no retention entry."


def style(document: Document, context: Context) -> Faults:
    timeline = document.timeline
    for shot in document.shots[:1]:
        if not 1 <= count_sentences(timeline.part(timeline.start, shot.start).text) <= 2:
            yield timeline.start, "State the style in one or two sentences before [Shot 1]."


def description_length(document: Document, context: Context) -> Faults:
    words = len(document.timeline.text.split())
    talky = 4 * sum(len(block.words.split()) for block in document.speech) > words
    if not (350 <= words <= 500 or talky or "video editing" in _tasks(document)):
        yield document.timeline.start, f"The description has {words} words; 350 to 500 work best."


def edit_opening(document: Document, context: Context) -> Faults:
    summary = document.body(f.SUMMARY)
    if "video editing" in _tasks(document) and not summary.match(rf"{_OPENING.pattern}{f.EDIT_OPENING} <Video \d+>"):
        yield summary.start, f"An edit's summary starts `{f.EDIT_OPENING} <Video 1>.`"


def speaker_place(document: Document, context: Context) -> Faults:
    for match in document.body(f.RETENTION).find(f.SPEAKER):
        yield match.start(), "Leave speaker ids out of the retention entries."
    heard = set(re.findall(r"S\d+", " ".join(f.SPEAKER.findall(document.timeline.text))))
    for match in document.body(f.DEFINITIONS).find(f.SPEAKER):
        if not heard.issuperset(re.findall(r"S\d+", match[0])):
            yield match.start(), f"{match[0]} does not speak in any shot."


def voice_reference(document: Document, context: Context) -> Faults:
    for label, line in _defined(document).items():
        voice = label.startswith("<Audio") and "voice" in line.text and "<Subject" in line.text
        if voice and not line.find(f.SPEAKER):
            yield line.start, "Name this voice's speaker with its id, as in `<Subject 1> (S1)`."


def appearances(document: Document, context: Context) -> Faults:
    shots = document.shots
    for entry in _entries(document):
        if (entry["scope"] or "").startswith("appears in"):
            using = [shot.number for shot in shots if entry["label"] in shot.body.text]
            if set(map(int, f.SHOT.findall(entry["scope"]))) != set(using):
                yield entry.start("scope"), f"The shots that name {entry['label']} are: {using or 'none'}."


def unused_label(document: Document, context: Context) -> Faults:
    used = "".join(document.body(name).text for name in (f.SUMMARY, f.REFERENCE_TIMELINE, f.SOUNDSCAPE, f.MUSIC))
    for label, line in _defined(document).items():
        if label not in used:
            yield line.start, f"{label} is defined but never used."
    definitions = document.body(f.DEFINITIONS)
    for match in document.body(f.SUMMARY).find(f.LABEL):
        if match[0] not in definitions.text:
            yield match.start(), f"The summary brings in {match[0]}, which no definition names."
    for label in context.labels or ():
        if label not in document.whole.text:
            yield definitions.start, f"The input {label} is never named."


def audio_tasks(document: Document, context: Context) -> Faults:
    markers = {entry["marker"] for entry in _entries(document) if entry["label"].startswith("<Audio")}
    implied = {"audio reuse" if marker.endswith("copy") else "audio reference" for marker in markers}
    if implied != {task for task in _tasks(document) if task.startswith("audio")}:
        wanted = " + ".join(sorted(implied)) or "no audio task"
        yield document.body(f.SUMMARY).start, f"The audio markers call for {wanted} in the summary."


def speech_ending(document: Document, context: Context) -> Faults:
    for block in document.speech:
        marked = f.SPEECH_MARK.search(document.whole.source, block.span.start, block.span.end + len(" <scenetrans>"))
        if block.words and not marked and block.words[-1] not in ".?!…。？！؟":
            yield block.span.start, "End this line with a full stop, a question mark or an exclamation mark."


ERRORS = (definition, task_types, retention_entry, retention_labels)
WARNINGS = (
    style,
    description_length,
    edit_opening,
    speaker_place,
    voice_reference,
    appearances,
    unused_label,
    audio_tasks,
    speech_ending,
)
