"""The launcher of hopper_product.cu, which is compiled on first use."""

import ctypes
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from h3.kernels.attention import nvrtc
from h3.kernels.block import ScaledRows
from h3.kernels.block.operands import Hidden
from h3.kernels.product import tiled_product
from h3.kernels.product.lora_term import LoraTerm

SHARED_BYTES = 227 << 10
_TILE = 256  # rows and outputs of a cluster of two CTAs
_BAND = 8


class _Job(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("x_scales", "weight_scales", "gates", "slots")),
        *((name, ctypes.c_int) for name in ("rows", "outputs", "steps", "gated")),
        ("first_ranks", ctypes.c_int * 3),
        ("lora_steps", ctypes.c_int),
    )


def compile_product(takes: torch.dtype) -> tuple[bytes, str]:
    defines = {"INT8": int(takes == torch.int8), "BAND": _BAND, "SHARED_BYTES": SHARED_BYTES}
    return nvrtc.compile_cubin(Path(__file__).with_suffix(".cu"), "sm_90a", defines)


@cache
def _kernel(takes: torch.dtype, device: torch.device) -> nvrtc.Kernel:
    return nvrtc.Kernel(compile_product(takes)[0], "multiply", device, threads=384, shared_bytes=SHARED_BYTES)


def multiply(
    x: ScaledRows,
    weight: ScaledRows,
    dtype: torch.dtype,
    lora: LoraTerm | None = None,
    gated: bool = False,
    into: Hidden | None = None,
) -> Tensor:
    """A `Product.multiply` that is fused and adds. Widths are multiples of 16, and `into` is bfloat16."""
    assert dtype == torch.bfloat16 or not into
    (rows, width), outputs = x.values.shape, len(weight.values)
    if dtype != torch.bfloat16 or (outputs < tiled_product.NARROW and not into):
        return tiled_product.multiply(x, weight, dtype, lora, gated)
    assert all(part.is_contiguous() for part in (*x, *weight, *(into or ())))
    out = into.x if into else x.values.new_empty(rows, outputs // 2 if gated else outputs, dtype=dtype)
    if not rows:
        return out
    job = _Job(x.scales.data_ptr(), weight.scales.data_ptr(), None, None, rows, outputs, -(-width // 128), gated)
    if into:
        job.gates, job.slots = into.gate.data_ptr(), into.slots.data_ptr()
    own = added = [nvrtc.tensor_map(matrix.values.view(dtype), (128, 64)) for matrix in (x, weight)]
    if lora:
        added = [nvrtc.tensor_map(factor, (128, 64)) for factor in (lora.low, lora.up)]
        *job.first_ranks[:], ranks = lora.ranks(_TILE)
        job.lora_steps = -(-ranks // 64)
    tiles = -(-rows // _TILE) * -(-outputs // _TILE)
    clusters = min(tiles, torch.cuda.get_device_properties(out.device).multi_processor_count // 2)
    _kernel(x.values.dtype, out.device).launch((2 * clusters, 1), [*own, *added, nvrtc.tensor_map(out, (16, 64)), job])
    return out
