"""Make packets that hold all the rows of some heads ready for attention. Q, K and V stay where they are."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.attention.blocks import Rounded
from h3.kernels.attention.quantise import key_offsets
from h3.kernels.rounding.row_packets import PacketParts


def open_packets(
    parts: PacketParts, channels: Tensor, rows: int, dtype: torch.dtype, *, cells: tuple[int, int], swizzled: bool
) -> Rounded:
    """`parts` are of (heads, blocks) packets, and `channels` those heads'. `cells` are Q's and K's, or zeros."""
    heads, blocks, _, dim = parts.q.shape
    means = [channels.new_empty(heads, blocks * count, dim, dtype=dtype) for count in cells]
    if all(cells):
        _pool_packets[blocks, heads, 2](
            parts.q, parts.q_scales, parts.k, parts.k_scales, channels, *means, *parts.q.stride()[:2], rows,
            DIM=dim, QUERY_CELLS=cells[0], KEY_CELLS=cells[1], SWIZZLED=swizzled, num_warps=1,
        )  # fmt: skip
    corrected = torch.empty_like(channels)
    _add_errors[heads, dim // 16](channels, parts.v_errors, corrected, *parts.v_errors.stride()[:2], rows, DIM=dim)
    return Rounded(
        parts.q, parts.q_scales, parts.k, parts.v, parts.k_scales, corrected, means[0], means[1], rows, dtype
    )


@triton.jit(do_not_specialize=["rows"])
def _pool_packets(
    q: tl.tensor, q_scales: tl.tensor, k: tl.tensor, k_scales: tl.tensor, channels: tl.tensor, q_means: tl.tensor,
    k_means: tl.tensor, head_step: tl.int64, block_step: tl.int64, rows: tl.tensor,
    DIM: tl.constexpr, QUERY_CELLS: tl.constexpr, KEY_CELLS: tl.constexpr, SWIZZLED: tl.constexpr,
) -> None:  # fmt: skip
    """`router.pool` of one block of Q or of K, from its 8 bits."""
    at = tl.program_id(1) * head_step + tl.program_id(0) * block_step
    if tl.program_id(2) == 0:
        _pool_block(q + at, q_scales + at // 4, None, q_means, rows, DIM, QUERY_CELLS, SWIZZLED)
    else:
        centre = channels + tl.program_id(1) * 3 * DIM
        _pool_block(k + at, k_scales + at // 4, centre, k_means, rows, DIM, KEY_CELLS, SWIZZLED)


@triton.jit
def _pool_block(
    x: tl.tensor, scales: tl.tensor, centre: tl.tensor, means: tl.tensor, rows: tl.tensor,
    DIM: tl.constexpr, CELLS: tl.constexpr, SWIZZLED: tl.constexpr,
) -> None:  # fmt: skip
    """`x` is Q, or K if it has a `centre` that was subtracted. Rows past the end hold zeros."""
    SIZE: tl.constexpr = 64 // CELLS
    block, cell, channel = tl.program_id(0), tl.arange(0, CELLS), tl.arange(0, DIM)[None, :]
    total = tl.zeros((CELLS, DIM), tl.float32)
    for i in tl.range(SIZE, loop_unroll_factor=8):
        row = cell * SIZE + i
        if centre is None:
            small, scale = tl.load(x + row[:, None] * DIM + channel), tl.load(scales + row)
        else:
            small, scale = tl.load(x + key_offsets(row, DIM, SWIZZLED)), tl.load(scales + row // 4 % 4)
        # `to_int8` backwards. The card's own conversion is slower than its memory.
        total += ((small.to(tl.int32) + 0x4B400000).to(tl.float32, bitcast=True) - 12582912.0) * scale[:, None]
    real = tl.minimum(rows - block * 64 - cell * SIZE, SIZE)[:, None]
    total *= 1.0 / tl.maximum(real, 1)
    if centre is not None:
        total += tl.load(centre + channel, real > 0, 0.0)
    first = (tl.program_id(1).to(tl.int64) * tl.num_programs(0) + block) * CELLS
    tl.store(means + (first + cell[:, None]) * DIM + channel, total)


@triton.jit(do_not_specialize=["rows"])
def _add_errors(
    channels: tl.tensor, errors: tl.tensor, out: tl.tensor, head_step: tl.int64, block_step: tl.int64, rows: tl.tensor,
    DIM: tl.constexpr,
) -> None:  # fmt: skip
    """Adds the mean of V's rounding errors to the mean that is added back to the output.

    V was rounded to bf16 first, so its FP8 errors are biased. Attention averages random errors away, but not a bias.
    """
    head, channel, blocks = tl.program_id(0), tl.program_id(1) * 16 + tl.arange(0, 16), tl.cdiv(rows, 64)
    total = tl.zeros((256, 16), tl.float32)
    for start in range(0, blocks, 256):
        block = start + tl.arange(0, 256)[:, None]
        total += tl.load(errors + head * head_step + block * block_step + channel[None, :], block < blocks, 0.0)
    column = head * 3 * DIM + channel
    scale = tl.load(channels + column + 2 * DIM)
    tl.store(out + column, tl.load(channels + column))
    tl.store(out + column + DIM, tl.load(channels + column + DIM) + tl.sum(total, 0) / rows * scale)
    tl.store(out + column + 2 * DIM, scale)
