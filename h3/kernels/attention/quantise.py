"""K in INT8 and V in FP8, each less its mean over the rows.

Softmax ignores a shift of all keys, and V's mean is added back to the output, so the 8 bits go to what differs
between rows. K has a scale for every 16 keys and V one for every channel. The attention kernels round Q themselves.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.attention.blocks import KEY_BLOCK, count_blocks

_CHUNK = 256  # rows that one program sums; fixed, so that the order of a sum does not depend on the number of heads
# K's mean is taken from only this many rows of each chunk. Softmax is the same whatever is subtracted from all keys, so
# a rough mean costs no accuracy.
_SAMPLE = 32


class Quantised(NamedTuple):
    k: Tensor  # int8 (heads, key blocks, 64, dim), in the order of `key_at`
    v: Tensor  # float8 (heads, key blocks, dim, 64)
    k_scales: Tensor  # fp32 (heads, key blocks, 4): key i of a block has scale i // 4 % 4
    channels: Tensor  # fp32 (heads, 3, dim): K's mean, V's mean, V's scale


def measure_channels(k: Tensor, v: Tensor) -> Tensor:
    """The `channels` of Quantised."""
    rows, heads, dim = k.shape
    chunks = count_blocks(rows, _CHUNK)
    partial = k.new_empty(heads, chunks, 3, dim, dtype=torch.float32)
    channels = k.new_empty(heads, 3, dim, dtype=torch.float32)
    _measure[heads, chunks](k, v, partial, rows, DIM=dim, CHUNK=_CHUNK, SAMPLE=_SAMPLE)
    sampled = rows // _CHUNK * _SAMPLE + min(rows % _CHUNK, _SAMPLE)
    _combine[heads, dim // 32](partial, channels, rows, sampled, chunks, DIM=dim)
    return channels


def quantise(k: Tensor, v: Tensor, *, swizzled: bool = False, fp8: bool = True) -> Quantised:
    """`swizzled` orders the bytes of each block as hopper.cu wants them in shared memory.

    Without `fp8`, V is passed on as it is.
    """
    rows, heads, dim = k.shape
    blocks = count_blocks(rows)
    small = Quantised(
        k.new_empty(heads, blocks, KEY_BLOCK, dim, dtype=torch.int8),
        k.new_empty(heads, blocks, dim, KEY_BLOCK, dtype=torch.float8_e4m3fn) if fp8 else v,
        k.new_empty(heads, blocks, 4, dtype=torch.float32),
        measure_channels(k, v),
    )
    options = {"DIM": dim, "SWIZZLED": swizzled}
    _round_keys[heads, blocks, 4](k, small.k, small.k_scales, small.channels, rows, num_warps=1, **options)
    if not fp8:
        return small
    sums = k.new_empty(heads, blocks, dim, dtype=torch.float32)
    _round_values[heads, blocks](v, small.v, sums, small.channels, rows, **options)
    _recentre[heads, dim // 32](sums, small.channels, rows, DIM=dim)
    return small


def rescale(x: Tensor, scale: Tensor, offset: Tensor, dtype: torch.dtype) -> Tensor:
    """x * scale + offset as `dtype`, in one pass. Both are fp32 (heads, dim). FP8 saturates."""
    rows, heads, dim = x.shape
    out = torch.empty_like(x, dtype=dtype)
    _rescale[heads, count_blocks(rows)](x, scale.contiguous(), offset.contiguous(), out, rows, DIM=dim)
    return out


@triton.jit
def row_offsets(row: tl.tensor, head: tl.tensor, heads: tl.tensor, DIM: tl.constexpr) -> tl.tensor:
    """(len(row), DIM) offsets into (rows, heads, DIM), which may pass 2^31."""
    return (row.to(tl.int64)[:, None] * heads + head) * DIM + tl.arange(0, DIM)[None, :]


@triton.jit
def to_int8(x: tl.tensor) -> tl.tensor:
    """Rounds to nearest: adding 1.5 x 2^23 leaves the integer in the lowest bits."""
    return (x + 12582912.0).to(tl.int32, bitcast=True).to(tl.int8)


@triton.jit
def to_three_bits(x: tl.tensor) -> tl.tensor:
    """Float32 rounded to FP8's precision. By hand: Triton 3.6's assembler miscompiles a cast to FP8 and back."""
    return (x.to(tl.int32, bitcast=True) + 2**19 & -(2**20)).to(tl.float32, bitcast=True)


@triton.jit
def key_offsets(key: tl.tensor, DIM: tl.constexpr, SWIZZLED: tl.constexpr) -> tl.tensor:
    """(len(key), DIM) offsets into a block of 8-bit keys."""
    channel = tl.arange(0, DIM)[None, :]
    # Keys are reordered so that the scores which one thread of an attention kernel holds belong to four neighbours.
    place = (key // 16 * 16 + key // 2 % 2 * 8 + key // 4 % 4 * 2 + key % 2)[:, None]
    to = place * DIM + channel
    if SWIZZLED:
        # Each key's 16-byte pieces are permuted, so that reads fall in different banks of shared memory.
        to = place * DIM + (channel // 16 ^ place % 8) * 16 + channel % 16
        to = tl.max_contiguous(tl.multiple_of(to, (1, 16)), (1, 16))
    return to


@triton.jit
def key_at(place: tl.tensor) -> tl.tensor:
    """Which key `key_offsets` puts in each place."""
    return place // 16 * 16 + place // 2 % 4 * 4 + place // 8 % 2 * 2 + place % 2


@triton.jit
def value_offsets(DIM: tl.constexpr, SWIZZLED: tl.constexpr) -> tl.tensor:
    """(64, DIM) offsets into a block of 8-bit values."""
    key, channel = tl.arange(0, 64)[:, None], tl.arange(0, DIM)[None, :]
    to = channel * 64 + key
    if SWIZZLED:
        to = channel * 64 + (key // 16 ^ channel // 2 % 4) * 16 + key % 16
        to = tl.max_contiguous(tl.multiple_of(to, (16, 1)), (16, 1))
    return to


@triton.jit(do_not_specialize=["rows"])
def _measure(
    k: tl.tensor,
    v: tl.tensor,
    partial: tl.tensor,
    rows: tl.tensor,
    DIM: tl.constexpr,
    CHUNK: tl.constexpr,
    SAMPLE: tl.constexpr,
) -> None:
    head, chunk = tl.program_id(0), tl.program_id(1)
    zeros = tl.zeros((8, DIM), tl.float32)
    k_sum, v_sum, v_top = zeros, zeros, zeros
    for start in tl.range(0, CHUNK, 8, loop_unroll_factor=4):
        row = chunk * CHUNK + start + tl.arange(0, 8)
        at = row_offsets(row, head, tl.num_programs(0), DIM)
        k_sum += tl.load(k + at, (row[:, None] < rows) & (start < SAMPLE), 0.0).to(tl.float32)
        values = tl.load(v + at, row[:, None] < rows, 0.0).to(tl.float32)
        v_sum += values
        v_top = tl.maximum(v_top, tl.abs(values))
    partial += (head * tl.num_programs(1) + chunk) * 3 * DIM + tl.arange(0, DIM)
    tl.store(partial, tl.sum(k_sum, 0))
    tl.store(partial + DIM, tl.sum(v_sum, 0))
    tl.store(partial + 2 * DIM, tl.max(v_top, 0))


@triton.jit(do_not_specialize=["rows", "sampled", "chunks"])
def _combine(
    partial: tl.tensor, channels: tl.tensor, rows: tl.tensor, sampled: tl.tensor, chunks: tl.tensor, DIM: tl.constexpr
) -> None:
    head, channel = tl.program_id(0), tl.program_id(1) * 32 + tl.arange(0, 32)
    zeros = tl.zeros((64, 32), tl.float32)
    k_sums, v_sums, v_tops = zeros, zeros, zeros
    for start in range(0, chunks, 64):
        chunk = start + tl.arange(0, 64)[:, None]
        at = partial + (head * chunks + chunk) * 3 * DIM + channel[None, :]
        k_sums += tl.load(at, chunk < chunks, 0.0)
        v_sums += tl.load(at + DIM, chunk < chunks, 0.0)
        v_tops = tl.maximum(v_tops, tl.load(at + 2 * DIM, chunk < chunks, 0.0))
    k_sum, v_sum, v_top = tl.sum(k_sums, 0), tl.sum(v_sums, 0), tl.max(v_tops, 0)
    channels += head * 3 * DIM + channel
    tl.store(channels, k_sum / sampled)
    tl.store(channels + DIM, v_sum / rows)
    tl.store(channels + 2 * DIM, tl.maximum(v_top + tl.abs(v_sum / rows), 1e-12) / 448)


@triton.jit(do_not_specialize=["rows"])
def _round_keys(
    k: tl.tensor,
    out: tl.tensor,
    scales: tl.tensor,
    channels: tl.tensor,
    rows: tl.tensor,
    DIM: tl.constexpr,
    SWIZZLED: tl.constexpr,
) -> None:
    """The 16 keys of a block that share a scale."""
    head, group, channel = tl.program_id(0), tl.program_id(2), tl.arange(0, DIM)[None, :]
    block = head.to(tl.int64) * tl.num_programs(1) + tl.program_id(1)
    key = tl.arange(0, 16) // 4 * 16 + group * 4 + tl.arange(0, 16) % 4
    row = tl.program_id(1) * 64 + key
    at, real = row_offsets(row, head, tl.num_programs(0), DIM), row[:, None] < rows
    mean = tl.load(channels + head * 3 * DIM + tl.broadcast_to(channel, (16, DIM)))
    keys = tl.where(real, tl.load(k + at, real).to(tl.float32) - mean, 0.0)
    scale = tl.maximum(tl.max(tl.abs(keys)), 1e-12) / 127
    tl.store(scales + block * 4 + group, scale + tl.sum(keys * 0.0))  # NaN if a key is: int8 would hide it

    tl.store(out + block * 64 * DIM + key_offsets(key, DIM, SWIZZLED), to_int8(keys * (1 / scale)))


@triton.jit(do_not_specialize=["rows"])
def _round_values(
    v: tl.tensor,
    out: tl.tensor,
    sums: tl.tensor,
    channels: tl.tensor,
    rows: tl.tensor,
    DIM: tl.constexpr,
    SWIZZLED: tl.constexpr,
) -> None:
    head, channel = tl.program_id(0), tl.arange(0, DIM)[None, :]
    block = head.to(tl.int64) * tl.num_programs(1) + tl.program_id(1)
    row = tl.program_id(1) * 64 + tl.arange(0, 64)
    at, real = row_offsets(row, head, tl.num_programs(0), DIM), row[:, None] < rows
    channels += head * 3 * DIM + channel
    values = tl.where(real, tl.load(v + at, real).to(tl.float32) - tl.load(channels + DIM), 0.0)
    rounded = to_three_bits(values * (1 / tl.load(channels + 2 * DIM)))
    tl.store(sums + block * DIM + tl.arange(0, DIM), tl.sum(rounded, 0))
    tl.store(out + block * 64 * DIM + value_offsets(DIM, SWIZZLED), rounded.to(tl.float8e4nv))


@triton.jit(do_not_specialize=["rows"])
def _recentre(sums: tl.tensor, channels: tl.tensor, rows: tl.tensor, DIM: tl.constexpr) -> None:
    """Subtracts the mean of V's rounding errors from the mean that is added back to the output.

    V is already rounded to bf16, so its FP8 errors are biased. Attention averages random errors away, but not a bias.
    """
    head, channel, blocks = tl.program_id(0), tl.program_id(1) * 32 + tl.arange(0, 32), tl.cdiv(rows, 64)
    total = tl.zeros((128, 32), tl.float32)
    for start in range(0, blocks, 128):
        block = start + tl.arange(0, 128)[:, None]
        total += tl.load(sums + (head.to(tl.int64) * blocks + block) * DIM + channel[None, :], block < blocks, 0.0)
    mean = channels + (head * 3 + 1) * DIM + channel
    tl.store(mean, tl.load(mean) - tl.sum(total, 0) / rows * tl.load(mean + DIM))


@triton.jit(do_not_specialize=["rows"])
def _rescale(
    x: tl.tensor, scale: tl.tensor, offset: tl.tensor, out: tl.tensor, rows: tl.tensor, DIM: tl.constexpr
) -> None:
    head, row = tl.program_id(0), tl.program_id(1) * 64 + tl.arange(0, 64)
    at, channel = row_offsets(row, head, tl.num_programs(0), DIM), head * DIM + tl.arange(0, DIM)[None, :]
    values = tl.load(x + at, row[:, None] < rows).to(tl.float32) * tl.load(scale + channel) + tl.load(offset + channel)
    tl.store(out + at, values.to(out.dtype.element_ty), row[:, None] < rows)
