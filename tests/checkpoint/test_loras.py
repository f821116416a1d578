"""LoRAs from the file to the clip."""

import json
import logging
import shutil

import pytest
import torch
from diffusers import ModularPipeline
from hypothesis import given
from hypothesis import strategies as st

import h3
from h3.checkpoint.loras.choose import find_lora, split_scale
from h3.checkpoint.loras.lora import read_lora
from h3.checkpoint.model_configs import find_model
from h3.cli.flags import ModelFlags
from h3.models.dit import names
from tests.support import loras, packagings
from tests.support.clips import assert_identical, assert_same, distance, open_model, short

FC1 = "blocks.0.mlp.fc1"


@pytest.fixture(scope="module")
def pairs(source):
    return loras.draw(source)


@pytest.fixture(scope="module")
def read(source):
    shapes = names.wanted(find_model(source).dit("transformer")).shapes
    return lambda path, variant="fl2va": read_lora(path, shapes, packagings.HEADS, variant)


def clip_of(source, weights, folder):
    """With a DiT of these weights, and no LoRA."""
    return short(open_model(source, files={"weights": packagings.save(weights, folder / "fl2va.safetensors")}))


def merged(source, *scaled):
    weights = packagings.state(source / "transformer")
    for pairs, scale in scaled:
        for name, (a, b) in loras.baked(pairs).items():
            weights[f"{name}.weight"] = weights[f"{name}.weight"] + scale * b @ a
    return weights


@pytest.fixture(scope="module")
def adapted(source, pairs, tmp_path_factory, plain):
    clip = clip_of(source, merged(source, (pairs, 1)), tmp_path_factory.mktemp("merged"))
    assert distance(clip, plain)[0] > 20
    return clip


@pytest.mark.parametrize("dialect", loras.DIALECTS)
def test_every_dialect_gives_the_clip_of_the_merged_weights(pipeline, pairs, adapted, tmp_path, dialect):
    assert_same(short(pipeline, loras=loras.write_lora(pairs, tmp_path / "a.safetensors", dialect)), adapted)


def test_diffusers_and_peft_give_those_weights_where_they_load_the_file(source, pairs, tmp_path):
    pipeline, expected = ModularPipeline.from_pretrained(str(source)), merged(source, (pairs, 1))
    pipeline.load_components(names=["transformer"], dtype=torch.float32)
    for dialect in sorted(loras.DIALECTS.keys() - {"peft dump with alphas", "no prefix", "doubled prefix"}):
        loras.write_lora(pairs, tmp_path / "a.safetensors", dialect)
        pipeline.load_lora_weights(str(tmp_path), weight_name="a.safetensors", adapter_name="a")
        for name in pairs:
            layer = pipeline.transformer.get_submodule(name)
            torch.testing.assert_close(
                layer.weight + layer.get_delta_weight("a"), expected[f"{name}.weight"], msg=dialect
            )
        pipeline.unload_lora_weights()


def test_several_at_their_own_scales_and_then_none(source, pipeline, pairs, plain, tmp_path, caplog):
    other = loras.draw(source, seed=1, only="to_q|to_k|to_v|net.2")
    first, second = loras.write_lora(pairs, tmp_path / "a.safetensors"), tmp_path / "b: c.safetensors"
    loras.write_lora(other, second, "musubi")
    with caplog.at_level(logging.INFO, "h3"):
        both = short(pipeline, loras=[f"{first}:0.5", f"{second}:-0.25"])
    assert "alpha 2 at rank 4, 2 at rank 2 (from the header)" in caplog.text
    assert_same(both, clip_of(source, merged(source, (pairs, 0.5), (other, -0.25)), tmp_path))
    assert_identical(short(pipeline), plain)
    assert_identical(pipeline.generate(both.record.to_request()), both)
    loras.write_lora(loras.draw(source, seed=2), tmp_path / "a.safetensors")  # as training does, between two jobs
    assert distance(pipeline.generate(both.record.to_request()), both)[0] > 20


