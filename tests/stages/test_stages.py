"""The stages as users call them: plan, sample and decode, their own sampler, and their own start."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import h3
from h3.config.presets import load_settings
from h3.config.settings import Settings
from h3.request import SAMPLERS
from h3.stages.samplers import euler
from tests.parallel.ranks import on_ranks
from tests.support import loras
from tests.support.clips import assert_identical, open_model
from tests.support.samples import picture

REQUEST = h3.Request(prompt="A fox.", seconds=0.9, width=32, height=64, steps=4, seed=1)


@pytest.fixture(scope="module")
def pipe(checkpoint):
    return open_model(checkpoint)


@pytest.fixture(scope="module")
def plain(pipe):
    return pipe.sample(REQUEST)


def same(latents, other):
    return torch.equal(latents.video, other.video) and torch.equal(latents.audio, other.audio)


def test_generate_is_the_stages_joined(pipe, plain, tmp_path):
    whole = pipe.generate(REQUEST, output=tmp_path / "whole.mp4")
    pipe.generate(REQUEST.replace(prompt="Another job comes between.", references=picture(32, 32), steps=1))
    assert_identical(pipe.decode(plain, output=tmp_path / "staged.mp4"), whole)
    assert (tmp_path / "whole.mp4").read_bytes() == (tmp_path / "staged.mp4").read_bytes()
    assert same(whole.latents, plain) and whole.latents.record == whole.record


def test_a_job_keeps_its_seed_and_its_settings(pipe, checkpoint):
    own = open_model(checkpoint, sampler="dpmpp_2m")
    job = own.plan(REQUEST.replace(seed=None))
    own.settings = load_settings()
    latents = own.sample(job)
    assert same(latents, pipe.sample(REQUEST.replace(seed=job.seed, sampler="dpmpp_2m")))
    assert latents.record.request["sampler"] == latents.record.settings["sampler"] == "dpmpp_2m"


def test_each_sampler_is_seeded_and_its_own(pipe):
    made = [pipe.sample(REQUEST.replace(sampler=name)) for name in SAMPLERS]
    assert len({latents.audio.numpy().tobytes() for latents in made}) == len(SAMPLERS)
    assert all(same(pipe.sample(latents.record.to_request()), latents) for latents in made)


@pytest.mark.parametrize(
    ("preset", "settings", "fields", "steps"),
    [
        (None, {}, {}, 12),  # the demo's own
        (None, {"steps": 50}, {}, 50),
        (None, {}, {"sampler": "RES-multistep"}, 20),
        (None, {}, {"sampler": "euler_ancestral"}, 12),
        (None, {"sampler": "er_sde"}, {}, 20),
        (None, {"steps": 50}, {"sampler": "dpmpp_2m"}, 50),
        ("Quick", {}, {}, 20),
        ("quick", {}, {"steps": 7}, 7),
        ("quick", {}, {"sampler": "euler"}, 12),
        (None, {"turbo": 4}, {}, 4),
        ("quick", {"turbo": 8}, {}, 8),
        ("turbo4", {"turbo": 8}, {}, 8),
        ("turbo4", {"turbo": False}, {}, 4),
        (None, {"turbo": "minimax_h3_fl2v_turbo_4step_v1.2_768p_bf16.safetensors"}, {}, 4),
    ],
)
def test_who_names_the_steps(preset, settings, fields, steps):
    stored = json.dumps(load_settings(preset, **settings).model_dump(mode="json"))  # as a server's worker gets them
    demo = open_model("demo", preset=Settings(**json.loads(stored)))
    assert demo.plan(h3.Request(prompt="A ball", **fields)).steps == steps


@pytest.mark.parametrize(
    ("preset", "sampler", "words"),
    [
        ("turbo", "res_multistep", "distilled for Euler"),
        ("fastest", "er_sde", "adds new noise"),
        ("fastest", "dpmpp_2m", "magnifies the step cache"),
        ("fastest", "euler", None),
        ("quick", None, None),
    ],
)
def test_a_sampler_that_does_not_suit_draws_a_warning(preset, sampler, words):
    job = open_model("demo", preset=preset).plan(h3.Request(prompt="A ball", sampler=sampler))
    about = [warning for warning in job.warnings if str(job.sampler) in warning]
    assert [words in warning for warning in about] == ([True] if words else [])


def test_a_users_own_sampler(pipe, plain):
    seen = []

    def mine(step):
        seen.append((step.stream, step.index, len(step.earlier), step.noise().shape == step.x.shape))
        return step.x + (step.sigma - step.next_sigma) * step.velocity

    latents = pipe.sample(REQUEST.replace(sampler=mine))
    assert same(latents, plain)
    assert seen == [(stream, n, min(n, 2), True) for n in range(4) for stream in ("picture", "sound")]
    with pytest.raises(h3.InputError, match="sampler came from memory"):
        latents.record.to_request()


@pytest.mark.parametrize(
    ("sampler", "error", "words"),
    [
        (lambda step: None, h3.InputError, "gave NoneType"),
        (lambda step: step.x[0], h3.InputError, r"whose latents are \(8, 7, 4, 2\)"),
        (lambda step: step.x / 0, h3.NonFiniteError, "The sampler gave NaN"),
        ("heun", h3.InputError, "choose from euler"),
    ],
)
def test_a_bad_sampler_is_named(pipe, sampler, error, words):
    with pytest.raises(error, match=words):
        pipe.sample(REQUEST.replace(sampler=sampler))


def test_a_run_resumes_from_latents_that_were_read_half_way(pipe, plain):
    kept = []
    assert same(pipe.sample(REQUEST, on_step=kept.append), plain)
    assert (kept[-1].video_sigma, kept[1].video_sigma, kept[1].audio_sigma) == pytest.approx((0, 12 / 13, 0.75))
    half = h3.Latents(kept[1].video, kept[1].audio, plain.record)
    assert same(pipe.sample(REQUEST, h3.LatentState(half, strength=0.5, add_noise=False)), plain)


def test_a_change_after_a_step_is_sampled_on(pipe, plain):
    def mirror(now):
        if now.step == 0:
            now.video = now.video.flip(3)

    def mute(now):
        if now.step == 3:
            now.audio.zero_()

    assert not torch.equal(pipe.sample(REQUEST, on_step=mirror).audio, plain.audio)
    assert not pipe.generate(REQUEST, on_step=mute).latents.audio.any()


def test_full_strength_is_a_plain_run_and_a_mask_of_zero_is_the_source(pipe, plain):
    other, bare = pipe.sample(REQUEST.replace(seed=2)), h3.Request(prompt="A fox.", steps=4, seed=1)
    assert same(pipe.sample(bare, h3.LatentState(other, video_mask=torch.ones(7, 1, 1))), plain)
    assert same(pipe.sample(bare, h3.LatentState(other, video_mask=0, audio_mask=0)), other)


def test_a_first_sigma_runs_every_step_from_there(pipe, plain):
    seen = []
    latents = pipe.sample(REQUEST, h3.LatentState(plain, sigma=0.75), on_step=seen.append)
    # On the even grid that is 0.2, where the sound's shift of 3 gives 3/7.
    assert latents.record.edits == [
        {"kind": "sample", "steps": 4, "sigma": pytest.approx(0.75), "audio_sigma": pytest.approx(3 / 7)}
    ]
    assert len(seen) == 4


@pytest.mark.parametrize(
    ("options", "fields", "words"),
    [
        ({"strength": 0}, {}, "above 0"),
        ({"strength": 0.5, "sigma": 0.5}, {}, "not both"),
        ({"video_mask": torch.ones(3, 3)}, {}, r"need \(7, 4, 2\)"),
        ({"audio_mask": 255}, {}, "from 0 to 1"),
        ({"video_mask": "left"}, {}, "a tensor or a number"),
        ({}, {"width": 64}, "do not fit a clip of 64x64"),
    ],
)
def test_a_bad_start_is_refused_before_any_work(pipe, plain, options, fields, words):
    seen = []
    with pytest.raises(h3.InputError, match=words):
        pipe.sample(REQUEST.replace(**fields), h3.LatentState(plain, **options), on_progress=seen.append)
    assert seen == []


def test_latents_of_nan_are_refused(pipe, plain):
    with pytest.raises(h3.InputError, match="NaN"):
        pipe.sample(REQUEST, h3.LatentState(replace(plain, video=plain.video / 0)))


def test_held_rows_stay_with_every_approximation_at_once(checkpoint, device, tmp_path):
    lora = loras.write_lora(loras.draw(checkpoint), tmp_path / "a.safetensors")
    rough = {"attention": {"sparse": {"min_rows": 0}}, "cache": {"threshold": 10}, "sampler": "res_multistep"}
    pipe = open_model(checkpoint, preset="fastest", device=device, **rough)
    request = REQUEST.replace(prompt="A fox. " * 65, width=128, height=96, loras=lora, steps=5)
    source, mask, held = pipe.sample(request), torch.tensor([0, 0, 0.5, 1, 1, 0, 0]).view(7, 1, 1), [0, 1, 5, 6]
    seen = []
    latents = pipe.sample(
        request.replace(seed=2), h3.LatentState(source, video_mask=mask, audio_mask=0), on_step=seen.append
    )
    assert latents.record.attention.startswith("sparse") and "step cache" in latents.record.approximations
    for now in (*seen, latents):
        assert torch.equal(now.video[:, held].cpu(), source.video[:, held]) and torch.equal(
            now.audio.cpu(), source.audio
        )
    assert (latents.video - source.video)[:, 2:5].abs().mean((0, 2, 3)).min() > 0.05


def unseeded(step):
    """Differs between ranks, unless they follow the first."""
    return euler(step) + 0.1 * torch.randn(step.x.shape, generator=torch.Generator().manual_seed(RANK[0]))


RANK = [0]


def every_way(world, model):
    RANK[0], pipe = world.rank if world else 0, open_model(model, world=world)
    made = {name: pipe.sample(REQUEST.replace(sampler=name)) for name in (*SAMPLERS, unseeded)}
    state = h3.LatentState(made["euler"], strength=0.8, video_mask=torch.linspace(0, 1, 7).view(7, 1, 1), audio_mask=0)
    pipe.settings = load_settings(cache={"threshold": 10})
    made["held"] = pipe.sample(REQUEST, state, on_step=None if RANK[0] else lambda now: now.video.mul_(0.9))
    return [(latents.video.numpy(), latents.audio.numpy()) for latents in made.values()]


def test_one_rank_and_three_give_the_same_clip_with_every_sampler(ten_heads):
    alone, (first, *others) = every_way(None, ten_heads), on_ranks(3, every_way, ten_heads)
    for number, streams in enumerate(first):
        for stream, ours in enumerate(streams):
            np.testing.assert_allclose(ours, alone[number][stream], atol=1e-4)
            assert all(np.array_equal(other[number][stream], ours) for other in others)
