"""What is written, and what is never overwritten."""

import json

import pytest
import torch

import h3
from h3.cli import main
from h3.latents import latents_of
from h3.models.encoders.video_vae import VideoVae
from tests.support.clips import open_model

REQUEST = h3.Request(prompt="A red ball", seconds=0.9, short_edge=32, steps=1, seed=1)
FLAGS = ["--model", "demo", "--device", "cpu", "--seconds", "0.9", "--short-edge", "32", "--steps", "1"]


@pytest.fixture(scope="module")
def pipe():
    return open_model("demo")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def command(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as status:
            main(list(arguments))
        return status.value.code or 0, *capsys.readouterr()

    return run


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_another_takes_latents_outlive_a_clip_of_that_name(pipe, tmp_path, monkeypatch):
    before = pipe.sample(REQUEST).save("out.latents.safetensors").read_bytes()
    pipe.generate(REQUEST.replace(seed=2), output="out.mp4")
    assert names(tmp_path) == ["out.latents.safetensors", "out.mp4"]
    assert latents_of(tmp_path / "out.mp4") is None

    clip = pipe.generate(REQUEST.replace(seed=3), output="out.mp4", keep_latents=True)
    assert latents_of(tmp_path / "out.mp4").name == "out.2.latents.safetensors"
    assert torch.equal(h3.Latents.load("out.2.latents.safetensors").video, clip.latents.video)

    monkeypatch.setattr(VideoVae, "decode", None)
    with pytest.raises(h3.DecodeError) as failure:
        pipe.generate(REQUEST.replace(seed=4), output="out.mp4")
    assert failure.value.latents.name == "out.3.latents.safetensors"
    assert (tmp_path / "out.latents.safetensors").read_bytes() == before


def test_kept_latents_are_replaced_with_their_own_clip(command, tmp_path):
    for seed in "12":
        assert command("generate", "A red ball", "--keep-latents", "--seed", seed, *FLAGS)[0] == 0
    assert names(tmp_path) == ["out.latents.safetensors", "out.mp4"]
    assert h3.Latents.load(latents_of(tmp_path / "out.mp4")).record.request["seed"] == 2
    with (tmp_path / "out.mp4").open("ab") as file:
        file.write(bytes(8))  # as a tool would that changes the clip and keeps its tags
    assert latents_of(tmp_path / "out.mp4") is None


def test_latents_saved_by_hand_belong_to_their_clip(pipe, tmp_path):
    clip = pipe.generate(REQUEST)
    assert latents_of(clip.save("~/a [1].mp4")) is None
    assert clip.latents.save("~/a [1].latents.safetensors") == latents_of(tmp_path / "a [1].mp4")
    assert h3.Latents.load("~/a [1].latents.safetensors").record == h3.record.Record.read("~/a [1].mp4")


def test_nothing_replaces_what_it_was_made_from(pipe, command, tmp_path):
    source = pipe.generate(REQUEST, output="a.mp4") and (tmp_path / "a.mp4").read_bytes()
    clip = pipe.generate(REQUEST.replace(references=["a.mp4"]))
    for write in (clip.save, lambda path: pipe.decode(clip.latents, output=path)):
        with pytest.raises(h3.InputError, match="its own input"):
            write("a.mp4")
    with pytest.raises(h3.InputError, match="End the name in"):
        clip.latents.save("a.mp4")
    clip.latents.save("a.latents.safetensors")
    assert "its own input" in command("generate", "--from", "a.mp4", "-o", "a.mp4")[2]
    assert "a.mp4 is there already" in command("decode", "a.latents.safetensors")[2]
    assert (tmp_path / "a.mp4").read_bytes() == source


def test_decode_keeps_to_a_budget(pipe, command):
    pipe.sample(REQUEST).save("a.latents.safetensors")
    decode = "decode", "a.latents.safetensors", "--device", "cpu"
    assert "of GPU memory to decode" in command(*decode, "--max-gpu-memory", "0.1MiB")[2]
    assert "of host memory" in command(*decode, "--max-host-memory", "0.1")[2]
    assert command(*decode, "--max-gpu-memory", "1", "--max-host-memory", "2")[0] == 0


@pytest.mark.parametrize("gibibytes", ["0.5", "0.7505", "0.76", "4"])
def test_inspect_and_generate_agree_about_host_memory(command, gibibytes):
    flags = "A red ball", *FLAGS, "--max-host-memory", gibibytes
    plan, (status, _, err) = json.loads(command("inspect", *flags)[1])["plan"], command("generate", *flags)
    assert plan["fits"] == (status == 0)
    assert plan["fits"] or f"error: {plan['reason']}" in err
    assert plan["fits"] or gibibytes != "4"


def test_making_a_clip_again_takes_a_new_sampler_with_its_steps(command):
    assert command("generate", "A red ball", *FLAGS)[0] == 0
    for flags, expected in [
        ((), ("euler", 1)),
        (("--sampler", "dpmpp_2m"), ("dpmpp_2m", 20)),
        (("--preset", "quick", "--steps", "2"), ("res_multistep", 2)),
    ]:
        assert command("generate", "--from", "out.mp4", "-o", "again.mp4", "--device", "cpu", *flags)[0] == 0
        request = h3.record.Record.read("again.mp4").request
        assert (request["sampler"], request["steps"]) == expected
