"""One model in every packaging gives one clip."""

import json

import pytest
import torch
from diffusers import MiniMaxH3Transformer3DModel

import h3
from h3.checkpoint.model_configs import DitConfig, ModelConfigs, find_model
from h3.checkpoint.naming import SPARE, original_name
from h3.checkpoint.tensors import upload
from h3.config.settings import Settings
from h3.models.dit import names
from h3.stages.residency import Models
from tests.support import packagings as write
from tests.support.clips import assert_identical, assert_same, distance, open_model, short, with_picture
from tests.support.samples import picture, stereo

REFERENCES = {"references": [picture(32, 32), h3.Sound(stereo(64_000), 32_000)], "reference_short_edge": 32}


@pytest.fixture(scope="module")
def referenced(pipeline):
    return short(pipeline, **REFERENCES)


def test_minimaxs_own_folders(source, tmp_path, expected, referenced):
    first = write.write_original(source, tmp_path / "FL2VA", "fl2va")
    assert_identical(with_picture(open_model(first)), expected)
    with pytest.raises(h3.CheckpointError, match="no Ref2VA DiT, which references need"):
        short(open_model(first), **REFERENCES)
    write.write_original(source, tmp_path / "Ref2VA", "ref2va")
    assert_identical(short(open_model(tmp_path), **REFERENCES), referenced)


def test_a_comfyui_folder(source, comfy, expected, referenced):
    pipeline = open_model(comfy.parent, files={"configs": str(source)})
    clip = with_picture(pipeline)
    assert (clip.frames == expected.frames).all()
    assert_same(clip, expected)  # the audio VAE's folded weight norm rounds differently
    assert_same(short(pipeline, **REFERENCES), referenced)


def test_the_order_of_qkv_is_a_setting_and_matters(source, tmp_path, expected):
    tensors = {f"model.diffusion_model.{name}": x for name, x in write.original_dit(source, interleaved=True).items()}
    files = {"weights": write.save(tensors, tmp_path / "merged.safetensors"), "variant": "fl2va"}
    assert_identical(with_picture(open_model(source, files=files | {"qkv_order": "interleaved"})), expected)
    assert distance(with_picture(open_model(source, files=files | {"qkv_order": "stacked"})), expected)[0] > 20


def test_a_pruned_dit(source, tmp_path, expected):
    path = write.save(write.prune(write.original_dit(source)), tmp_path / "minimax_h3_fl2va_pruned_bf16.safetensors")
    assert_same(with_picture(open_model(source, files={"weights": path})), expected)


def test_comfyuis_default_files_match_their_dequantised_weights(source, tmp_path, expected):
    text, plain_text = write.quantised(write.comfy_text_encoder(source), write.nvfp4_awq)
    embedding, plain_embedding = write.quantised(plain_text, lambda w: write.int8(w, rotate=False), "embed_tokens")
    parts = {
        "minimax_h3_fl2va_pruned_int8_convrot": write.quantised(write.prune(write.original_dit(source)), write.int8),
        "text": (text | {name: x for name, x in embedding.items() if "embed_tokens" in name}, plain_embedding),
        "vae": write.quantised(write.original_vae(source), write.int8),
    }
    clips = []
    for kind in range(2):
        paths = [write.save(pair[kind], tmp_path / f"{kind}/{name}.safetensors") for name, pair in parts.items()]
        clips.append(with_picture(open_model(source, files={"weights": paths})))
    assert_same(*clips)
    assert distance(clips[0], expected)[0] > 1


def test_a_w6a8_dit_matches_its_dequantised_weights(source, tmp_path):
    name = "minimax_h3_fl2va_pruned_w6a8.safetensors"
    pair = write.quantised(write.prune(write.original_dit(source)), write.w6a8)
    paths = [write.save(tensors, tmp_path / str(kind) / name) for kind, tensors in enumerate(pair)]
    assert_same(*(short(open_model(source, files={"weights": path}), steps=1) for path in paths))


def test_gguf_files_match_their_dequantised_weights(source, tmp_path):
    paths = [tmp_path / "minimax_h3_fl2va_pruned-Q4_K.gguf", tmp_path / "qwen3vl_32b_minimax_h3-Q4_K_M.gguf"]
    kinds = {"qkv_proj": "Q8_0", "out_proj": "Q4_K", "fc1": "Q4_0", "fc2": "Q6_K", "condition_proj.weight": "BF16"}
    dit = write.write_gguf(write.prune(write.original_dit(source)), paths[0], kinds)
    kinds = {r"_proj\.weight|embed_tokens": "Q5_0", r"visual.*qkv\.weight": "Q8_0"}
    text = write.write_gguf(write.comfy_text_encoder(source), paths[1], kinds)
    plain = [
        write.save(dit, tmp_path / "minimax_h3_fl2va_pruned_bf16.safetensors"),
        write.save(text, tmp_path / "t.sft"),
    ]
    assert_same(*(with_picture(open_model(source, files={"weights": files})) for files in (paths, plain)))


@pytest.mark.parametrize("kind", ["stacked", "interleaved", "gguf"])
def test_diffusers_reads_a_single_file_as_we_do(source, tmp_path, kind):
    from diffusers import GGUFQuantizationConfig
    from diffusers.quantizers.gguf.utils import dequantize_gguf_tensor

    order, extra = "interleaved" if kind == "interleaved" else "stacked", {}
    tensors = write.original_dit(source, interleaved=order == "interleaved")
    if kind == "gguf":
        write.write_gguf(tensors, path := tmp_path / "fl2va.gguf", {"qkv_proj|fc1": "Q8_0"})
        extra = {"quantization_config": GGUFQuantizationConfig(compute_dtype=torch.float32)}
    else:
        path = write.save(tensors, tmp_path / "fl2va.safetensors")
    theirs = MiniMaxH3Transformer3DModel.from_single_file(
        str(path), config=str(source), subfolder="transformer", qkv_layout=order, local_files_only=True, **extra
    )
    models = open_model(source, files={"weights": path, "qkv_order": order}).models
    models.open("transformer", monitor=None)
    for name, tensor in theirs.named_parameters():
        ours = upload(models.tensors["transformer"].read(name), torch.device("cpu"), torch.float32)
        torch.testing.assert_close(ours, dequantize_gguf_tensor(tensor).float(), rtol=1e-3 if extra else 0, atol=0)


def test_every_key_of_the_released_original_index_is_accounted_for(reference_data):
    index = reference_data / "h3-checkpoint/FL2VA/transformer/model.safetensors.index.json"
    stored = set(json.loads(index.read_bytes())["weight_map"])
    read = {original_name(name, "interleaved", 56)[0] for name in names.wanted(DitConfig()).shapes}
    assert len(stored) == 535
    assert read <= stored
    assert stored - read == {"rope.inv_freq"} <= set(SPARE)


def test_the_released_original_configs_describe_the_same_model(reference_data):
    root = reference_data / "h3-checkpoint"
    ours, theirs = find_model(root / "FL2VA"), ModelConfigs("", root)
    assert ours.dit("transformer") == DitConfig()
    assert ours.part("vae").items() <= theirs.part("vae").items()
    assert (ours.shift("scheduler"), ours.shift("audio_scheduler")) == (12, 3)
    shapes = [Models(configs, torch.device("cpu"), Settings()).wanted("vae").shapes for configs in (ours, theirs)]
    assert shapes[0] == shapes[1]
