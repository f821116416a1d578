"""The sources that these tests change."""

import numpy as np

import h3
from h3.editing.take_facts import TakeFacts
from h3.media import open_footage
from h3.record import Record, request_json
from tests.media.samples import write
from tests.support.samples import frames, stereo

REQUEST = h3.Request(prompt="A fox.", seconds=56 / 24, width=64, height=32, seed=1)


def write_foreign(path, count, *, rate=None, size=(75, 41), fps=30, **video):
    """Lossless, and silent without a `rate`."""
    sound = stereo(round(count / fps * rate)) if rate else None
    video = {"codec": "png", "pixels": "rgb24", "fps": fps} | video
    write(path, list(frames(count, *size)), sound, video=video, audio={"codec": "pcm_f32le", "rate": rate})
    return path


def shown(path):
    return np.concatenate(list(open_footage(path).read()))


def facts(count=124, edits=(), expanded=None, **fields):
    """Of a take that was never made, for the planners."""
    request = request_json(REQUEST.replace(**{"seconds": min(count / 24, 15)} | fields))
    return TakeFacts.of_record(Record("m", request, {}, 64, 32, count, expanded_prompt=expanded, edits=list(edits)))


def changed(one, other, axis=0):
    """The places along an axis at which two arrays differ."""
    differs = np.moveaxis(np.asarray(one) != np.asarray(other), axis, 0)
    return np.flatnonzero(differs.reshape(len(differs), -1).any(1))


def ends(places):
    return (places[0], places[-1] + 1) if len(places) else None


def names(folder):
    return sorted(path.name for path in folder.iterdir())