def test_a_pruned_dit_takes_its_own_kind_of_adaln_or_asks_for_the_time_embedder(source, pairs, pipeline, tmp_path):
    untimed = {name: pair for name, pair in pairs.items() if "time_embedder" not in name}
    full, base = (
        loras.write_lora(untimed, tmp_path / "full.safetensors"),
        packagings.prune(packagings.original_dit(source)),
    )
    files = {"weights": packagings.save(base, tmp_path / "minimax_h3_fl2va_pruned_bf16.safetensors")}
    with pytest.raises(h3.InputError, match=r"this DiT is pruned.*files.time_embedder"):
        short(open_model(source, files=files), loras=full)
    pruned = open_model(source, files=files | {"time_embedder": source / "transformer"})
    assert_same(short(pruned, loras=full), short(pipeline, loras=full))

    layer, generator = "blocks.1.adaln_proj.linear", torch.Generator().manual_seed(0)
    a, b, bias = (torch.randn(shape, generator=generator) for shape in ((2, 8), (18 * 128, 2), (18 * 128,)))
    tensors = loras.spell({layer: (a, b)}, "diffusion_model.") | {f"diffusion_model.{layer}.diff_b": bias}
    narrow = packagings.save(tensors, tmp_path / "narrow.safetensors")
    base |= {f"{layer}.weight": base[f"{layer}.weight"] + b @ a / 2, f"{layer}.bias": base[f"{layer}.bias"] + bias / 2}
    files = {"weights": packagings.save(base, tmp_path / "merged/minimax_h3_fl2va_pruned_bf16.safetensors")}
    assert_same(short(pruned, loras=f"{narrow}:0.5"), short(open_model(source, files=files)))
    with pytest.raises(h3.InputError, match="made for a pruned DiT"):
        short(pipeline, loras=narrow)


def test_alpha_comes_from_the_module_the_header_the_table_or_the_rank(read, tmp_path):
    pair = {"transformer_blocks.0.ff.net.2": (torch.ones(4, 256), torch.ones(128, 4))}
    known = "minimax_h3_fl2v_turbo_4step_v0.1.safetensors"

    def strength(name, metadata=None, **spelling):
        lora = read(packagings.save(loras.spell(pair, **spelling), tmp_path / name, metadata))
        return lora.pairs["transformer_blocks.0.ff.net.2"].strength

    assert strength("a.safetensors") == 1
    assert strength(known) == 8 / 4
    assert strength(known, {"alpha": "12.0"}) == 12 / 4
    assert strength(known, {"alpha": "12.0"}, alpha=lambda _: torch.tensor([1.0])) == 1 / 4
    for baked in ("0.125", "peft alpha/r=0.125 baked into lora_B"):
        assert strength(known, {"alpha": "12.0", "baked_scale": baked}) == 1
    renamed = known.replace("turbo", "lightx2v_turbo")
    assert strength(renamed, **loras.PEFT) == 8 / 4
    assert strength(renamed.replace("v0.1", "v0.1_comfy"), prefix="diffusion_model.") == 1
    saved = {"transformer.lora_alpha": 2, "transformer.alpha_pattern": {"net.2": 6}}
    assert strength("b.safetensors", {"lora_adapter_metadata": json.dumps(saved)}, prefix="transformer.") == 6 / 4
    (tmp_path / "adapter_config.json").write_text('{"lora_alpha": 3, "use_rslora": true}')
    assert strength("adapter_model.safetensors", prefix="base_model.model.") == 3 / 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"blocks.9.mlp.fc1.lora_A.weight": torch.ones(1, 128)}, "fit no layer of MiniMax-H3: blocks.9.mlp.fc1"),
        ({"stray": torch.ones(1)}, "fit no layer of MiniMax-H3: stray"),
        ({f"{FC1}.lora_B.weight": None}, f"{FC1}.lora_A.weight lacks the other half"),
        ({f"{FC1}.lora_B.weight": torch.ones(512, 3)}, r"is F32 \[512, 3\], and this model needs .* \[512, 4\]"),
        ({f"{FC1}.lora_A.weight": torch.tensor(1.0)}, r"lora_A.weight is F32 \[\]"),
        ({f"{FC1}.lora_down.weight": torch.ones(4, 128)}, "which mean the same"),
        ({f"{FC1}.alpha": torch.tensor(torch.nan)}, "alpha is not one finite number"),
        ({f"{FC1}.diff_b": torch.ones(512)}, "a bias that MiniMax-H3 does not have"),
        ({f"{FC1}.dora_scale": torch.ones(1)}, "is a DoRA"),
        ({f"{FC1}.lokr_w1": torch.ones(1)}, "LyCORIS"),
        ({f"{FC1}.lora_down": torch.ones(1)}, "PDD"),
        ({"blocks.0.norm1.diff": torch.ones(1)}, "a patch of whole weights"),
        (loras.spell({"transformer_blocks.0.ff.net.0.proj": (torch.ones(1, 128), torch.ones(512, 1))}), "twice"),
    ],
)
def test_every_tensor_is_used_or_named(read, tmp_path, change, message):
    tensors = loras.spell({FC1: (torch.ones(4, 128), torch.ones(512, 4))}) | change
    with pytest.raises(h3.InputError, match=message):
        read(packagings.save({name: x for name, x in tensors.items() if x is not None}, tmp_path / "a.safetensors"))


