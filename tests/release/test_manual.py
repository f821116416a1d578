"""Programs as release e12fe67's manual shows them, and the clips that they gave.

clips.npz holds every third frame and every sixteenth sample of that release's clips. It is never written again.
"""

import json
import shutil
import threading
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch

import h3
from tests.support.samples import frames, picture, stereo

STORED = Path(__file__).parents[1] / "stored"
SMALL = {"prompt": "A fox trots through snow", "seconds": 0.9, "width": 32, "height": 64, "steps": 3, "seed": 0}
TASKS = {
    "t2va": {},
    "fl2va": {"first_frame": picture(32, 64), "last_frame": picture(32, 64, seed=1)},
    "ref2va": {
        "references": [
            picture(64, 64),
            h3.Video(frames(22, 64, 64), 24, h3.Sound(stereo(29_000), 32_000)),
            h3.Sound(stereo(20_000, 300, 700), 32_000),
        ]
    },
}


@pytest.fixture(scope="module")
def pipe(checkpoint):
    return h3.Pipeline.from_pretrained(checkpoint, preset="exact", device="cpu")


@pytest.mark.parametrize("task", TASKS)
def test_a_seed_gives_the_clip_that_it_gave(pipe, task):
    clip, stored = pipe.generate(h3.Request(**SMALL, **TASKS[task])), np.load(Path(__file__).with_name("clips.npz"))
    pixels, samples = stored[f"{task} frames"], stored[f"{task} audio"]
    assert pixels.std() > 10
    assert np.abs(clip.frames[::3].astype(int) - pixels).max() <= 1
    assert np.linalg.norm(clip.audio[:, ::16] - samples) <= 1e-3 * np.linalg.norm(samples)


def test_the_python_example(pipe, tmp_path):
    seen, estimates = [], []
    clip = pipe.generate(
        h3.Request(**SMALL).replace(seed=5),
        output=tmp_path / "fox.mp4",
        on_progress=lambda p: seen.append((p.stage, p.done, p.total, p.seconds_left)),
        cancel=threading.Event(),
        on_estimate=lambda step, video: estimates.append((step, video.shape)),
    )
    assert ("denoise", 3, 3, 0) in seen
    assert estimates == [(step, (8, 7, 4, 2)) for step in range(3)]
    assert (clip.seed, clip.seconds, clip.frames.shape, len(clip.audio)) == (5, 22 / 24, (22, 64, 32, 3), 2)
    assert clip.timings["decode"] > 0 and "draft" in clip.warnings[0]
    record = h3.record.Record.read(clip.save(tmp_path / "again.mp4"))
    assert record == clip.record
    assert np.array_equal(pipe.generate(record.to_request()).frames, clip.frames)


def test_stored_latents_decode():
    stored = h3.Latents.load(STORED / "1.latents.safetensors")
    latents = h3.Latents(torch.zeros(8, 7, 4, 4), stored.audio / 300, stored.record)  # the demo's cells are smaller
    clip = h3.Pipeline.from_pretrained("demo", device="cpu").decode(latents)
    assert (clip.frames.shape, clip.seed) == ((22, 32, 32, 3), 7)


def test_a_world_of_one_and_settings_as_keywords(checkpoint):
    from h3.parallel import join

    with join(device="cpu") as world:
        sparse = {"sparse": {"sparsity": 0.6}}
        pipe = h3.Pipeline.from_pretrained(checkpoint, "fast", steps=2, attention=sparse, world=world)
        record = pipe.generate(h3.Request(**SMALL | {"steps": None})).record
    assert (record.request["steps"], record.settings["attention"]["sparse"]["sparsity"]) == (2, 0.6)


def test_the_attention_example():
    from h3.attention import plan_attention

    layout = import_module("h3.layout").build_layout(torch.zeros(3).long(), (), (2, 2, 2), 4)
    settings = import_module("h3.config.attention").AttentionSettings()
    attention = plan_attention(settings, layout, steps=50, head_dim=16, dtype=torch.float32, device=torch.device("cpu"))
    q, k, v = torch.randn(3, layout.rows, 2, 16, generator=torch.Generator().manual_seed(0))
    expected = torch.einsum("hqk,khd->qhd", (torch.einsum("qhd,khd->hqk", q, k) / 4).softmax(-1), v)
    assert torch.allclose(attention(q, k, v, step=12, layer=3), expected, atol=1e-5)


@pytest.mark.parametrize("preset", ["exact", "fast"])
def test_a_batch_folder_still_counts_as_finished(preset, tmp_path, capsys):
    from h3.cli import main

    folder = shutil.copytree(STORED / "1.batch", tmp_path / "batch")
    clips = {path: path.read_bytes() for path in (folder / preset).glob("*.mp4")}
    flags = ["--model", "demo", "--device", "cpu", "--preset", preset, "--seconds", "0.9", "--short-edge", "32"]
    for _ in range(2):  # the second run reads the manifest as this release writes it
        with pytest.raises(SystemExit) as status:
            main(["batch", str(folder / "jobs.jsonl"), "--out-dir", str(folder / preset), *flags])
        assert not status.value.code
        assert "0 made, 3 finished before, 0 failed" in capsys.readouterr().out
    assert {path: path.read_bytes() for path in (folder / preset).glob("*.mp4")} == clips
    assert [job["state"] for job in json.loads((folder / preset / "manifest.json").read_text())["jobs"]] == ["done"] * 3
