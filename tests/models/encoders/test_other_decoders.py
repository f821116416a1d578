"""The INT8 decoder and shallower ones, as a user asks for them."""

import json
import shutil

import numpy as np
import pytest
import torch

import h3
from h3.checkpoint.model_configs import find_model
from h3.cli import main
from h3.config.file_settings import FileSettings
from h3.errors import CheckpointError
from h3.record import Record
from tests.support import packagings as write
from tests.support.clips import open_model, short


@pytest.fixture(scope="module")
def clip(checkpoint):
    return short(open_model(checkpoint))


@pytest.fixture(scope="module")
def shallow(checkpoint, tmp_path_factory):
    """The checkpoint with only the last block of its decoder, as a model folder."""
    folder = shutil.copytree(checkpoint, tmp_path_factory.mktemp("shallow") / "model")
    config = json.loads((folder / "vae/config.json").read_text())
    last = f"transformer_blocks.{config['decoder_num_layers'] - 1}."
    kept = {name: x for name, x in write.state(folder / "vae").items() if last in name or "transformer_b" not in name}
    shutil.rmtree(folder / "vae")
    kept = {name.replace(last, "transformer_blocks.0."): x for name, x in kept.items()}
    write.save(kept, folder / "vae/diffusion_pytorch_model.safetensors")
    (folder / "vae/config.json").write_text(json.dumps(config | {"decoder_num_layers": 1}))
    return folder


def light_vae(model, path, **teacher):
    """As LightVAE packages a decoder."""
    tensors = {name: x for name, x in write.state(model / "vae").items() if name.startswith(("decoder", "post_quant"))}
    architecture = json.dumps({"teacher_config": find_model(model).part("vae") | teacher, "kept_layers": [1]})
    write.save(tensors | {"latents_mean": torch.zeros(8)}, path, {"architecture": architecture})
    return path


@pytest.mark.parametrize("packaging", ["LightVAE", "ComfyUI"])
def test_a_decoders_file_brings_its_depth(checkpoint, shallow, clip, tmp_path, monkeypatch, packaging):
    path = tmp_path / "light.safetensors"
    if packaging == "LightVAE":
        light_vae(shallow, path)
    else:
        monkeypatch.setattr(write, "HEADS", find_model(shallow).part("vae")["decoder_num_attention_heads"])
        write.save(write.original_vae(shallow), path)
    made = open_model(checkpoint, files={"decoder": path}).decode(clip.latents)
    assert np.array_equal(made.frames, open_model(shallow).decode(clip.latents).frames)
    assert not np.array_equal(made.frames, clip.frames)
    assert made.record.approximations == ["substitute video decoder"]
    assert made.record.to_settings().files.decoder == str(path)
    assert open_model(checkpoint).decode(made.latents).record == clip.record


def test_files_that_are_no_decoder_for_the_model_are_refused(checkpoint, shallow, tmp_path):
    for path, fault in (
        (light_vae(shallow, tmp_path / "other.safetensors", decoder_rope_theta=7), "decoder_rope_theta differs"),
        (next((checkpoint / "audio_vae").glob("*.safetensors")), "is not a decoder"),
        (tmp_path / "absent.safetensors", "is missing"),
    ):
        with pytest.raises(CheckpointError, match=fault):
            find_model(checkpoint, files=FileSettings(decoder=path)).part("vae")


def test_the_record_names_the_decoder_that_ran(checkpoint, clip, tmp_path):
    rough = short(open_model(checkpoint, decoder_bits=8))
    assert torch.equal(rough.latents.video, clip.latents.video) and not np.array_equal(rough.frames, clip.frames)
    assert "decoder_bits" not in clip.record.settings and rough.record.approximations == ["INT8 video decoder"]
    kept, output = rough.latents.save(tmp_path / "a.latents.safetensors"), tmp_path / "a.mp4"
    for flags, expected in (([], rough), (["--decoder-bits", "16"], clip)):
        with pytest.raises(SystemExit, match="0"):
            main(["decode", str(kept), "-o", str(output), *flags])
        assert Record.read(output) == expected.record


def test_other_bits_are_refused(checkpoint):
    with pytest.raises(h3.InputError, match="decoder_bits"):
        open_model(checkpoint, decoder_bits=4)
