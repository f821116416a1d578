"""Files as each format version wrote them. They are never written again: every release must open them whole."""

from pathlib import Path

import numpy as np
import pytest
import torch

from h3 import Guide, MediaFile, Request, Story
from h3.config.presets import load_settings
from h3.latents import Latents, latents_of
from h3.record import Record, Sampled
from tests.support.samples import stereo

STORED = Path(__file__).parent / "stored"
REQUEST = Request(
    prompt='A kite, "凧"', first_frame="/clips/kite.png", seconds=0.5, width=32, height=32, steps=3, seed=7
)


def check_settings(settings):
    sparse = settings.attention.sparse
    assert (settings.fp8, settings.attention.bits, sparse.query_block, sparse.sparsity) == (True, 8, 128, 0.75)
    assert (settings.cache.threshold, settings.mp4.crf) == (0.08, 30)


def test_an_mp4_of_format_1():
    record = Record.read(STORED / "1.mp4")
    assert record.to_request() == REQUEST
    check_settings(record.to_settings())


def test_latents_of_format_1():
    latents = Latents.load(STORED / "1.latents.safetensors")
    assert latents.record == Record.read(STORED / "1.mp4")
    assert torch.equal(latents.video, torch.arange(224.0).view(8, 7, 2, 2))
    assert torch.equal(latents.audio, -torch.arange(296.0).view(2, 37, 4))


def test_settings_of_format_1():
    check_settings(load_settings(config=STORED / "1.toml"))


def test_an_edited_mp4_of_format_2():
    record = Record.read(STORED / "2.mp4")
    assert record.to_request() == Request(
        prompt="A red ball", seconds=22 / 24, width=32, height=32, sampler="euler", steps=2, seed=7
    )
    assert (record.width, record.height, record.frames, record.canvas) == (36, 34, 12, Sampled(32, 32, 22))
    (edit,) = record.edits
    assert (edit["kind"], edit["picture"], edit["strength"]) == ("edit", [0.208333, 0.375], 0.5)
    assert record.source_pixels and record.files == [Path("/clips/phone.mov")]


def test_latents_of_format_2_with_their_own_sound():
    latents = Latents.load(latents_of(STORED / "2.mp4"))
    assert latents.record == Record.read(STORED / "2.mp4")
    assert (latents.video.shape, latents.audio.shape) == ((8, 7, 4, 4), (2, 37, 4))
    assert (latents.video.sum(), latents.audio.sum()) == pytest.approx((575.7903, 95.9090), abs=1e-3)
    own = latents.own_sound
    assert (own.rate, own.generated) == (2_000, ((0.25, 0.35),))
    np.testing.assert_allclose(own.samples, stereo(1_000), atol=1e-6)


def test_a_story_of_format_1():
    story = Story.load(STORED / "1.story.toml")
    assert story.references == (MediaFile(path=STORED / "fox.png"), MediaFile(path=STORED / "voice.wav", start=1.5))
    assert (story.sound.path, story.folder) == (STORED / "song.flac", STORED / "1.story.windows")
    assert (story.aspect, story.short_edge, story.steps, story.seed) == ("9:16", 512, 8, 7)
    assert story.loras == ("film-grain:0.8",)
    assert [(shot.name, shot.prompt, shot.seconds, shot.join, shot.seed) for shot in story.shots] == [
        ("the den", "A fox wakes in its den, 狐.", 6, "cut", None),
        (None, "The fox steps out.\nSnow falls.", 20, "continue", None),
        (None, "An owl watches.", 4.5, "cut", 11),
    ]
    assert [shot.guides for shot in story.shots] == [
        (Guide(STORED / "den.png"),),
        (Guide(STORED / "field.png", -1),),
        (),
    ]
    assert story.shots[2].references == (MediaFile(path=STORED / "owl.png"),)
