"""The commands, as a user types them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from h3.media import read_clip, read_track
from h3.models.dit.model import Dit
from h3.models.encoders.text import TextEncoder
from h3.models.encoders.video_vae import VideoVae
from h3.record import Record
from tests.editing.takes import names, shown, write_foreign
from tests.support.samples import picture

DEMO = ["--model", "demo", "--device", "cpu", "--short-edge", "32", "--steps", "1"]


@pytest.fixture
def kept(take, saved):
    shutil.copytree(saved.parent, ".", dirs_exist_ok=True)
    return "take.mp4"


def test_each_change_takes_its_model_and_settings_from_the_clip(command, kept):
    status, line, _ = command("edit", kept, "--during", "0.8-1.2", "--seed", 2, "--device", "cpu")
    assert (status, line) == (
        0,
        "take-edit.mp4: 64x32, 2.33 s, seed 2, new picture 0.75-1.25 s, new sound 0.80-1.20 s, from sigma 1.000\n",
    )
    to_gif = ["--seconds", 0.5, "-o", "long.gif", "--keep-latents"]
    assert "64x32, 3.04 s" in command("extend", "take-edit.mp4", "It sits.", *to_gif)[1]
    status, line, log = command("upscale", "long.gif", "--short-edge", 64)
    assert line.startswith("long-upscale.mp4: 128x64, 3.04 s") and "through its pixels" in log
    record = Record.read("long-upscale.mp4")
    assert [entry["kind"] for entry in record.edits] == ["edit", "extend", "upscale"] and record.request["steps"] == 1


def test_a_story_from_a_file_or_from_flags(command, tmp_path):
    Path("film.toml").write_text('[[shots]]\nprompt = "A red ball"\nseconds = 0.9\n')
    assert command("story", "film.toml", *DEMO)[1].startswith("film.mp4: 48x32, 0.92 s")
    assert "finished before" in command("story", "film.toml", *DEMO)[2]
    assert Path("film.mp4").read_bytes() == Path("film-2.mp4").read_bytes()
    assert command("story", "--prompt", "A red ball", "--seconds", 0.9, *DEMO)[0] == 0
    assert names(tmp_path) == ["film-2.mp4", "film.mp4", "film.toml", "film.windows", "story.mp4", "story.windows"]
    assert command("story", "film.toml", "--seconds", 9)[0] == command("story")[0] == 2


def test_takes_load_and_encode_once(command, monkeypatch, tmp_path):
    calls = []
    for kind, name in ((Dit, "__init__"), (TextEncoder, "encode"), (VideoVae, "encode")):
        real = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *a, real=real, **k: calls.append(type(a[0])) or real(*a, **k))
    picture(64, 32).save("a.png")
    arguments = ["generate", "A red ball", *DEMO, "--seconds", 0.9, "--guide", "a.png@0.5"]
    assert command(*arguments, "--takes", 3, "--seed", 7)[0] == 0
    assert calls == [TextEncoder, VideoVae, Dit]
    assert names(tmp_path) == ["a.png", "out-1.mp4", "out-2.mp4", "out-3.mp4", "out-takes.jpg"]
    assert Image.open("out-takes.jpg").size == (6 * 50 - 2, 3 * (22 + 32))
    command(*arguments, "--seed", 9)
    assert Path("out.mp4").read_bytes() == Path("out-3.mp4").read_bytes()
    assert command(*arguments, "--takes", 0)[0] == command(*arguments, "--takes", 2, "-o", ".")[0] == 2


def test_an_export_comes_from_the_latents_where_they_were_kept(command, kept, take, monkeypatch):
    assert command("export", kept, "-o", "master.mov", "--lossless")[0] == 0
    assert np.array_equal(read_clip("master.mov")[0], take.frames) and Record.read("master.mov") == take.record
    Path("frames").mkdir()
    with monkeypatch.context() as inside:
        inside.chdir("frames")
        assert command("export", f"../{kept}", "-o", ".")[0] == 0
    assert np.array_equal(Image.open("frames/frame_000055.png"), take.frames[55])
    monkeypatch.setattr(VideoVae, "decode", None)
    assert command("export", kept, "-o", "sound.wav")[0] == 0
    assert np.abs(read_track("sound.wav")[0][:, :74_400] - take.audio).max() < 1e-6

    Path("take.latents.safetensors").unlink()
    assert "no latents beside it" in command("export", kept, "-o", "copy.mov", "--lossless")[2]
    assert np.array_equal(read_clip("copy.mov")[0], shown(kept))


def test_any_video_is_exported_without_a_model(command, no_weights, tmp_path):
    video = write_foreign(tmp_path / "odd.mov", 5)
    for name, pixels in (("a.webp", shown(video)), ("a.mov", shown(video)[:, :40, :74])):
        assert command("export", video, "-o", name, "--lossless")[0] == 0
        assert np.array_equal(shown(name), pixels)
    status, _, errors = command("export", video, "-o", "a.wav")
    assert status == 2 and "has no sound" in errors
