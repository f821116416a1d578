"""The format's fixed names, patterns and lines, and how they are laid out."""

import math
import re
from collections.abc import Mapping
from typing import Literal

Mode = Literal["t2va", "i2va", "l2va", "fl2va", "ref2va"]

BASE_TIMELINE = "integrated_multimodal_description"
REFERENCE_TIMELINE = "detailed_description"
DEFINITIONS = "subject_definitions"
SUMMARY = "summary"
RETENTION = "retention_analysis"
SOUNDSCAPE = "overall_soundscape"
MUSIC = "non_diegetic_music"
BASE_SECTIONS = (BASE_TIMELINE, SOUNDSCAPE, MUSIC)
REFERENCE_SECTIONS = (DEFINITIONS, SUMMARY, RETENTION, REFERENCE_TIMELINE, SOUNDSCAPE, MUSIC)

KEYFRAME_LABELS: Mapping[Mode, tuple[str, ...]] = {
    "t2va": (),
    "i2va": ("<Picture 1>",),
    "l2va": ("<Picture 1>",),
    "fl2va": ("<Picture 1>", "<Picture 2>"),
}
TASK_TYPES = (
    "keyframe completion",
    "reference generation",
    "video editing",
    "video continuation",
    "audio reuse",
    "audio reference",
)
VISUAL_MARKERS = ("fully_preserved", "partially_preserved", "attribute_transfer", "weak_reference")
AUDIO_MARKERS = ("fully_copy", "partially_copy", "reference", "weak_reference")
EDIT_OPENING = "The target video is an edited version of"

LABEL = re.compile(r"<(Subject|Picture|Video|Audio) \d+>")
SHOT = re.compile(r"\[Shot (\d{1,4})\]")
CUT_TIME = re.compile(r" At (\d\d):([0-5]\d\.\d{3}),")
CUT_PHRASE = re.compile(r"the (?:camera cuts|shot (?:cuts|transitions|changes|switches)) to")
SPEAKER = re.compile(r"\(S\d{1,3}(?:,S\d{1,3})*\)")
LOOSE_SPEAKER = re.compile(r"\( ?S ?\d+(?:(?:[ ,&+/]|and)+S?\d+)* ?\)")
SPEECH = re.compile(r"<d>((?:(?!</?d>).)*)</d>", re.DOTALL)
# Speech and on-screen text, which rules about prose pass over. Speech stops at the next tag, so that a row of
# unclosed ones is not searched to its end once for each.
SPEECH_ON_A_LINE = r"<d>(?:(?!</?d>).)*</d>"
VERBATIM = rf'{SPEECH_ON_A_LINE}|"[^"\n]*"'
LANGUAGE_TAG = re.compile(r"\[([^\W\d][\w ()-]*)\] ")
SPEECH_MARK = re.compile(r"<scenetrans>|<cutoff>|<\|cutoff\|>")
STRAY = re.compile(r"```|</?(?:mm:)?think>|<\|(?!cutoff\|>)[^|<>\n]*\|>")

_ALIGNMENT: Mapping[Mode, str] = {
    "i2va": "For the target video, at 0.00 seconds into the target video, <Picture 1> (from [Shot 1]) "
    "is fully referenced.",
    "fl2va": "How the reference pictures align with the target video — Picture 1 (from Shot 1) aligns with the "
    "0.00-second mark of the target video; Picture 2 (from Shot {shot}) aligns with the {end}-second mark of the "
    "target video.",
    "l2va": "How the reference pictures align with the target video — <Picture 1> (from [Shot {shot}]) aligns with "
    "the {end}-second mark of the target video.",
}


def section_names(mode: Mode) -> tuple[str, ...]:
    return REFERENCE_SECTIONS if mode == "ref2va" else BASE_SECTIONS


def timeline_name(mode: Mode) -> str:
    return REFERENCE_TIMELINE if mode == "ref2va" else BASE_TIMELINE


def markers_for(label: str) -> tuple[str, ...]:
    return AUDIO_MARKERS if label.startswith("<Audio") else VISUAL_MARKERS


def alignment_line(mode: Mode, shots: int, seconds: float) -> str:
    """The line that ties keyframes to times; empty in the modes without keyframes."""
    hundredths = math.floor(seconds * 100 + 0.5)  # 10.125 is written 10.13, where Python's format gives 10.12
    return _ALIGNMENT.get(mode, "").format(shot=shots, end=f"{hundredths / 100:.2f}")


def shot_opening(number: int, start: float) -> str:
    minutes, milliseconds = divmod(round(start * 1000), 60_000)
    return "[Shot 1]" if number == 1 else f"[Shot {number}] At {minutes:02}:{milliseconds / 1000:06.3f},"


def speech_block(language: str, words: str) -> str:
    return f"<d>[{language}] {words}</d>"


def render(mode: Mode, bodies: Mapping[str, str], seconds: float) -> str:
    """A whole prompt from its sections' bodies, for a clip whose true length is `seconds`."""
    shots = len(SHOT.findall(bodies[timeline_name(mode)]))
    gap = "\n" if mode == "ref2va" else " "
    sections = [f"{name}:{gap}{bodies[name].strip()}" for name in section_names(mode)]
    return "\n\n".join([alignment_line(mode, shots, seconds), *sections]).lstrip()
