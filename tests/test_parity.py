"""The whole pipeline against diffusers' from the same seed, in float32."""

from functools import cached_property

import numpy as np
import pytest
import torch
from diffusers import ModularPipeline
from diffusers.modular_pipelines.minimax_h3 import references as theirs

import h3
from h3.models.encoders import qwen_config, text
from tests.support.checkpoints import ODD, write_checkpoint
from tests.support.samples import frames, picture, stereo

PROMPT = "A red fox says <d>[English] Hi.</d>"
STEPS, SEED = 3, 7

MIXED = (
    picture(100, 70),
    h3.Video(frames(60, 96, 64, seed=1), sound=h3.Sound(stereo(80_000), 32_000)),
    h3.Sound(stereo(70_123, 300, 900), 32_000),
    h3.Video(frames(75, 50, 70, seed=2), fps=30),
    picture(64, 128, seed=3),
)
REQUESTS = {
    "text": {},
    "first": {"first_frame": picture(192, 128)},
    "last": {"last_frame": picture(128, 192)},
    "both": {"first_frame": picture(192, 128), "last_frame": picture(100, 100, seed=1)},
    "picture": {"references": (picture(90, 60),)},
    "mixed": {"references": MIXED},
}


def their_reference(reference):
    if isinstance(reference, h3.Sound):
        return theirs.MiniMaxH3AudioReference(audio=torch.tensor(reference.samples), sample_rate=reference.rate)
    if isinstance(reference, h3.Video):
        audio = reference.sound and torch.tensor(reference.sound.samples)
        return theirs.MiniMaxH3VideoReference(frames=reference.frames, fps=reference.fps, audio=audio)
    return theirs.MiniMaxH3ImageReference(image=reference)


class Oracle:
    def __init__(self, folder):
        self.folder = folder
        self.pipeline = ModularPipeline.from_pretrained(str(folder))
        self.pipeline.load_components(dtype=torch.float32)
        self.pipeline.set_progress_bar_config(disable=True)

    @cached_property
    def from_text(self):
        return self.theirs({})

    def theirs(self, fields):
        names = {"first_frame": "image", "last_frame": "last_image"}
        given = {names[name]: value for name, value in fields.items() if name in names}
        if "references" in fields:
            given["references"] = [their_reference(reference) for reference in fields["references"]]
        state = self.pipeline(
            prompt=PROMPT,
            num_frames=124,
            num_inference_steps=STEPS + 1,
            generator=torch.Generator().manual_seed(SEED),
            output_type="np",
            **given,
        )
        return np.round(state.get("videos")[0] * 255), state.get("audio")[0].numpy()

    def distance(self, clip, fields):
        """The largest difference in levels, and the relative difference in sound."""
        video, audio = self.theirs(fields) if fields else self.from_text
        assert (clip.frames.shape, clip.audio.shape) == (video.shape, audio.shape)
        assert video.std() > 20
        assert audio.std() > 1e-3
        return np.abs(clip.frames - video).max(), np.linalg.norm(clip.audio - audio) / np.linalg.norm(audio)

    def ours(self, prompt=PROMPT, settings=None, **fields):
        pipeline = h3.Pipeline.from_pretrained(self.folder, **{"device": "cpu", **(settings or {})})
        return pipeline.generate(h3.Request(prompt=prompt, steps=STEPS, seed=SEED, **fields))


@pytest.fixture(scope="module")
def usual(checkpoint):
    return Oracle(checkpoint)


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    return Oracle(write_checkpoint(tmp_path_factory.mktemp("odd"), ODD))


@pytest.mark.parametrize(
    ("model", "case"), [*(("usual", case) for case in REQUESTS), ("odd", "both"), ("odd", "mixed")]
)
def test_matches_diffusers(request, model, case):
    oracle = request.getfixturevalue(model)
    levels, sound = oracle.distance(oracle.ours(**REQUESTS[case]), REQUESTS[case])
    assert levels <= 1
    assert sound <= 1e-3


@pytest.mark.gpu
@pytest.mark.parametrize(("model", "case"), [("usual", "text"), ("usual", "mixed"), ("odd", "both")])
def test_triton_kernels_match_diffusers(request, model, case):
    oracle = request.getfixturevalue(model)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        clip = oracle.ours(settings={"device": "cuda", "dtype": "float32", "kernels": "triton"}, **REQUESTS[case])
    levels, sound = oracle.distance(clip, REQUESTS[case])
    assert levels <= 1
    assert sound <= 1e-3


def test_one_word_breaks_parity(usual):
    levels, sound = usual.distance(usual.ours(PROMPT.replace("red", "tan")), {})
    assert levels > 3
    assert sound > 1e-3


@pytest.mark.parametrize("layers", [49, 51])
def test_the_wrong_encoder_layer_breaks_parity(usual, monkeypatch, layers):
    for module in (text, qwen_config):
        monkeypatch.setattr(module, "LAYERS", layers)
    levels, _ = usual.distance(usual.ours(), {})
    assert levels > 1
