"""The measurer, on the world's own clips and on spoilt ones."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch

from h3.bench.toy.measure import measure
from h3.bench.toy.render import pixels, samples
from h3.bench.toy.scene import HELD_OUT, Plot, plots, stage
from h3.clip import Clip
from h3.core.geometry import FPS, Size
from h3.record import Record

FRAMES, RATE = 124, 32_000
RED = stage(Plot("circle", "red", "right", False, "low"), Random(0))


def film(scene):
    frames = pixels([scene], Size(160, 96), torch.arange(FRAMES)[None] / FPS)[0].permute(1, 2, 3, 0)
    return frames.mul(255).round().byte().numpy(), samples([scene], FRAMES * RATE // FPS, "cpu")[0].numpy()


@pytest.fixture
def see(tmp_path):
    def see(frames, audio):
        clip = Clip(np.ascontiguousarray(frames), audio, RATE, Record("demo", {}, {}, 160, 96, FRAMES), {})
        return measure(clip.save(tmp_path / "clip.mp4"))

    return see


def test_held_out_plots_are_never_trained_on():
    trained, held_out = map(set, plots())
    assert len(held_out) == HELD_OUT and not trained & held_out


@pytest.mark.parametrize("number", range(0, HELD_OUT, 2))
def test_the_worlds_own_clips_are_read_rightly(see, number):
    plot = plots()[1][number]
    seen = see(*film(stage(plot, Random(number))))
    assert (seen.colour, seen.direction, seen.pitch) == (plot.colour, plot.direction, plot.pitch)
    assert seen.shape == plot.shape and seen.pan_error < 0.03


def test_a_clip_played_backwards_goes_the_other_way_and_is_panned_wrongly(see):
    frames, audio = film(RED)
    seen = see(frames[::-1], audio)
    assert seen.direction == "left" and seen.pan_error > 0.3


def test_noise_and_silence_show_nothing(see):
    rng, (frames, audio) = np.random.default_rng(0), film(RED)
    for sound in (rng.normal(0, 0.1, audio.shape).astype(np.float32), 0 * audio):
        seen = see(rng.integers(0, 256, frames.shape, np.uint8), sound)
        assert (seen.colour, seen.direction, seen.pitch) == (None, None, None)


def test_two_shapes_and_two_tones_are_not_one(see):
    other = replace(RED, plot=replace(RED.plot, direction="left", pitch="high"), start=(1, 0))
    (frames, audio), (other_frames, other_audio) = film(RED), film(other)
    seen = see(np.maximum(frames, other_frames), audio + other_audio)
    assert (seen.colour, seen.direction, seen.pitch) == (None, None, None)
