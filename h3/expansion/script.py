"""Prose in, prompt out. Every header, alignment line, shot number, time, scope and task type is written here."""

import re
from dataclasses import dataclass
from itertools import pairwise

from h3.expansion.brief import Brief
from h3.prompt import format as f

SHORTEST_CUT = 0.5  # seconds between two cuts, or a cut and either end
USES = {
    "guide": "reference generation",
    "first frame": "keyframe completion",
    "keyframe": "keyframe completion",
    "last frame": "keyframe completion",
    "edit": "video editing",
    "continue": "video continuation",
}
# Sentences that code adds to the shots. {} stands for one or more labels.
CUT, BEGINS, ENDS = "the shot cuts to a new view.", "The shot begins from {}.", "The shot ends on {}."
DRAWS = "The shot draws on {}."
_TRANSITION = re.compile(r"(?i)the (?:camera|shot) (?:cuts|transitions|changes|switches|dissolves|fades|wipes)\b")


@dataclass(frozen=True)
class ScriptTake:
    """One shot's prose."""

    text: str
    start: float | None = None  # the wished-for second


@dataclass(frozen=True)
class ScriptEntry:
    """A Ref2VA label with a definition of its own."""

    label: str
    what: str  # follows "{label} is"
    marker: str
    reason: str
    use: str = "guide"  # a key of USES


@dataclass(frozen=True)
class Script:
    takes: tuple[ScriptTake, ...]
    sound: str
    music: str
    style: str = ""
    summary: str = ""
    entries: tuple[ScriptEntry, ...] = ()


def compose(script: Script, brief: Brief) -> str:
    mode, seconds = brief.mode, brief.inputs.seconds
    texts = _anchored([_sentence(take.text) for take in script.takes], mode)
    if mode != "ref2va":
        texts[0] = f"{_sentence(script.style)} {texts[0]}".lstrip()
    shots = [
        f"{f.shot_opening(number, start)} {text if number == 1 else _after_cut(text)}"
        for number, (start, text) in enumerate(zip(_starts(script.takes, seconds), texts, strict=True), 1)
    ]
    bodies = {f.SOUNDSCAPE: _sound(script.sound), f.MUSIC: _sound(script.music)}
    if mode == "ref2va":
        bodies |= {
            f.DEFINITIONS: "\n".join(f"{entry.label} is {_closed(entry.what)}" for entry in script.entries),
            f.SUMMARY: _summary(script),
            f.RETENTION: "\n".join(_retention(entry, texts) for entry in script.entries),
        }
    bodies[f.timeline_name(mode)] = (
        "\n".join([_sentence(script.style), *shots]) if mode == "ref2va" else " ".join(shots)
    )
    return f.render(mode, bodies, seconds)


def capitalised(text: str) -> str:
    """Except where a capital would turn prose into the format's own "Shot 2" or "At 00:03"."""
    return re.sub(r"^(?!shot \d|at \d+:\d)[a-z](?=[a-z ])", lambda letter: letter[0].upper(), text)


def _closed(text: str) -> str:
    return text if not text or re.search(r'(?:[.!?…。！？]"?|</d>)$', text) else f"{text.rstrip(',;:')}."


def _sentence(text: str) -> str:
    return _closed(capitalised(text))


def _sound(text: str) -> str:
    return "N/A" if re.fullmatch(r"(?i)(?:n/?a|none|no music)\W*", text) else _sentence(text)


def _starts(takes: tuple[ScriptTake, ...], seconds: float) -> list[float]:
    """The wished-for times if they are all usable, else equal shots."""
    wished = [0.0, *(take.start or 0.0 for take in takes[1:])]
    if all(later - earlier >= SHORTEST_CUT for earlier, later in pairwise([*wished, seconds])):
        return wished
    return [round(seconds * index / len(takes), 1) for index in range(len(takes))]


def _after_cut(text: str) -> str:
    if _TRANSITION.match(text):
        return f"t{text[1:]}"
    if cut := re.match(r"(?i)cuts? to\b", text):
        return f"the shot cuts to{text[cut.end() :]}"
    return f"{CUT} {text}"


def _anchored(texts: list[str], mode: f.Mode) -> list[str]:
    """The shots, each keyframe named in its own."""
    labels = [label.strip("<>") if mode == "fl2va" else label for label in f.KEYFRAME_LABELS.get(mode, ())]
    if mode in ("i2va", "fl2va") and labels[0] not in texts[0]:
        texts[0] = f"{BEGINS.format(labels[0])} {texts[0]}"
    if mode in ("l2va", "fl2va") and labels[-1] not in texts[-1]:
        texts[-1] = f"{texts[-1]} {ENDS.format(labels[-1])}"
    return texts


def _task(entry: ScriptEntry) -> str:
    if entry.label.startswith("<Audio"):
        return "audio reuse" if entry.marker.endswith("copy") else "audio reference"
    return USES[entry.use]


def _summary(script: Script) -> str:
    tasks = {_task(entry) for entry in script.entries}
    # A subject that comes from the clip being edited or continued is part of that task, not another.
    sources = [entry.label for entry in script.entries if entry.use != "guide"]
    guides = [entry for entry in script.entries if _task(entry) == USES["guide"]]
    if all(any(source in entry.what for source in sources) for entry in guides):
        tasks.discard(USES["guide"])
    text = _sentence(script.summary)
    edited = [entry.label for entry in script.entries if entry.use == "edit"]
    if edited and not text.startswith(f.EDIT_OPENING):
        text = f"{f.EDIT_OPENING} {edited[0]}. {text}"
    return f"[{' + '.join(task for task in f.TASK_TYPES if task in tasks)}] {text}"


def _retention(entry: ScriptEntry, texts: list[str]) -> str:
    shots = [f"[Shot {number}]" for number, text in enumerate(texts, 1) if entry.label in text] or ["[Shot 1]"]
    if entry.label.startswith("<Audio"):
        scope = ""
    elif entry.label.startswith("<Subject"):
        scope = f" (appears in {', '.join(shots)})"
    elif _task(entry) == "keyframe completion":
        scope = f" ({shots[-1 if entry.use == 'last frame' else 0]} {entry.use})"
    else:
        scope = f" ({_task(entry)} source)"
    return f"{entry.label}{scope}: {entry.marker} - {_closed(entry.reason)}"
