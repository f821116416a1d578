"""What the language model is told and shown."""

import math
from dataclasses import replace

import numpy as np
from PIL import Image

from h3.core.geometry import FPS
from h3.expansion.brief import Brief
from h3.expansion.chat import Message, Picture, Reply
from h3.expansion.reading import until_last_line
from h3.inputs.types import Item
from h3.prompt import Quote

# Long sides. M3 spends one token on 28 x 28 pixels.
PICTURE_SIDE = 1008
FRAME_SIDE = 672
MOST_FRAMES = 8  # of one video, at one a second where that fits

_RULES = """\
You turn a request into a shooting script for a model that makes video with sound. Keep everything that the request \
asks for, and add concrete detail that does not contradict it. Write in English. Describe only what can be seen or \
heard, in playing order. Reply with these lines and nothing else:

{references}STYLE: the look, such as live-action cinematic, 2D-animated, 3D CG or claymation. Follow any pictures.
SHOT 1: framing; who and what is where and how they look; setting and light; the action and its result; camera \
movement; the sounds of that moment.
SHOT 2 at 3.5: only if there is something new to show; the number is the second at which it starts. Begin with \
"the camera cuts to".
SOUND: one to four sentences on ambience and noises, with no speech or music. N/A only if total silence is asked for.
MUSIC: one to three sentences on the score's instruments, tempo and loudness, with no mood words, or N/A. Music that \
the characters hear belongs in the shots.

Write camera movement into the sentences: the camera pushes in, pulls out, zooms, pans, tilts, trucks, pedestals, \
rolls, arcs, tracks, shakes or holds still; if needed add "with small amplitude" or "with large amplitude", then \
"at slow speed" or "at fast speed".
Number voices (S1), (S2) as they are first heard, and describe each voice the first time. Speech and song go after \
their speaker as <d>[Language] words</d>, and must fit the clip's length. A narrator "says in an off-screen \
voiceover"; after that line, say that the character's lips stay closed. Add speech only where the request calls for \
talk. Double quotes are only for text seen on screen.
The request's own quotations are locked and numbered. Write each one's marker, such as {{1}}, where its words belong."""

_REFERENCE_RULES = """\
<Subject 1>: a person, thing, place or style taken from the files, its file's label and the features to keep | marker \
| what is kept or changed. One line for each subject; then call it by its label in the shots.
<Picture 1>: its role | first frame, keyframe, last frame or guide | marker | what is kept. Only for a picture that \
is an actual frame or a storyboard.
<Video 1>: its role | edit, continue or guide | marker | what is kept or changed. Only for a video that is edited, \
continued, or lends its camera or pacing.
  These markers are fully_preserved, partially_preserved, attribute_transfer or weak_reference.
<Audio 1>: its role, and for a voice whose it becomes, as in <Subject 1> (S1) | fully_copy, partially_copy, reference \
or weak_reference | how it is used. You cannot hear the audio: rely on the request, and invent nothing about it.
SUMMARY: two sentences on the video to make, using the labels.
"""

_EXAMPLE_REQUEST = """\
Locked: <d>[English] {1}</d> stands for Patience pays.
Request: a locksmith opens an old safe and says "Patience pays.\""""
_EXAMPLE_SCRIPT = """\
STYLE: Live-action, cinematic, with a shallow depth of field.
SHOT 1: A medium view of a brick cellar lit by one caged bulb. {who} kneels on the left with an ear against a green \
iron safe. The camera pushes in at slow speed as her fingertips ease the brass dial round.
SHOT 2 at 3.5: the camera cuts to a close-up from inside the safe. The door swings back, dust drifts through the \
light, and {speaker} (S1) says in a dry, low voice, <d>[English] {{1}}</d>
SOUND: Tumblers tick over a faint electrical hum. A bolt clunks and the hinges groan.
MUSIC: A plucked double bass repeats three slow notes and stops as the door opens."""
_EXAMPLE_REFERENCES = """\
<Subject 1>: the elderly locksmith in <Picture 1>, with cropped grey hair and a leather apron | fully_preserved | her \
face, hair and apron are kept
<Audio 1>: the voice reference for <Subject 1> (S1) | reference | its timbre is followed, not its words
SUMMARY: <Subject 1> opens a safe in a cellar. She speaks once, in the voice of <Audio 1>.
"""
_KEYFRAME_NOTES = {
    "first": "the first frame. Describe what it shows, then start the action, keeping its looks and layout.",
    "last": "the last frame. Start from a believable earlier state and arrive at it as the last shot ends.",
}


