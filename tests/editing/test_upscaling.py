"""`upscale`, through the latent upscaler and through pixels."""

import numpy as np
import pytest
import torch

import h3
from h3.checkpoint.upscaler_file import UPSCALER_FILE, UPSCALER_REPO, UpscalerConfig
from h3.editing import enlarge
from h3.errors import CheckpointError
from h3.media import open_footage
from h3.models.upscaler import LatentUpscaler
from h3.stages.stages import Stages
from tests.editing.takes import REQUEST
from tests.support.upscalers import write_small_upscaler


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return write_small_upscaler(tmp_path_factory.mktemp("upscaler"))


@pytest.fixture(scope="module")
def small(pipe):
    return pipe.generate(REQUEST.replace(seconds=0.9, width=32))


@pytest.fixture
def published(monkeypatch):
    """As if the published upscaler were for this model's latents."""
    monkeypatch.setattr(enlarge, "UpscalerConfig", UpscalerConfig(channels=8))


def test_the_downloaded_network_gives_the_start_and_the_sound_is_held(pipe, small, network, published, monkeypatch):
    asked, starts, sample = [], [], Stages.sample
    monkeypatch.setattr(enlarge, "download_file", lambda *names, **_: asked.append(names[:2]) or network)
    monkeypatch.setattr(Stages, "sample", lambda *given: starts.append(given[2].source.video) or sample(*given))
    clip, vae = pipe.upscale(small, short_edge=64, steps=3), pipe.models.configs.part("vae")
    upscaler = LatentUpscaler.load(network, torch.device("cpu"), torch.float32)
    assert torch.equal(starts[0], upscaler(small.latents.video, (4, 4), vae["latents_mean"], vae["latents_std"]))
    assert asked == [(UPSCALER_REPO, UPSCALER_FILE)] and clip.frames.shape == (22, 64, 64, 3)
    assert np.array_equal(clip.audio, small.audio) and torch.equal(clip.latents.audio, small.latents.audio)
    entry = clip.record.edits[-1]
    assert (entry["kind"], entry["upscaler"], entry["steps"], clip.seed) == ("upscale", network.name, 1, small.seed)


def test_without_the_network_it_goes_through_pixels_and_says_so(pipe, small, published, monkeypatch):
    def unreachable(*_, **__):
        raise CheckpointError("It cannot be had.")

    monkeypatch.setattr(enlarge, "download_file", unreachable)
    clip, asked_for = pipe.upscale(small, short_edge=64), pipe.upscale(small.latents, short_edge=64, upscaler="pixels")
    assert "through its pixels" in clip.warnings[0] and "It cannot be had." in clip.warnings[0]
    assert clip.record.edits[-1]["upscaler"] == "pixels" and "pixels" not in " ".join(asked_for.warnings)
    assert np.array_equal(clip.frames, asked_for.frames) and np.array_equal(clip.audio, small.audio)


def test_full_strength_is_a_fresh_run_to_the_same_sound(pipe, small, network):
    clip = pipe.upscale(small, short_edge=64, strength=1, upscaler=network)
    blank = h3.Latents(torch.zeros_like(clip.latents.video), small.latents.audio, clip.record)
    fresh = pipe.sample(h3.Request(prompt="A fox.", seed=1), h3.LatentState(blank, audio_mask=0))
    assert torch.equal(clip.latents.video, fresh.video)


def test_a_foreign_video_keeps_its_length_and_its_samples(pipe, foreign, network):
    clip = pipe.upscale(foreign, "A kite.", short_edge=64, upscaler=network)
    assert clip.frames.shape == (36, 64, 128, 3) and np.array_equal(clip.audio, open_footage(foreign).sound(48_000))


def test_a_network_for_other_latents_is_refused(pipe, small, no_weights, tmp_path):
    with pytest.raises(h3.InputError, match="for latents of 24 channels, and this model's have 8"):
        pipe.upscale(small, short_edge=64, upscaler=write_small_upscaler(tmp_path, 24))
