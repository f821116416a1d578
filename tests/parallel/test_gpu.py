"""Streams and NCCL. The ranks share one card, so these need only one."""

import hashlib
import os
import re

import numpy as np
import pytest
import torch

import h3
from h3.attention import plan_attention
from h3.bench.workloads import reference_layout, standard_layout
from h3.config.attention_settings import AttentionSettings
from h3.config.parallel_settings import ParallelSettings
from h3.config.presets import load_settings
from h3.core.geometry import Geometry, Size
from h3.core.layout import Kind, build_layout
from h3.kernels.block import Rope, choose_kernels
from h3.parallel import World, join
from h3.parallel.groups import head_groups
from h3.parallel.ulysses import Projected, plan_exchange
from tests.parallel.ranks import on_ranks, processes

pytestmark = pytest.mark.gpu

BACK_ENDS = {
    "flash": {"backend": "flash"},
    "cudnn": {"backend": "cudnn"},
    "own": {},
    "sparse": {"sparse": {"warmup": 0, "dense_layers": 1}},
    "fast": {"bits": 8, "sparse": {"warmup": 0, "query_block": 128}},
}
REPEATS = 9


def attention_for(name, layout, device):
    settings = AttentionSettings(**BACK_ENDS[name])
    return plan_attention(settings, layout, steps=4, head_dim=128, dtype=torch.bfloat16, device=device)


@pytest.mark.parametrize("name", BACK_ENDS)
@pytest.mark.parametrize(("layout", "ranks"), [(standard_layout, 2), (standard_layout, 4), (reference_layout, 2)])
def test_head_groups_give_the_bytes_of_the_full_call(name, layout, ranks, device):
    layout = layout()
    attention, generator = attention_for(name, layout, device), torch.Generator(device).manual_seed(0)
    qkv = torch.randn(3, layout.rows, 56 // ranks, 128, generator=generator, device=device, dtype=torch.bfloat16)
    whole = attention(*qkv, step=1, layer=1)
    assert whole.isfinite().all()
    for groups in ("auto", 2, 4, 7):
        parts = qkv.split([heads[0] for heads in head_groups(56, ranks, layout.rows, groups)], dim=2)
        assert len(parts) > 1
        assert torch.equal(torch.cat([attention(*part.contiguous(), step=1, layer=1) for part in parts], 1), whole)


def exchanges(world, name, round_first=False):
    """The calls that differ from one rank's result. New inputs each time, so that stale memory cannot pass."""
    geometry, device, heads = Geometry(), world.device, 14
    layout = build_layout(torch.full((33,), Kind.TEXT), (), geometry.grid(Size(512, 512), 17), 93)
    attention, kernels = attention_for(name, layout, device), choose_kernels("triton", device)
    generator, own = torch.Generator(device).manual_seed(0), world.own_rows(layout.rows)
    assert layout.rows % 2 and ("sparse" in attention.name) == ("sparse" in BACK_ENDS[name])

    def draw(*shape):
        return torch.randn(shape, generator=generator, device=device)

    def plan(world, **settings):
        return plan_exchange(
            attention,
            kernels,
            world,
            ParallelSettings(**settings),
            rows=layout.rows,
            heads=heads,
            round_first=round_first,
        )

    gains, angles, same = draw(2, 128).bfloat16(), draw(layout.rows, 48), {}
    ropes, alone = [Rope.from_angles(some, 128) for some in (angles, angles[own])], plan(World())
    for groups, graphs in ((0, True), (2, False), (4, True)):
        attend = plan(world, groups=groups, graphs=graphs)
        for repeat in range(REPEATS):  # nothing waits for the device, so each call is queued while the last still runs
            qkv = draw(layout.rows, 3, heads, 128).bfloat16()
            expected = alone(Projected(qkv, gains, ropes[0], 1e-5), qkv.dtype, step=1, layer=repeat % 3)[own]
            # One stream is held back, on one rank or all, so that a missing wait reads too early.
            streams = [
                torch.cuda.current_stream(),
                world.streams.link,
                world.streams.routing,
                *map(world.streams.lane, range(4)),
            ]
            if repeat < len(streams) or world.rank == 1:
                with streams[repeat % len(streams)]:
                    torch.cuda._sleep(30_000_000)
            result = attend(Projected(qkv[own], gains, ropes[1], 1e-5), qkv.dtype, step=1, layer=repeat % 3)
            same[groups, repeat] = (result == expected).all()
    return [case for case, equal in same.items() if not equal]


def all_exchanges(world):
    return {name: exchanges(world, name) for name in BACK_ENDS}


def test_the_exchange_over_nccl_equals_one_rank_whichever_stream_is_late():
    assert on_ranks(3, all_exchanges, device="cuda:0") == [{name: [] for name in BACK_ENDS}] * 3


def test_8_bit_rows_over_nccl_equal_one_rank_whichever_stream_is_late():
    assert on_ranks(3, exchanges, "fast", True, device="cuda:0") == [[]] * 3


def transfers_after_joining():
    os.environ["NCCL_DEBUG"] = "INFO"
    with join(device="cuda:0") as world:
        os.write(1, b"joined\n")
        sent = torch.zeros(2, 1 << 26, dtype=torch.uint8, device=world.device)
        world.all_to_all(torch.empty_like(sent), sent, [1, 1], [1, 1])
        world.gather(sent[:1], [1, 1])[-1, -1].item()


def test_nccl_has_opened_its_channels_before_anything_is_planned():
    for rank in processes(2, transfers_after_joining):
        assert rank.status == 0, rank.stderr
        before, after = rank.stdout.split("joined\n")
        assert re.search("Channel .* via", before) and not re.search("Channel .* via", after)


def clips(world, model, output):
    """{back end: (the MP4's md5 for each group count, the frames' distance from one rank's)}"""
    pipeline = h3.Pipeline.from_pretrained(model, world=world)
    alone, made = h3.Pipeline.from_pretrained(model, device=world.device), {}
    request = h3.Request(prompt="A fox", width=480, height=256, seconds=0.9, steps=2, seed=7)
    for name in ("flash", "cudnn", "sparse"):
        attention = {"sparse": {"warmup": 0, "min_rows": 0}} if name == "sparse" else BACK_ENDS[name]
        digests = []
        for groups in (0, 2, 5):
            alone.settings = pipeline.settings = load_settings(attention=attention, parallel={"groups": groups})
            clip = pipeline.generate(request, output=output)
            digests.append(hashlib.md5(output.read_bytes()).hexdigest())
        assert clip.record.attention.startswith("sparse") == (name == "sparse")
        made[name] = digests, int(np.abs(clip.frames.astype(np.int16) - alone.generate(request).frames).max())
    return made


def test_clips_over_nccl_are_the_same_for_every_group_count(ten_heads, tmp_path):
    made, _ = on_ranks(2, clips, ten_heads, tmp_path / "clip.mp4", device="cuda:0")
    for digests, distance in made.values():
        assert len(set(digests)) == 1 and distance <= 1, made