def lesson(references: bool) -> tuple[Message, Message]:
    """The rules and one worked example: the same for every request, so that a server can cache them."""
    rules = _RULES.format(references=_REFERENCE_RULES if references else "")
    if references:
        files = "<Picture 1> is a picture.\n<Audio 1> is sound file 1.\n"
        script = _EXAMPLE_REFERENCES + _EXAMPLE_SCRIPT.format(who="<Subject 1>", speaker="<Subject 1>")
    else:
        files = ""
        script = _EXAMPLE_SCRIPT.format(who="An elderly locksmith in a leather apron", speaker="the locksmith")
    request = f"The clip lasts 6 seconds. Be brief this once.\n{files}{_EXAMPLE_REQUEST}"
    return Message("user", f"{rules}\n\n{request}"), Message("assistant", script)


def task(brief: Brief, *, vision: bool) -> Message:
    inputs = brief.inputs
    shots = "one shot unless the request asks for more" if brief.mode == "fl2va" else "few shots"
    lines = [
        f"The clip lasts {inputs.seconds:.1f} seconds and is {inputs.canvas} pixels. Use {shots}, at most "
        f"{brief.most_shots}, with {350 if brief.mode == 'ref2va' else 250} to 500 words in all."
    ]
    sounds = [item for item in inputs.items if item.role == "sound"]
    for item in inputs.items:
        if item.role in _KEYFRAME_NOTES:
            lines.append(f"{item.visual_label} is {_KEYFRAME_NOTES[item.role]}")
        elif item.role == "sound":
            lines.append(f"{item.audio_label} is sound file {sounds.index(item) + 1}.")
        else:
            track = f" {item.audio_label} is its sound track." if item.audio_label else ""
            lines.append(f"{item.visual_label} is a {item.role}.{track}")
    if inputs.items:
        lines.append("Where a file is not shown to you, refer to it by its label and do not guess its looks.")
    lines += [f"Locked: {_lock(number, quote)} {quote.words}" for number, quote in enumerate(brief.quotes, 1)]
    lines.append(f"Request: {brief.words}")
    pictures = [picture for item in inputs.items for picture in _pictures(item)] if vision else []
    return Message("user", "\n".join(lines), tuple(pictures))


def correction(task: Message, reply: Reply, problems: list[str], brief: Brief) -> list[Message]:
    """The turns after the lesson. Only the latest attempt is shown, and not one that ran on, so they stay short."""
    listed = "\n".join(f"- {problem}" for problem in problems)
    answer = until_last_line(reply.answer) or (reply.answer if reply.finished else "")
    if not answer:
        return [replace(task, text=f"An earlier script could not be used:\n{listed}\n\n{task.text}")]
    again = f"That script cannot be used:\n{listed}\nWrite it all again, corrected, for: {brief.words}"
    return [task, Message("assistant", answer), Message("user", again)]


def _lock(number: int, quote: Quote) -> str:
    said, shown = f"<d>[{quote.language}] {{{number}}}</d>", f'"{{{number}}}"'
    if not quote.certain:
        return f"{said} if spoken, or {shown} if on screen, stands for"
    return f"{said} stands for" if quote.spoken else f"{shown} stands for the on-screen text"


def _pictures(item: Item) -> list[Picture]:
    if item.frames is None:
        return []
    if item.role != "video":
        return [Picture(f"{item.visual_label}:", _shrunk(item.frames[0], PICTURE_SIDE))]
    # Frames go as timed pictures, which every server that can see accepts.
    count = min(MOST_FRAMES, math.ceil(len(item.frames) / FPS) + 1)
    chosen = np.unique(np.linspace(0, len(item.frames) - 1, count).round().astype(int))
    ranks = [0, *range(2, len(chosen)), 1]  # a video's two ends tell most about it
    return [
        Picture(f"{item.visual_label} at {n / FPS:.1f} s:", _shrunk(item.frames[n], FRAME_SIDE), rank)
        for n, rank in zip(chosen, ranks, strict=False)
    ]


def _shrunk(frame: np.ndarray, side: int) -> Image.Image:
    image = Image.fromarray(frame)
    image.thumbnail((side, side))
    return image
