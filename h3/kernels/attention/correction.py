"""Sol-Attn's pooled correction: a dropped block counts as so many copies of its mean key and mean value."""

import triton
import triton.language as tl
from torch import Tensor

from h3.kernels.attention.blocks import Attended, Kept, count_blocks, log2_scale
from h3.kernels.attention.portable import advance_softmax
from h3.kernels.attention.quantise import row_offsets
from h3.kernels.attention.router import pool


def correct(q: Tensor, k: Tensor, v: Tensor, kept: Kept, attended: Attended) -> Tensor:
    """Carries the softmax of `attended` on over the dropped blocks, in place."""
    rows, heads, dim = q.shape
    out, log_sums, key_mean = attended
    _correct[count_blocks(rows), heads](
        q, pool(k, 1), pool(v, 1), kept.mask, out, log_sums, None if key_mean is None else key_mean.contiguous(),
        rows, log2_scale(dim), DIM=dim, QUERY_BLOCK=kept.query_block, num_stages=2,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["rows"])
def _correct(
    q: tl.tensor,
    k_means: tl.tensor,
    v_means: tl.tensor,
    kept: tl.tensor,
    out: tl.tensor,
    log_sums: tl.tensor,
    key_mean: tl.tensor,
    rows: tl.tensor,
    scale: tl.tensor,
    DIM: tl.constexpr,
    QUERY_BLOCK: tl.constexpr,
) -> None:
    head, blocks, row = tl.program_id(1), tl.num_programs(0), tl.program_id(0) * 64 + tl.arange(0, 64)
    at, real = row_offsets(row, head, tl.num_programs(1), DIM), row[:, None] < rows
    kept += (head * tl.cdiv(rows, QUERY_BLOCK) + tl.program_id(0) * 64 // QUERY_BLOCK).to(tl.int64) * blocks
    queries, result = tl.load(q + at, real, 0.0), tl.load(out + at, real, 0.0).to(tl.float32)
    top, total = tl.load(log_sums + head * rows + row, row < rows, 0.0), tl.full((64,), 1.0, tl.float32)
    if key_mean is not None:
        top += tl.sum(queries.to(tl.float32) * tl.load(key_mean + head * DIM + tl.arange(0, DIM))[None, :], 1) * scale
    log_last = tl.log2(((rows - 1) % 64 + 1).to(tl.float32))
    for start in range(0, blocks, 64):
        block = start + tl.arange(0, 64)
        means_at = row_offsets(head * blocks + block, 0, 1, DIM)
        keys = tl.load(k_means + means_at, block[:, None] < blocks, 0.0)
        values = tl.load(v_means + means_at, block[:, None] < blocks, 0.0)
        log_copies = tl.where(block == blocks - 1, log_last, 6.0)
        bias = tl.where(tl.load(kept + block, block < blocks, True), float("-inf"), log_copies)
        logits = tl.dot(queries, tl.trans(keys)) * scale + bias[None, :]
        weights, decay, top, total = advance_softmax(logits, tl.full((64,), 1.0, tl.float32), top, total)
        result = tl.dot(weights.to(values.dtype), values, result * decay)
    tl.store(out + at, result / total[:, None], real)
