"""The shortest and smallest jobs, for tests that compare one way of loading with another."""

import numpy as np

import h3
from h3.media import Mp4Writer
from h3.record import Record
from tests.support import samples
from tests.support.samples import picture


def open_model(model, **settings):
    return h3.Pipeline.from_pretrained(model, **{"device": "cpu", **settings})


def short(pipeline, **fields):
    request = {"prompt": "A fox.", "seconds": 0.9, "width": 32, "height": 64, "steps": 2, "seed": 1}
    return pipeline.generate(h3.Request(**request | fields))


def with_picture(pipeline, **fields):
    """It passes through the vision tower and the video encoder too."""
    return short(pipeline, first_frame=picture(32, 64), **fields)


def distance(clip, other):
    """The largest difference in levels, and the relative difference in sound."""
    assert other.frames.std() > 10
    levels = np.abs(clip.frames.astype(int) - other.frames).max()
    return levels, np.linalg.norm(clip.audio - other.audio) / np.linalg.norm(other.audio)


def assert_same(clip, other):
    levels, sound = distance(clip, other)
    assert levels <= 1
    assert sound <= 1e-3


def assert_identical(clip, other):
    assert distance(clip, other) == (0, 0)


def write_take(path, request, width=96, height=64, frames=56, **more):
    """An MP4 whose record has this request."""
    record = Record("demo", request, {}, width, height, frames, **more).to_json()
    path.parent.mkdir(exist_ok=True)
    sound = samples.stereo(frames * 32_000 // 24)
    with Mp4Writer(path, width=width, height=height, frames=frames, audio=sound, record=record) as writer:
        writer.write(samples.frames(frames, width, height))
    return path
