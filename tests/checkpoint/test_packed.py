"""Quantised weights unpack to what their formats define, on the CPU and on a GPU."""

import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import h3
from h3.bench.gpu_timing import relative_error
from h3.checkpoint import packed
from h3.checkpoint.encodings import GGUF_TYPES
from h3.checkpoint.headers import read_header
from h3.checkpoint.shards import Shards
from h3.checkpoint.tensor_catalogue import Fused
from h3.checkpoint.tensors import Wanted, upload
from tests.support import packagings as write


def matrix(rows=300, columns=256):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(rows, columns, generator=generator) * torch.rand(rows, 1, generator=generator).add(0.1) / 16


def read(path, shape, device="cpu", dtype=torch.float32):
    return upload(
        Shards([path], Wanted({"x.weight": tuple(shape)})).read("x.weight"), torch.device(device), dtype
    ).cpu()


def layer(tensors, path, metadata=None):
    return write.save({f"x.{suffix}": tensor for suffix, tensor in tensors.items()}, path / "x.safetensors", metadata)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(packed, "_PIECE", 1 << 13)


@pytest.mark.parametrize("columns", [256, 48, 576])
@pytest.mark.parametrize("quantiser", [write.int8, write.fp8, write.nvfp4_awq, write.w6a8])
def test_comfyui_formats(tmp_path, device, quantiser, columns):
    weight = matrix(columns=columns)
    stored, restored = quantiser(weight)
    path = layer(stored, tmp_path)
    assert relative_error(restored, weight) < 0.12
    torch.testing.assert_close(read(path, weight.shape, device), restored, rtol=1e-5, atol=1e-6)
    rounding = relative_error(restored.bfloat16(), restored)
    assert relative_error(read(path, weight.shape, device, torch.bfloat16), restored) < 1.05 * rounding


@pytest.mark.parametrize("kind", [*GGUF_TYPES, "BF16", "F16"])
def test_gguf_types_agree_with_the_gguf_package(tmp_path, device, kind):
    restored = write.write_gguf({"x.weight": matrix(40, 512)}, tmp_path / "x.gguf", {"x": kind})["x.weight"]
    assert restored.std() > 1e-3
    torch.testing.assert_close(read(tmp_path / "x.gguf", (40, 512), device), restored, rtol=1e-6, atol=1e-7)


def test_row_scales_move_with_interleaved_rows(tmp_path):
    q, k, v = matrix(3 * 64).chunk(3)
    stored, _ = write.int8(write.fuse(q, 10 * k, 100 * v, interleaved=True))
    path = write.save({f"blocks.0.attn.qkv_proj.{name}": x for name, x in stored.items()}, tmp_path / "x.safetensors")
    wanted = {f"transformer_blocks.0.attn.to_{x}.weight": (64, 256) for x in "qkv"}
    shards = Shards([path], Wanted(wanted), Fused("interleaved", write.HEADS))
    (joined,) = packed.join([shards.read(name) for name in wanted])
    for found, weight in zip(joined.unpack(torch.float32).chunk(3), (q, 10 * k, 100 * v), strict=True):
        assert relative_error(found, weight) < 0.01


def test_older_spellings(tmp_path):
    stored, restored = write.fp8(matrix())
    old = {"x.weight": stored["weight"], "x.scale_weight": stored["weight_scale"][None], "scaled_fp8": torch.zeros(2)}
    assert torch.equal(read(write.save(old, tmp_path / "old.safetensors"), restored.shape), restored)

    stored, restored = write.int8(matrix())
    del stored["comfy_quant"]
    listed = {"layers": {"x": {"format": "int8_tensorwise", "params": {"convrot": True}}}}
    path = layer(stored, tmp_path, {"_quantization_metadata": json.dumps(listed)})
    torch.testing.assert_close(read(path, restored.shape), restored)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"comfy_quant": None}, "no comfy_quant"),
        ({"comfy_quant": write.marker(format="w6a8_int8")}, "not laid out as ComfyUI's W6A8"),
        ({"comfy_quant": write.marker(format="asym_w4a8_int8")}, "quantised as asym_w4a8_int8"),
        ({"comfy_quant": write.marker(format="convrot_w4a4")}, "quantised as convrot_w4a4"),
        ({"comfy_quant": write.marker(format="nvfp4")}, "not laid out as ComfyUI's NVFP4"),
        ({"comfy_quant": write.marker(format="int8_tensorwise", convrot=True, convrot_groupsize=128)}, "group of 128"),
        ({"comfy_quant": torch.ones(3, dtype=torch.uint8)}, "not JSON"),
        ({"weight_scale": torch.ones(300, 2)}, "neither one scale"),
        ({"weight_scale": None}, "stored as I8"),
        ({"weight.quant_state.bitsandbytes__nf4": torch.ones(1)}, "bitsandbytes NF4"),
        ({"weight_s_rel": torch.ones(1)}, "W4A8"),
        ({"to_gate_compress.weight": torch.ones(1)}, "FastH3"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, change, message):
    stored = {name: x for name, x in (write.int8(matrix())[0] | change).items() if x is not None}
    with pytest.raises(h3.CheckpointError, match=message):
        read(layer(stored, tmp_path), (300, 256))


@given(st.data())
def test_a_damaged_header_is_read_or_refused_in_one_line(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("damaged")
    if data.draw(st.booleans()):
        path = layer({"weight": torch.ones(2, 32)}, folder)
    else:
        write.write_gguf({"x.weight": torch.ones(2, 32)}, path := folder / "x.gguf", {"x": "Q8_0"})
    whole = path.read_bytes()
    path.write_bytes(whole[: data.draw(st.integers(0, len(whole) - 33))])
    with pytest.raises(h3.CheckpointError, match=r"^[^\n]*partly downloaded[^\n]*$"):
        read_header(path)
