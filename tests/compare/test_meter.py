"""The count of arithmetic behind `h3 bench quality`."""

import pytest
import torch

import h3
from h3.bench.quality import variants
from h3.bench.quality_meter import MeteredPipeline
from h3.config.presets import load_settings

REQUEST = h3.Request(prompt="A red ball", seconds=2, width=160, height=96, steps=2, seed=0)


@pytest.fixture(scope="module")
def run():
    pipeline = MeteredPipeline.from_pretrained("demo", device="cpu")

    def run(settings, random_blocks=False, **changes):
        pipeline.settings, pipeline.random_blocks = settings, random_blocks
        return pipeline.sample(REQUEST.replace(**changes)).video, pipeline.meter.operations

    return run


def test_steps_count_in_full_and_eight_bits_by_half(run):
    exact, short = load_settings("exact"), {"seconds": 0.5}
    cost = run(exact, **short)[1]
    assert run(exact, steps=4, **short)[1] == 2 * cost
    assert run(load_settings(exact, fp8=True, attention={"bits": 8}), **short)[1] == cost / 2


def test_the_control_keeps_other_blocks_at_the_same_cost(run):
    settings = variants()
    (routed, cost), (drawn, same) = run(settings["SubBlock 8"]), run(settings["random blocks 8"], True)
    assert cost == same < run(settings["exact"])[1]
    assert not torch.equal(routed, drawn)
