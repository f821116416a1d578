"""Media on the clip's own time line: guides, and the sound track that the picture is made to."""

import math

import numpy as np
from PIL import Image

from h3.core.geometry import FPS, Geometry, Size
from h3.core.timeline import FRAME_TIME, frame_at, sound_at
from h3.errors import InputError
from h3.inputs.canvas import fit_picture
from h3.inputs.notes import Notes
from h3.inputs.reference_readers import ReferenceReader, open_source
from h3.inputs.row_counts import encoded_frames
from h3.inputs.types import Item
from h3.media.files import Warn
from h3.media.probe import probe
from h3.media.shape import cover
from h3.media.sound import convert_sound
from h3.media.video import resample
from h3.request_media import Guide, LatentMedia, MediaFile, Sound

UNNAMED_TRACK = "the sound"  # how messages call a track that is no file

_SLACK = 0.05  # seconds by which a track may miss the clip's end: a codec's padding, or a rounded length


def prepare_guide(guide: Guide, number: int, geometry: Geometry, canvas: Size, frames: int, notes: Notes) -> Item:
    frame = frame_at(guide.at, frames)
    if isinstance(guide.source, LatentMedia):
        return Item("guide", "the end of the window before", frame=frame, latents=guide.source)
    source = open_source(guide.source, f"guide {number}", notes)
    pixels = samples = None
    with notes.about(source.name) as warn:
        if not 0 <= frame < frames:
            raise InputError(f"a guide at {guide.at:g} s lies outside the clip, which lasts {frames / FPS:.2f} s.")
        if source.picture:
            pixels = fit_picture(source.name, source.picture(), canvas, None, notes)
        if source.shots:
            pixels = _clip(source, frames - frame, canvas, geometry, warn)
        if source.sound:
            # Sound latents start at the guide's own time, unrounded, and the last must still lie in the clip.
            most = math.floor(sound_at(frames) - frame * FRAME_TIME) * geometry.audio_hop
            seconds = (frames - frame if pixels is None else len(pixels)) / FPS
            samples = source.sound(seconds + 2 * _SLACK, geometry.sample_rate)
            if pixels is None and samples.shape[1] > (seconds + _SLACK) * geometry.sample_rate:
                warn(f"cut at the clip's end: only its first {seconds:.2f} s are used.")
            samples = np.ascontiguousarray(samples[:, : min(most, int(seconds * geometry.sample_rate))])
            if pixels is None and not samples.size:
                raise InputError(f"nothing of it would be heard from {guide.at:g} s on.")
    return Item("guide", source.name, pixels, samples if samples is not None and samples.size else None, frame=frame)


def read_own_sound(track: MediaFile | Sound, seconds: float, notes: Notes) -> tuple[str, Sound]:
    """Its name, and at most `seconds` of it in stereo at its own rate."""
    source = open_source(track.replace(use="sound") if isinstance(track, MediaFile) else track, UNNAMED_TRACK, notes)
    with notes.about(source.name) as warn:
        rate = probe(track.path).sample_rate if isinstance(track, MediaFile) else int(track.rate)
        if not source.sound or not rate:
            raise InputError("it has no sound that can be decoded.")
        samples = source.sound(seconds + 2 * _SLACK, rate)
        if not samples.size:
            raise InputError(f"the start, {source.start:g} s, is past its end." if source.start else "it is empty.")
        if (length := samples.shape[1] / rate) > seconds + _SLACK:
            warn(f"cut to the clip's length: only {source.start:g} s to {source.start + seconds:.2f} s is used.")
        elif length < seconds - _SLACK:
            warn(f"it ends at {length:.2f} s, and the model goes on from there to {seconds:.2f} s.")
        else:
            samples = np.pad(samples, ((0, 0), (0, math.ceil(2 * _SLACK * rate))))
    return source.name, Sound(np.ascontiguousarray(samples[:, : round(seconds * rate)]), rate)


def prepare_track(track: MediaFile | Sound, geometry: Geometry, frames: int, notes: Notes) -> Item:
    """Its samples fill whole latents. If they reach the clip's end, there is a spare one for a rounded length."""
    name, own = read_own_sound(track, frames / FPS, notes)
    samples, hop = convert_sound(own.samples, own.rate, geometry.sample_rate, lambda _: None), geometry.audio_hop
    if own.samples.shape[1] == round(frames / FPS * own.rate):
        samples = np.pad(samples, ((0, 0), (0, (sound_at(frames) + 1) * hop - samples.shape[1])))
    if not (latents := samples.shape[1] // hop):
        raise InputError(f"{name}: it is too short to make a clip to.")
    return Item("track", name, samples=np.ascontiguousarray(samples[:, : latents * hop]), frame=0, original=own)


def _clip(source: ReferenceReader, room: int, canvas: Size, geometry: Geometry, warn: Warn) -> np.ndarray:
    """At most `room` frames: 17n + 5 of them, or one."""

    def covering(aspect: float) -> Size:
        width, height = max(canvas.width, canvas.height * aspect), max(canvas.height, canvas.width / aspect)
        if not math.isclose(width * height, canvas.width * canvas.height, rel_tol=0.01):
            warn(f"cropped to fit {canvas}.")
        return Size(round(width), round(height))

    assert source.shots
    frames, more = resample(source.shots(), room, covering, warn)
    if not len(frames):
        raise InputError(f"the start, {source.start:g} s, is past its end." if source.start else "it has no frame.")
    used = encoded_frames(len(frames), geometry) if len(frames) >= geometry.chunk_latents else 1
    if more or used < len(frames):
        rule = f"{geometry.chunk_frames}n + {geometry.chunk_latents}"
        warn(f"only its first {used} frames are used: a guide has {rule} frames, and must end within the clip.")
    return np.stack([cover(Image.fromarray(frame), canvas) for frame in frames[:used]])
