"""The launcher of products.cu, which is compiled on first use. It takes inner and outer widths in steps of 256."""

import ctypes
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from h3.kernels.attention import nvrtc
from h3.kernels.block import Rope, Rows, ScaledRows

ROTATE, SWIGLU, ADD = range(3)
_BAND = 8  # rows of clusters that go across the weights together
_SHARED_BYTES = (4 * 48 + 32) * 1024 + 64  # the ring, the results on their way out, and the barriers


class _Job(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("bias", "row_scales", "column_scales", "stream", "gate", "cos", "sin")),
        *((name, ctypes.c_int) for name in ("rows", "columns", "inner", "band", "period")),
        ("eps", ctypes.c_float),
    )


def compile_product(bits: int, finish: int) -> tuple[bytes, str]:
    defines = {"BITS": bits, "FINISH": finish, "SHARED_BYTES": _SHARED_BYTES}
    return nvrtc.compile_cubin(Path(__file__).with_name("products.cu"), "sm_90a", defines)


@cache
def _kernel(bits: int, finish: int, device: torch.device) -> nvrtc.Kernel:
    return nvrtc.Kernel(compile_product(bits, finish)[0], "product", device, threads=384, shared_bytes=_SHARED_BYTES)


def qkv_product(x: Rows, weight: Rows, bias: Tensor, rope: Rope, eps: float) -> Tensor:
    """float16 (rows, Q K V), with Q and K RMS-normalised and rotated. Heads have 64 channels, of which 48 turn."""
    job = _Job(cos=rope.cos.data_ptr(), sin=rope.sin.data_ptr(), period=len(rope.cos), eps=eps)
    return _launch(ROTATE, x, weight, bias, _halves(x, len(bias)), job)


def swiglu_product(x: Rows, weight: Rows, bias: Tensor) -> Tensor:
    """float16: the first half of the layer's output times SiLU of the second."""
    return _launch(SWIGLU, x, weight, bias, _halves(x, len(bias) // 2), _Job())


def add_gated_product(stream: Tensor, x: Rows, weight: Rows, bias: Tensor, gate: Tensor) -> None:
    """Add the layer's output, times `gate`, to the float32 `stream`."""
    _launch(ADD, x, weight, bias, stream, _Job(gate=gate.data_ptr(), stream=stream.data_ptr()))


def _halves(x: Rows, width: int) -> Tensor:
    values = x.values if isinstance(x, ScaledRows) else x
    return values.new_empty(len(values), width, dtype=torch.float16)


def _launch(finish: int, x: Rows, weight: Rows, bias: Tensor, out: Tensor, job: _Job) -> Tensor:
    if isinstance(x, ScaledRows) and isinstance(weight, ScaledRows):
        job.row_scales, job.column_scales = x.scales.data_ptr(), weight.scales.data_ptr()
        x, weight = x.values, weight.values
    assert isinstance(x, Tensor) and isinstance(weight, Tensor) and x.dtype == weight.dtype
    job.bias, (job.rows, job.inner), job.columns = bias.data_ptr(), x.shape, len(weight)
    job.band = _BAND
    boxes = ((x, 128), (weight, 128), (out, 16))
    maps = [nvrtc.tensor_map(matrix, (rows, 128 // matrix.element_size())) for matrix, rows in boxes]
    processors = torch.cuda.get_device_properties(x.device).multi_processor_count
    _kernel(8 * x.element_size(), finish, x.device).launch((processors // 2 * 2, 1), [*maps, job])
    return out
