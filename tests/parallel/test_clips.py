"""Whole clips from real ranks, against one rank's."""

import hashlib
from pathlib import Path

import numpy as np
import pytest

import h3
from h3.config.presets import load_settings
from h3.parallel import World
from tests.parallel.ranks import on_ranks
from tests.support.samples import frames, picture, stereo

SPARSE = {"sparse": {"min_rows": 0, "warmup": 0}}
SHORT = {"prompt": "A fox", "seconds": 0.9, "steps": 1, "seed": 7, "width": 64, "height": 32}
VIDEO = h3.Video(frames(22, 64, 64), sound=h3.Sound(stereo(29_000), 32_000))
# To drop anything, sparse attention needs 9 key blocks and a query block that is all video. Each byte is a row.
WORDY = SHORT | {"prompt": "A fox. " * 65, "width": 128, "height": 96}
REQUESTS = {
    "t2va": h3.Request(**WORDY),
    "fl2va": h3.Request(**WORDY, first_frame=picture(128, 96), last_frame=picture(128, 96, 1)),
    "ref2va": h3.Request(**WORDY, references=[picture(80, 64), VIDEO]),
}
CASES = {
    "8-bit": (REQUESTS["t2va"], {"attention": SPARSE | {"bits": 8}}),
    **{
        f"{task}, {kind}": (request, {"attention": attention})
        for task, request in REQUESTS.items()  # neighbours share their encoded prompt
        for kind, attention in (("dense", {}), ("sparse", SPARSE))
    },
    "three tiles": (h3.Request(**SHORT | {"width": 480, "height": 128, "seconds": 1.6}), {}),
    "step cache": (h3.Request(**SHORT | {"steps": 6}), {"cache": {"threshold": 10}}),
}
ONCE = ("three tiles", "step cache")  # the groups make no difference to what these show
ALWAYS_WRITTEN = "8-bit"  # the groups act only on sampling, so the other cases decode just their last latents


def clips(world, model, folder, counts):
    """{case: (the md5 of the latents for each group count, that of each MP4, the last clip)}"""
    pipeline, made = h3.Pipeline.from_pretrained(model, "exact", world=world, device="cpu"), {}
    for case, (request, overrides) in CASES.items():
        sampled, written, output = [], [], Path(folder, f"{world.size}-{world.rank}.mp4")
        for groups in counts[-1:] if case in ONCE else counts:
            pipeline.settings = load_settings(parallel={"groups": groups}, **overrides)
            if groups == counts[-1] or case == ALWAYS_WRITTEN:
                clip = pipeline.generate(request, output=output)
                written.append(hashlib.md5(output.read_bytes()).hexdigest() if output.exists() else None)
                latents = clip.latents
            else:
                latents = pipeline.sample(request)
            sampled.append(hashlib.md5(latents.video.numpy().tobytes() + latents.audio.numpy().tobytes()).hexdigest())
        made[case] = sampled, written, clip
    return made


@pytest.fixture(scope="module")
def alone(ten_heads, tmp_path_factory):
    return {case: clip for case, (*_, clip) in clips(World(), ten_heads, tmp_path_factory.mktemp("one"), [0]).items()}


def test_the_cases_differ_as_they_claim_to(alone):
    for task in REQUESTS:
        assert not np.array_equal(alone[f"{task}, dense"].frames, alone[f"{task}, sparse"].frames)
    assert not np.array_equal(alone["8-bit"].frames, alone["t2va, sparse"].frames)


@pytest.mark.parametrize(("size", "most_heads"), [(2, 5), (3, 4), (4, 3)])
def test_every_group_count_gives_one_mp4_and_one_ranks_frames(size, most_heads, ten_heads, alone, tmp_path):
    first, *others = on_ranks(size, clips, ten_heads, tmp_path, [0, *range(2, most_heads + 1)])
    for case, (sampled, digests, clip) in first.items():
        assert len(set(sampled)) == 1, case
        assert len(set(digests)) == 1 and digests[0], case
        assert np.abs(clip.frames.astype(int) - alone[case].frames).max() <= 1, case
        np.testing.assert_allclose(clip.audio, alone[case].audio, atol=1e-3, err_msg=case)
        assert clip.record == alone[case].record
        for other in others:
            their_latents, written, theirs = other[case]
            assert their_latents == sampled and set(written) == {None}
            assert np.array_equal(theirs.frames, clip.frames) and theirs.record == clip.record
