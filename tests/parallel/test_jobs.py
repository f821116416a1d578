"""What ranks decide together, and the failures that leave them ready for the next job."""

import threading
from unittest.mock import patch

import pytest
import torch

import h3
from h3.expansion import Expander
from h3.media import Mp4Writer
from h3.models.encoders.text import TextEncoder
from h3.models.encoders.tile_decoder import TileDecoder
from h3.models.encoders.video_vae import VideoVae
from h3.parallel import World
from tests.parallel.ranks import on_ranks
from tests.support.samples import picture

GOOD = h3.Request(prompt="A fox", seconds=0.9, steps=2, width=64, height=32, seed=1)


def failures(world, folder):
    """{case: (the error, whether an MP4 was left)}. The demo has fewer heads than ranks."""
    pipeline, output, found = h3.Pipeline.from_pretrained("demo", world=world), folder / "clip.mp4", {}

    def attempt(case, request=GOOD, **options):
        with pytest.raises(h3.H3Error) as caught:
            pipeline.generate(request, **{"output": output, **options})
        found[case] = (caught.type, str(caught.value)), output.exists()
        return caught.value

    def only_on(rank, target, name, error):
        return patch.object(target, name, side_effect=error) if world.rank == rank else patch.dict({})

    attempt(
        "one rank lacks a file", GOOD.replace(first_frame=folder / "gone.png" if world.rank == 2 else picture(64, 32))
    )
    attempt("another request", GOOD.replace(steps=2 + (world.rank == 1)))
    attempt("bad output", output=folder)
    for stage in ("encode", "denoise", "decode"):
        cancel, seen = threading.Event(), []

        def watch(progress, stage=stage, cancel=cancel, seen=seen):
            seen.append(progress)
            if world.rank == 0 and progress.stage == stage and progress.done:
                cancel.set()

        attempt(f"cancel in {stage}", GOOD.replace(prompt=stage, steps=9), on_progress=watch, cancel=cancel)
        found[f"steps before the cancel in {stage}"] = max([p.done for p in seen if p.stage == "denoise"], default=0)
    with only_on(0, Mp4Writer, "write", OSError("No space left on device")):
        attempt("full disk")
    with only_on(1, TileDecoder, "__call__", torch.OutOfMemoryError("out of memory")):
        error = attempt("a tile fails", GOOD.replace(width=288, height=96))
    found["from the kept latents"] = pipeline.decode(h3.Latents.load(error.latents)).frames.shape
    found["afterwards"] = pipeline.generate(GOOD).frames
    return found


def decisions(world):
    pipeline, found = h3.Pipeline.from_pretrained("demo", world=world), {}
    request = GOOD.replace(seed=None, expand=True, first_frame=picture(64, 32), last_frame=picture(64, 32, 1))

    def spy(target, name):
        return patch.object(target, name, autospec=True, side_effect=getattr(target, name))

    with spy(Expander, "expand") as expand, spy(TextEncoder, "encode") as text, spy(VideoVae, "encode") as media:
        clip = pipeline.generate(request)
        found["calls"] = expand.call_count, text.call_count, media.call_count
    with spy(TileDecoder, "__call__") as decoder:
        pipeline.generate(GOOD.replace(width=672, height=192, steps=1))
        found["tiles"] = sum(len(call.args[1]) for call in decoder.call_args_list)
    return found | {"record": clip.record}


def both(world, folder):
    return failures(world, folder) | decisions(world)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return on_ranks(3, both, tmp_path_factory.mktemp("jobs"))


@pytest.mark.parametrize(
    ("case", "kind", "cause"),
    [
        ("one rank lacks a file", h3.InputError, "gone.png"),
        ("another request", h3.InputError, "Rank 1 was given another request"),
        ("bad output", h3.InputError, "it is a folder"),
        ("cancel in encode", h3.Cancelled, "encode"),
        ("cancel in denoise", h3.Cancelled, "denoise"),
        ("cancel in decode", h3.Cancelled, "decode"),
        ("full disk", h3.DecodeError, "No space left"),
        ("a tile fails", h3.DecodeError, "out of memory"),
    ],
)
def test_one_ranks_error_is_raised_on_all(ranks, case, kind, cause):
    for rank in ranks:
        error, written = rank[case]
        assert error[0] is kind and cause in error[1] and not written
    assert len({rank[case][0] for rank in ranks}) == 1


def test_a_cancel_stops_every_rank_before_the_next_step(ranks):
    assert [rank["steps before the cancel in denoise"] for rank in ranks] == [1, 1, 1]


def test_the_ranks_carry_on_after_errors(ranks):
    expected = h3.Pipeline.from_pretrained("demo", world=World(), device="cpu").generate(GOOD).frames
    for rank in ranks:
        assert abs(rank["afterwards"].astype(int) - expected).max() <= 1
        assert rank["from the kept latents"] == (22, 96, 288, 3)


def test_the_seed_and_the_expanded_prompt_are_the_first_ranks(ranks):
    assert ranks[0]["record"] == ranks[1]["record"] == ranks[2]["record"]
    assert "A fox" in ranks[0]["record"].expanded_prompt


def test_nothing_is_encoded_or_decoded_twice(ranks):
    assert [rank["calls"] for rank in ranks] == [(1, 1, 0), (0, 0, 1), (0, 0, 1)]
    assert [rank["tiles"] for rank in ranks] == [2, 1, 1]
