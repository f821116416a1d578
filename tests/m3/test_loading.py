import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, LlamaConfig, MiniMaxM3VLConfig

from h3.errors import CheckpointError, InputError
from h3.m3 import Decoder, is_m3
from h3.m3.layer_spread import device_map
from h3.m3.loading import M3
from tests.m3 import tiny


@pytest.fixture
def copy(m3_folder, tmp_path):
    return Path(shutil.copytree(m3_folder, tmp_path / "m3"))


@pytest.fixture
def no_loading(monkeypatch):
    monkeypatch.setattr(M3, "from_pretrained", lambda *_, **__: pytest.fail("weights were read"))


def edit(file, section=None, **changes):
    stored = json.loads(file.read_text())
    (stored[section] if section else stored).update(changes)
    file.write_text(json.dumps(stored))


def test_is_m3(m3_folder):
    assert is_m3(AutoConfig.from_pretrained(m3_folder))
    assert not is_m3(LlamaConfig())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_config_spelled_as_the_release_spells_it(copy, inputs, greedy, encoding):
    stored = json.loads((copy / "config.json").read_text())
    stored["torch_dtype"] = stored.pop("dtype")
    stored["text_config"] = tiny.text_config(hidden_act="swigluoai")
    (copy / "config.json").write_text(json.dumps(stored), encoding)
    decoder = Decoder.from_pretrained(str(copy), context=144)
    assert decoder.target.stages[0].frequencies.tolist() == pytest.approx([5e6 ** (-n / 4) for n in range(4)])
    assert decoder.generate(inputs, max_new_tokens=8, temperature=0).tokens == greedy[0][:8]


def test_loading_fetches_no_kernels_from_the_hub(m3_folder):
    assert not Decoder.from_pretrained(m3_folder, context=144).target.model.use_kernels


def test_a_bf16_model_keeps_the_checkpoints_fp32_router_and_its_end_tokens(copy):
    edit(copy / "config.json", dtype="bfloat16")
    edit(copy / "generation_config.json", eos_token_id=[5, 7])
    decoder = Decoder.from_pretrained(str(copy), context=144)
    stored, mlp = load_file(copy / "model.safetensors"), decoder.target.stages[0].layers[1].mlp
    released_name = "language_model.model.layers.1.block_sparse_moe"
    assert mlp.experts.down_proj.dtype == torch.bfloat16
    assert torch.equal(mlp.gate.weight.cpu(), stored[f"{released_name}.gate.weight"])
    assert torch.equal(mlp.gate.e_score_correction_bias.cpu(), stored[f"{released_name}.e_score_correction_bias"])
    assert decoder.end_tokens == {5, 7}


@pytest.mark.parametrize(
    ("section", "changes", "message"),
    [
        (None, {"model_type": "llama"}, "not MiniMax-M3"),
        (None, {"quantization_config": {"quant_method": "mxfp8"}}, "quantised"),
        ("text_config", {"sparse_attention_config": {"sparse_init_block": 1}}, "sparse_init_block"),
        ("text_config", {"sparse_attention_config": {"sparse_score_type": "lse"}}, "sparse_score_type"),
        ("text_config", {"intermediate_size": 2**32}, "GB is free"),
        ("text_config", {"index_n_heads": 1}, "index heads"),
        ("text_config", {"index_local_blocks": 0}, "local blocks"),
        ("text_config", {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}, "RoPE"),
        pytest.param("text_config", {"index_block_size": 24}, "block sizes", marks=pytest.mark.gpu),
    ],
)
def test_unsupported_models_are_refused_before_loading(copy, no_loading, section, changes, message):
    edit(copy / "config.json", section, **changes)
    with pytest.raises(InputError, match=message):
        Decoder.from_pretrained(str(copy))


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"draft_branches": 2}, "Tree drafts"),
        ({}, {"draft_tokens": 0}, "draft_tokens"),
        ({}, {"draft_tokens": 8}, "draft_tokens"),
        ({}, {"context": 2**21}, "context"),
        ({"architectures": ["LlamaForCausalLM"]}, {}, "Eagle3"),
        ({"fc_norm": False}, {}, "EAGLE 3.1"),
        ({"norm_output": False}, {}, "EAGLE 3.1"),
        ({"eagle_config": {"eagle_aux_hidden_state_layer_ids": [1, 2, 3]}}, {}, "eagle_config"),
        ({"eagle_aux_hidden_state_layer_ids": [1, 2, 3]}, {}, "own target layers"),
        ({"layer_types": ["sliding_attention"], "sliding_window": 8}, {}, "sliding window"),
        ({"hidden_size": 64}, {}, "hidden size is 64"),
        ({"draft_vocab_size": 32}, {}, "vocabulary"),
        ({"num_key_value_heads": 4}, {}, r"k_proj.weight should be \(64, 64\), but is \(32, 64\)"),
    ],
)
def test_unsupported_drafts_are_refused_before_loading(m3_folder, tmp_path, no_loading, changes, options, message):
    draft = tiny.write_draft(tmp_path, tiny.draft_tensors(), **changes)
    with pytest.raises(InputError, match=message):
        Decoder.from_pretrained(m3_folder, draft=draft, **options)


@pytest.mark.parametrize("owner", ["m3", "draft"])
@pytest.mark.parametrize("damage", ["pickled", "truncated", "incomplete", "mistyped", "no config"])
def test_damaged_folders_are_named(copy, tmp_path, owner, damage):
    draft, file = tiny.write_draft(tmp_path / "draft"), tmp_path / owner / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    if damage == "pickled":
        torch.save(tensors, file.with_name("pytorch_model.bin"))
        file.unlink()
    elif damage == "truncated":
        file.write_bytes(file.read_bytes()[:-100])
    elif damage == "incomplete":
        save_file({name: tensor for name, tensor in tensors.items() if "lm_head" not in name}, file)
    elif damage == "mistyped":
        edit(file.with_name("config.json"), "text_config" if owner == "m3" else None, hidden_size="wide")
    else:
        file.with_name("config.json").unlink()
    with pytest.raises(CheckpointError, match=str(tmp_path / owner)):
        Decoder.from_pretrained(str(copy), draft=draft, context=144)


def test_the_released_shape_spreads_over_eight_h200s_and_is_refused_on_h100s():
    kinds = [0] * 3 + [1] * 57
    text = {"moe_layer_freq": kinds, "sparse_attention_config": {"sparse_attention_freq": kinds}}
    with torch.device("meta"):
        skeleton = M3(MiniMaxM3VLConfig(text_config=text)).bfloat16()
    places = device_map(skeleton, {f"cuda:{n}": 149 * 10**9 for n in range(8)}, context=32768, draft_bytes=6 * 10**9)
    layers = [places[f"model.language_model.layers.{number}"] for number in range(60)]
    assert layers == sorted(layers)
    assert max(Counter(layers[3:]).values()) == 8
    assert all(name.startswith(tuple(places)) for name in skeleton.state_dict())
    with pytest.raises(InputError, match=r"need 865 GB.* 672 GB is free"):
        device_map(skeleton, {f"cuda:{n}": 84 * 10**9 for n in range(8)}, context=32768, draft_bytes=6 * 10**9)
