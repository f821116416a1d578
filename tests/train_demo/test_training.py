"""A few steps of every stage: the result loads, and what is trained is what h3 and diffusers run."""

from dataclasses import replace

import pytest
import torch
from diffusers import ModularPipeline

import h3
from h3.bench.toy.render import picture, samples
from h3.core.geometry import Size
from h3.events import Monitor
from h3.inputs import prepare_inputs
from h3.latents import from_rows, to_rows
from h3.stages.conditioning import Conditioner
from scripts.train_demo import loop, text, vaes
from scripts.train_demo.batches import PADDING
from scripts.train_demo.data import Pool
from scripts.train_demo.dit import load_encoders
from scripts.train_demo.forward import silence_last_channel, velocities
from scripts.train_demo.plan import DIT, GEOMETRY, Bucket, Plan
from scripts.train_demo.stages import STAGES, train
from tests.support.checkpoints import build_dit

CPU, BUCKET = torch.device("cpu"), Bucket(Size(96, 64), 22, 6, 2)


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    plan = Plan(
        tmp_path_factory.mktemp("training"),
        CPU,
        steps=dict.fromkeys(STAGES, 1),
        buckets=(BUCKET,),
        editing_buckets=(Bucket(Size(48, 48), 22, 1, 1, "held"),),
    )
    with pytest.MonkeyPatch.context() as patch:  # the stages that do not go by the buckets get small batches too
        patch.setattr(text, "_BATCH", 8)
        patch.setattr(vaes, "WIDE", Size(32, 32))
        patch.setattr(vaes, "_CLOSE_UP", Size(16, 16))
        patch.setattr(vaes, "samples", lambda scenes, *rest: samples(scenes[:6], *rest))
        train(plan, STAGES)
    return plan


@pytest.fixture(scope="module")
def pool(plan):
    return Pool(plan, BUCKET, load_encoders(plan))


def test_the_model_is_small_and_both_variants_load_in_diffusers(plan):
    assert sum(path.stat().st_size for path in plan.model.rglob("*") if path.is_file()) <= 12e6
    theirs = ModularPipeline.from_pretrained(str(plan.model))
    theirs.load_components(dtype=torch.float32)
    assert torch.equal(theirs.transformer.proj_in.weight, theirs.transformer_ref.proj_in.weight)


@pytest.mark.parametrize("roles", [(), ("first",), ("picture",)])
def test_an_example_is_what_the_pipeline_makes_of_its_request(plan, pool, roles):
    """Also the velocity, with a DiT whose every weight matters."""
    number = next(n for n, example in enumerate(pool.examples) if example.roles == roles)
    example, batch = pool.examples[number], pool.batch(torch.tensor([number]))
    still = picture(example.scene, Size(96, 96) if roles == ("picture",) else BUCKET.canvas)
    media = {(): {}, ("first",): {"first_frame": still}, ("picture",): {"references": [still]}}[roles]
    request = h3.Request(prompt=example.prompt, width=96, height=64, seconds=0.9, steps=1, seed=0, **media)

    dit = build_dit(DIT)
    silence_last_channel(dit)
    dit.save_pretrained(plan.folder / "random")
    files = {"weights": [str(plan.folder / "random")], "variant": "ref2va" if roles == ("picture",) else "fl2va"}
    pipeline, estimates = h3.Pipeline.from_pretrained(plan.model, device=CPU, files=files), []
    pipeline.generate(request, on_estimate=lambda step, latents: estimates.append(latents))
    with torch.no_grad():
        conditioning = Conditioner(pipeline.models)(request.prompt, prepare_inputs(request, GEOMETRY), Monitor())
    torch.testing.assert_close(batch.text[0, : len(conditioning.text)], conditioning.text, atol=1e-2, rtol=2e-3)
    if roles == ("first",):
        rows = to_rows(conditioning.media[0].video, GEOMETRY.patch)
        torch.testing.assert_close(batch.given[0, : len(rows)], rows, atol=0.1, rtol=0)  # the picture has 8 bits

    generator, given = torch.Generator().manual_seed(0), batch.given.clone()
    for clean in (item.video for item in conditioning.media):
        rows = to_rows(0.999 * clean + 0.001 * torch.randn(clean.shape, generator=generator), GEOMETRY.patch)
        given[0, : len(rows)] = rows
    noise = torch.randn(estimates[0].shape, generator=generator)
    audio = torch.randn(batch.audio.shape[1:], generator=generator)
    noisy = replace(batch, given=given, audio=audio[None], video=to_rows(noise, GEOMETRY.patch)[None])
    velocity = velocities(dit, noisy, torch.zeros(1), torch.zeros(1))[0][0]
    assert (batch.slots == PADDING).any()
    ours = noise + from_rows(velocity, GEOMETRY.grid(BUCKET.canvas, 7), GEOMETRY.patch)
    torch.testing.assert_close(ours, estimates[0], atol=5e-3, rtol=0)


def test_one_dit_serves_references_too(plan, pool):
    request = h3.Request(
        prompt="A ball", references=[picture(pool.examples[0].scene, Size(96, 96))], seconds=0.5, steps=1
    )
    assert h3.Pipeline.from_pretrained(plan.model, device=CPU).generate(request).frames.shape == (22, 96, 160, 3)


def test_a_resumed_stage_ends_with_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_REPORT_EVERY", 0)

    def run(folder, stop=1.0):
        plan = Plan(tmp_path / folder, CPU, steps={"fit": 10})
        plan.seeded()
        model, seen = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 4)), []

        def loss(rng, progress):
            if progress >= stop:
                raise KeyboardInterrupt
            seen.append(progress)
            x = torch.randn(16, 4) * rng.uniform(1, 2)
            return (model(x) - x).square().mean()

        loop.fit(plan, "fit", model, loss, lr=0.1)
        return torch.nn.utils.parameters_to_vector(model.parameters()), len(seen)

    with pytest.raises(KeyboardInterrupt):
        run("broken", stop=0.6)
    (resumed, steps), (unbroken, _) = run("broken"), run("whole")
    assert steps == 4 and torch.equal(resumed, unbroken)
