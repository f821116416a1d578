"""QK norm and RoPE, from the fused projection straight to wherever attention wants its inputs."""

import math

import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.block.operands import Rope


@triton.jit
def _norm_rope(
    qkv: tl.tensor,
    gains: tl.tensor,
    cos_table: tl.tensor,
    sin_table: tl.tensor,
    out: tl.tensor,
    places: tl.tensor,
    in_row: tl.int64,
    in_part: tl.int64,
    in_head: tl.int64,
    out_row: tl.int64,
    out_part: tl.int64,
    out_head: tl.int64,
    heads: tl.int32,
    period: tl.int32,
    eps: tl.float32,
    DIM: tl.constexpr,
    PAIRS: tl.constexpr,
    RUN: tl.constexpr,
    COPY_V: tl.constexpr,
    BLOCK_HEADS: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
) -> None:
    pieces = tl.cdiv(heads, BLOCK_HEADS)
    row = tl.program_id(0) // pieces
    head = (tl.program_id(0) % pieces * BLOCK_HEADS + tl.arange(0, BLOCK_HEADS))[:, None]
    own = tl.arange(0, BLOCK_DIM)
    partner = tl.where(own < PAIRS, own + PAIRS, tl.where(own < 2 * PAIRS, own - PAIRS, own))
    partner = tl.max_contiguous(tl.multiple_of(partner, RUN), RUN)[None, :]  # so that partners load RUN at a time
    own = own[None, :]
    mask = (head < heads) & (own < DIM)  # also used for cos and sin, so that they load in the same layout as x
    source = qkv + row.to(tl.int64) * in_row + head * in_head
    if places is None:
        target = out + row.to(tl.int64) * out_row + head * out_head
    else:
        target = out + tl.load(places + row * heads + head, mask=head < heads, other=0).to(tl.int64) * out_row
    cos = tl.load(cos_table + row % period * DIM + own, mask=mask, other=0.0)
    sin = tl.load(sin_table + row % period * DIM + own, mask=mask, other=0.0)

    for part in tl.static_range(2):
        x = tl.load(source + part * in_part + own, mask=mask, other=0.0).to(tl.float32)
        other = tl.load(source + part * in_part + partner, mask=mask, other=0.0).to(tl.float32)
        inverse = tl.rsqrt(tl.sum(x * x, axis=1) / DIM + eps)[:, None]
        if gains is not None:
            x *= tl.load(gains + part * DIM + own, mask=mask, other=0.0).to(tl.float32)
            other *= tl.load(gains + part * DIM + partner, mask=mask, other=0.0).to(tl.float32)
        # An explicit fma. Otherwise the compiler fuses one product for some heads and the other for the rest, and a
        # head's last bits depend on its position.
        turned = tl.fma(x, cos, other * sin) * inverse
        tl.store(target + part * out_part + own, turned.to(out.dtype.element_ty), mask=mask)
    if COPY_V:
        tl.store(target + 2 * out_part + own, tl.load(source + 2 * in_part + own, mask=mask), mask=mask)


def norm_rope(
    qkv: Tensor, gains: Tensor | None, rope: Rope, eps: float, out: Tensor, places: Tensor | None = None
) -> None:
    rows, _, heads, dim = qkv.shape
    block_dim = triton.next_power_of_2(dim)
    block_heads = max(1, 1024 // block_dim)
    _norm_rope[(rows * triton.cdiv(heads, block_heads),)](
        qkv,
        gains,
        rope.cos,
        rope.sin,
        out,
        places,
        *qkv.stride()[:3],
        *out.stride()[:2],
        out.stride(2) if places is None else 0,
        heads,
        len(rope.cos),
        eps,
        DIM=dim,
        PAIRS=rope.pairs,
        RUN=math.gcd(rope.pairs, 8),
        COPY_V=out.shape[1] == 3,
        BLOCK_HEADS=block_heads,
        BLOCK_DIM=block_dim,
    )
