"""Clean inputs reach the model exactly as they do through diffusers."""

from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from diffusers.image_processor import VaeImageProcessor
from diffusers.modular_pipelines.minimax_h3 import before_encoder, references
from diffusers.modular_pipelines.modular_pipeline import PipelineState
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from h3 import Sound, Video
from h3.core.geometry import Geometry
from tests.media.samples import SMALL, noise, prepare, tone, write

sizes = st.tuples(st.integers(40, 160), st.integers(40, 160))


def theirs(step, geometry, **fields):
    config = SimpleNamespace(
        canvas_short_edge=geometry.short_edge,
        canvas_max_pixels=geometry.max_pixels,
        reference_image_short_edge=geometry.reference_short_edge,
    )
    components = SimpleNamespace(
        config=config,
        image_processor=VaeImageProcessor(vae_scale_factor=16),
        canvas_multiple=geometry.multiple,
        vae_frames_per_chunk=17,
        vae_latents_per_chunk=5,
        fps=24,
        min_duration=0,
        max_duration=16,
        audio_sampling_rate=32_000,
    )
    state = PipelineState()
    for name, value in fields.items():
        state.set(name, value)
    return step(components, state)[1]


def their_reference(reference):
    state = theirs(before_encoder.MiniMaxH3Ref2VASetupStep(), SMALL, references=[reference], num_frames=39)
    return state.get("normalized_references")[0]


@pytest.mark.parametrize("size", [(90, 160), (133, 100), (50, 190)])
def test_a_keyframe_that_sets_the_canvas(size):
    image = Image.fromarray(noise(*size))
    (expected,) = theirs(before_encoder.MiniMaxH3ResizeStep(), Geometry(), image=image).get("keyframes")
    assert np.array_equal(prepare(Geometry(), first_frame=image).items[0].frames[0], expected)


@given(sizes)
def test_a_cropped_last_frame(size):
    first, last = Image.fromarray(noise(128, 192)), Image.fromarray(noise(*size))
    expected = theirs(before_encoder.MiniMaxH3ResizeStep(), SMALL, image=first, last_image=last).get("keyframes")
    assert np.array_equal([item.frames[0] for item in prepare(first_frame=first, last_frame=last).items], expected)


@given(sizes)
def test_a_reference_picture(size):
    image = Image.fromarray(noise(*size))
    expected = their_reference(references.MiniMaxH3ImageReference(image)).image
    assert np.array_equal(prepare(references=image).items[0].frames[0], expected)


@pytest.mark.parametrize("fps", [8, 16, 23.976, 24, 25, 30, 48, 60, 80])
@pytest.mark.parametrize("seconds", [1.2, 2])
def test_a_video_in_memory(fps, seconds):
    frames, samples = noise(round(fps * seconds), 30, 50), np.random.default_rng(0).normal(size=(2, 60_000))
    expected = their_reference(references.MiniMaxH3VideoReference(frames, fps, torch.from_numpy(samples)))
    (item,) = prepare(references=Video(frames, fps, Sound(samples, 32_000)), seconds=1.5).items
    assert np.array_equal(item.frames, expected.frames)
    assert np.array_equal(item.samples, expected.audio)


@pytest.mark.parametrize(("suffix", "codec"), [("mp4", "aac"), ("mkv", "pcm_s16le")])
@pytest.mark.parametrize("fps", [16, 24, Fraction(30_000, 1001), 48])
def test_a_video_file(tmp_path, suffix, codec, fps):
    frames, sound = noise(round(fps * 1.3), 48, 80), tone(440, 1.3, 32_000)
    # Stored as RGB: from YUV, diffusers takes FFmpeg's quick conversion, which is about a level too dark.
    video = {"fps": fps, "codec": "libx264rgb", "pixels": "rgb24"}
    path = write(tmp_path / f"a.{suffix}", frames, sound, video=video, audio={"codec": codec})
    expected = their_reference(references.MiniMaxH3VideoReference.from_file(path))
    (item,) = prepare(references=path, seconds=1.5).items
    assert np.array_equal(item.frames, expected.frames)
    # Read with its video, diffusers' track lags by AAC's 1,024 samples of lead-in. Read alone it is right.
    assert np.array_equal(item.samples, references.MiniMaxH3AudioReference.from_file(path).audio.expand(2, -1))
