"""The launcher of hopper.cu, which is compiled on first use."""

import ctypes
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from h3.kernels.attention import nvrtc
from h3.kernels.attention.blocks import KEY_BLOCK, Kept, Rounded, count_blocks
from h3.kernels.attention.quantise import Quantised, quantise

HEAD_DIM = 128


@dataclass(frozen=True)
class Variant:
    """The compile-time constants of hopper.cu."""

    bits: int
    consumers: int  # warpgroups of 64 query rows
    tile_blocks: int  # key blocks in a tile
    slots: int  # tiles of K or V that the two rings in shared memory hold, at least 4
    # With two consumers, they take turns at the softmax. `split` is how many of a thread's softmax weights are computed
    # while the previous tile's product with V is still running; the turn ends after those.
    split: int
    turn_at_products: int = 0  # 1 if they take turns at starting the two products instead
    cluster: int = 1  # thread blocks that share each copy of K and V; above 1 only for dense attention

    @property
    def shared_bytes(self) -> int:
        ring = self.slots * self.tile_blocks * KEY_BLOCK * (HEAD_DIM + 8 if self.bits == 8 else 2 * HEAD_DIM)
        bank = self.consumers * 64 * HEAD_DIM * 4 if self.bits == 8 else 0
        return ring + bank + 512  # and barriers and scales

    def compile(self) -> tuple[bytes, str]:
        defines = {name.upper(): value for name, value in asdict(self).items()} | {"SHARED_BYTES": self.shared_bytes}
        return nvrtc.compile_cubin(Path(__file__).with_suffix(".cu"), "sm_90a", defines)


# By bits and rows in a sparse query block (None for dense). Tuned on an H200.
VARIANTS = {
    (16, None): Variant(16, consumers=2, tile_blocks=2, slots=6, split=48, cluster=2),
    (16, 128): Variant(16, consumers=2, tile_blocks=2, slots=7, split=48),
    (16, 64): Variant(16, consumers=1, tile_blocks=1, slots=7, split=32),
    (8, None): Variant(8, consumers=2, tile_blocks=2, slots=8, split=64, turn_at_products=1, cluster=2),
    (8, 128): Variant(8, consumers=2, tile_blocks=2, slots=8, split=64),
    (8, 64): Variant(8, consumers=1, tile_blocks=2, slots=4, split=64),
}


class _Steps(ctypes.Structure):
    _fields_ = (("head", ctypes.c_int64), ("block", ctypes.c_int))


class _Job(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("q", "out", "counts", "indices", "k_scales", "channels", "q_scales")),
        *((name, _Steps) for name in ("blocks", "scales")),
        *((name, ctypes.c_int) for name in ("rows", "heads", "width")),
    )


@cache
def _kernel(variant: Variant, device: torch.device) -> nvrtc.Kernel:
    threads = 128 * (1 + variant.consumers)
    return nvrtc.Kernel(variant.compile()[0], "attend", device, threads=threads, shared_bytes=variant.shared_bytes)


def attend(q: Tensor, k: Tensor, v: Tensor, kept: Kept | None = None, *, bits: int = 16) -> Tensor:
    """An `AttendKernel` for bf16 with a head size of 128."""
    job, out = _Job(q=q.data_ptr()), torch.empty_like(q)
    if bits == 8:
        small = quantise(k, v, swizzled=True)
        return _launch(job, _eight_bit_sources(job, small), out, kept, bits)
    return _launch(job, [nvrtc.tensor_map(x.flatten(1), (KEY_BLOCK, 64)) for x in (k, v)], out, kept, bits)


def attend_rounded(small: Rounded, kept: Kept | None = None) -> Tensor:
    """`attend` in 8 bits, for operands that are rounded and swizzled already."""
    job = _Job(q=small.q.data_ptr(), q_scales=small.q_scales.data_ptr())
    out = small.q.new_empty(small.rows, len(small.q), HEAD_DIM, dtype=small.dtype)
    return _launch(job, _eight_bit_sources(job, small), out, kept, 8)


def _eight_bit_sources(job: _Job, small: Quantised | Rounded) -> list[object]:
    """Tell `job` of the scales and the strides, and return the pointers to K and V."""
    job.k_scales, job.channels = small.k_scales.data_ptr(), small.channels.data_ptr()
    job.blocks, job.scales = (_Steps(*(n * x.itemsize for n in x.stride()[:2])) for x in (small.k, small.k_scales))
    return [ctypes.c_void_p(x.data_ptr()) for x in (small.k, small.v)]


def _launch(job: _Job, sources: list[object], out: Tensor, kept: Kept | None, bits: int) -> Tensor:
    rows, heads, _ = out.shape
    variant = VARIANTS[bits, kept.query_block if kept else None]
    job.out, job.rows, job.heads = out.data_ptr(), rows, heads
    if kept:
        kept.wait()
        job.counts, job.indices, job.width = kept.counts.data_ptr(), kept.indices.data_ptr(), kept.indices.shape[2]
    clusters = count_blocks(rows, 64 * variant.consumers * variant.cluster)
    _kernel(variant, out.device).launch((clusters * variant.cluster, heads + 1 if kept else heads), [*sources, job])
    return out
