"""The launcher of tile_softmax.cu, which is compiled on first use."""

import ctypes
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from h3.kernels.attention import nvrtc

# A tile of the released size has 1,797 rows, which steps of 96 keys pad by only 27.
_CONSUMERS, _KEYS, _SLOTS = 3, 96, 8
_SHARED_BYTES = _SLOTS * (2 * _KEYS * 128 + 16)


class _Job(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("qkv", "out")),
        *((name, ctypes.c_int) for name in ("tiles", "rows", "heads")),
    )


def compile_attention() -> tuple[bytes, str]:
    defines = {"CONSUMERS": _CONSUMERS, "KEYS": _KEYS, "SLOTS": _SLOTS, "SHARED_BYTES": _SHARED_BYTES}
    return nvrtc.compile_cubin(Path(__file__).with_name("tile_softmax.cu"), "sm_90a", defines)


@cache
def _kernel(device: torch.device) -> nvrtc.Kernel:
    threads = 128 * (1 + _CONSUMERS)
    return nvrtc.Kernel(compile_attention()[0], "attend", device, threads=threads, shared_bytes=_SHARED_BYTES)


def attend_in_tiles(qkv: Tensor, rows: int) -> Tensor:
    """Contiguous float16 (tiles * rows, Q K V) to (tiles * rows, V). Q's and K's heads have an RMS of at most 1."""
    out = qkv.new_empty(len(qkv), qkv.shape[1] // 3)
    job = _Job(qkv.data_ptr(), out.data_ptr(), len(qkv) // rows, rows, out.shape[1] // 64)
    processors = torch.cuda.get_device_properties(qkv.device).multi_processor_count
    _kernel(qkv.device).launch((processors, 1), [nvrtc.tensor_map(qkv, (_KEYS, 64)), job])
    return out