def test_files_for_other_models_and_samplers_are_refused(read, pairs, tmp_path):
    wan = loras.spell({"blocks.0.self_attn.q": (torch.ones(1, 8), torch.ones(8, 1))}, "diffusion_model.")
    with pytest.raises(h3.InputError, match="is not a LoRA for MiniMax-H3"):
        read(packagings.save(wan, tmp_path / "wan.safetensors"))
    path = packagings.save(loras.spell(pairs, "transformer_ref."), tmp_path / "ref.safetensors")
    assert read(path, "ref2va").pairs.keys() == pairs.keys()
    with pytest.raises(h3.InputError, match="is for the Ref2VA model"):
        read(path)
    with pytest.raises(h3.InputError, match="FlashGen"):
        read(shutil.copy(path, tmp_path / "minimax_h3_t2va_flashgen_4step_v1.0_768p_bf16.safetensors"))


def test_pika_flex_is_refused_under_any_of_its_names(read, tmp_path):
    tensors = loras.spell({FC1: (torch.ones(4, 128), torch.ones(512, 4))})
    for name, metadata in (
        ("Pika-H3-Flex/fl2va/adapter", None),
        ("pika_h3_flex_fl2va_v1_bf16", None),
        ("renamed", {"modified_by": "Mellis, Inc."}),
    ):
        with pytest.raises(h3.InputError, match="is Pika H3 Flex"):
            read(packagings.save(tensors, tmp_path / f"{name}.safetensors", metadata))
    assert read(packagings.save(tensors, tmp_path / "pikachu.safetensors", {"modified_by": "someone"})).pairs


def test_diffsynths_order_is_known_set_or_warned_of(source, pairs, adapted, read, tmp_path):
    stacked = loras.spell(loras.fused(loras.baked(pairs)), **loras.PEFT)
    path = packagings.save(stacked, tmp_path / "ink/Epoch-4.safetensors")
    (warning,) = open_model(source).plan(h3.Request(prompt="x", loras=path)).warnings
    assert "read as interleaved" in warning
    assert "--lora-qkv-order Epoch-4.safetensors=stacked" in warning
    flags = ModelFlags(lora_qkv_order=["epoch-4=interleaved", "ink/epoch-4=Stacked", "pencil/epoch-4=interleaved"])
    told = short(open_model(source, **flags.overrides()), loras=path)
    assert_same(told, adapted)
    assert told.record.warnings == adapted.record.warnings

    narrow = loras.spell({"blocks.0.adaln_proj.linear": (torch.ones(2, 8), torch.ones(18 * 128, 2))}, **loras.PEFT)
    for name, tensors, groups in (
        ("model_for_comfy_dit", stacked, 1),
        ("MiniMax-H3-TrainingAdapter/model", stacked, packagings.HEADS),
        ("trained on a pruned DiT", stacked | narrow, 1),
    ):
        lora = read(packagings.save(tensors, tmp_path / f"{name}.safetensors"))
        assert (lora.assumed_order, lora.pairs["transformer_blocks.0.attn.to_k"].runs.groups) == (None, groups)


@given(st.text(min_size=1).map(lambda name: f"{name}.safetensors"), st.floats(-100, 100))
def test_any_name_keeps_its_scale(name, scale):
    assert split_scale(f"{name}:{scale!r}") == (name, scale)
    assert split_scale(name) == (name, 1)


def test_names_as_people_type_them(tmp_path):
    assert split_scale(r"C:\loras\a.safetensors: 0,8") == (r"C:\loras\a.safetensors", 0.8)
    with pytest.raises(h3.InputError, match="between -100 and 100"):
        split_scale("a.safetensors:nan")
    (path := tmp_path / "style v1.2.safetensors").touch()
    assert find_lora("style v1.2", [tmp_path]) == find_lora(str(path), []) == path
    for name in ("", "x" * 5000, "a\0b", "style v1.2:strong"):
        with pytest.raises(h3.InputError, match="There is no LoRA file"):
            find_lora(name, [tmp_path])
