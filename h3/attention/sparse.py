"""SubBlock sparse attention: each block of query rows attends only to its highest-scoring blocks of 64 keys.

This file decides which query blocks may be sparse, how many key blocks each keeps (its budget), and on which steps.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from h3.attention.base import Dense, Rounding
from h3.attention.own import Kernels, operands
from h3.config.attention_settings import SparseSettings
from h3.core.layout import Kind, Layout
from h3.kernels.attention.blocks import KEY_BLOCK, Kept, Rounded, count_blocks


def video_blocks(layout: Layout, size: int, references: bool = False) -> Tensor:
    """bool (blocks,): the blocks of `size` rows that hold nothing but video and, if asked for, reference pictures."""
    rows = layout.video_rows
    if references:
        # In time, references come before the clip, while keyframes and guides lie within it.
        pictures, times = layout.mask(Kind.GIVEN_PICTURE), layout.positions[:, 0]
        before = pictures & (times < times[layout.mask(Kind.VIDEO)][0])
        if before.any():
            rows = rows | before | layout.mask(Kind.TEXT_PICTURE)
    return pad(rows, (0, -layout.rows % size), value=True).view(-1, size).all(1)


def route(
    q: Tensor, k: Tensor, query_mask: Tensor, settings: SparseSettings, kernels: Kernels, forced: Tensor | None = None
) -> Kept:
    """Choose the key blocks that each query block attends to.

    `query_mask` is bool (query blocks,), and a block that is False keeps all of them. `forced` is int64, the key blocks
    that are always kept, on top of the budget.
    """
    _check_mask(query_mask, q, settings.query_block)
    if settings.keep_non_video and forced is None:
        raise ValueError("keep_non_video needs the list of non-video key blocks.")
    scores = kernels.score(
        q, k, query_block=settings.query_block, query_cells=settings.query_cells, key_cells=settings.key_cells
    )
    return _keep(scores, query_mask, settings, kernels, forced)


def _keep(
    scores: Tensor, query_mask: Tensor, settings: SparseSettings, kernels: Kernels, forced: Tensor | None
) -> Kept:
    heads, _, blocks = scores.shape
    extra = 0 if forced is None else len(forced)
    width = min(blocks, settings.budget(blocks - extra) + extra)
    budgets = scores.new_full((heads, 1), width, dtype=torch.int32)
    if settings.head_recall is not None:
        needs = torch.cat([_needs(some, query_mask, settings.head_recall) for some in scores.split(8)])
        budgets, width = (needs + extra).clamp(width, blocks), blocks
    if forced is not None:
        scores.index_fill_(2, forced, torch.inf)
    counts = torch.where(query_mask, budgets, blocks)
    return kernels.select(scores, counts, query_block=settings.query_block, width=width)


def sparse_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    query_mask: Tensor,
    settings: SparseSettings,
    kernels: Kernels,
    forced: Tensor | None = None,
) -> Tensor:
    """One sparse attention over (rows, heads, dim), whatever the step or length. See `route`."""
    q, k, v = operands(q, k, v)
    choose = partial(route, q, k, query_mask, settings, kernels, forced)
    in_graph = q.is_cuda and torch.cuda.is_current_stream_capturing()
    return kernels.attend(q, k, v, _on_a_side_stream(choose) if in_graph else choose(), bits=kernels.bits)


@dataclass(frozen=True, eq=False)
class Sparse:
    """An Attention that is sparse after the first steps, in a run of layers, and dense elsewhere."""

    dense: Dense
    dense_steps: int
    settings: SparseSettings
    kernels: Kernels
    query_mask: Tensor
    forced: Tensor | None
    end_layer: float = math.inf  # from this layer on it is dense again

    @classmethod
    def plan(
        cls, settings: SparseSettings, layout: Layout, steps: int, dense: Dense, kernels: Kernels, device: torch.device,
        *, layers: int,
    ) -> "Sparse":  # fmt: skip
        blocks = partial(video_blocks, layout, references=settings.sparse_references)
        forced = (~blocks(KEY_BLOCK)).nonzero()[:, 0].to(device) if settings.keep_non_video else None
        query_mask, end_layer = blocks(settings.query_block).to(device), settings.sparse_layers(layers).stop
        return cls(dense, settings.dense_steps(steps), settings, kernels, query_mask, forced, end_layer)

    @property
    def name(self) -> str:
        return f"sparse {self.kernels.name} from step {self.dense_steps + 1}, else {self.dense.name}"

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, *, step: int, layer: int) -> Tensor:
        if self.mode(step=step, layer=layer) == "dense":
            return self.dense.attend(q, k, v)
        return sparse_attention(q, k, v, self.query_mask, self.settings, self.kernels, self.forced)

    def mode(self, *, step: int, layer: int) -> str:
        sparse = step >= self.dense_steps and self.settings.dense_layers <= layer < self.end_layer
        return "sparse" if sparse else "dense"

    def rounding(self, *, step: int, layer: int) -> Rounding | None:
        if self.mode(step=step, layer=layer) == "dense":
            return self.dense.rounded
        cells = self.settings.query_cells, self.settings.key_cells
        return self.kernels.rounding and replace(self.kernels.rounding, cells=cells, route=self._route_rounded)

    def _route_rounded(self, small: Rounded) -> Kept:
        kernels, settings = self.kernels, self.settings
        assert kernels.score_means
        scores = kernels.score_means(small.q_means, small.k_means, small.rows, query_block=settings.query_block)
        return _keep(scores, self.query_mask, settings, kernels, self.forced)


def _on_a_side_stream(choose: Callable[[], Kept]) -> Kept:
    """Run `choose` on a second stream, while a CUDA graph is being captured.

    A graph covers only a few heads. Choosing their blocks and quantising their K and V each leave half the card idle,
    so the two run side by side.
    """
    # torch hands out streams from a pool for each priority. Nothing else in h3 uses this priority, so the stream has no
    # other work that the capture could pick up.
    branch = torch.cuda.Stream(priority=-2)
    branch.wait_stream(torch.cuda.current_stream())
    with branch:
        return replace(choose(), ready=branch.record_event())


def _needs(scores: Tensor, query_mask: Tensor, recall: float) -> Tensor:
    """int32 (heads, 1): how many key blocks hold the share `recall` of a query block's softmax.

    It is the mean over a head's sparse query blocks, rounded up to a multiple of 8.
    """
    # Summed as integers. A float sum depends on its order, and torch's order depends on the number of heads.
    mass = (scores - scores.amax(2, keepdim=True)).exp2_().mul_(2**24).long().sort(descending=True).values.cumsum_(2)
    needs = (mass < mass[..., -1:].double() * recall).sum(2) + 1
    eights = -((needs * query_mask).sum(1, keepdim=True) // (-8 * query_mask.sum().clamp(min=1)))
    return (8 * eights).int()


def _check_mask(mask: object, q: Tensor, query_block: int) -> None:
    if mask is None:
        raise ValueError("Sparse attention needs a query block mask, or text and audio rows would be sparse too.")
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool:
        found = mask.dtype if isinstance(mask, Tensor) else type(mask).__name__
        raise TypeError(f"The query block mask must be a bool tensor, not {found}.")
    shape = (count_blocks(len(q), query_block),)
    if mask.shape != shape:
        raise ValueError(
            f"The query block mask has shape {tuple(mask.shape)}, but {len(q)} rows in blocks of {query_block} "
            f"need {shape}."
        )
    if mask.device != q.device:
        raise ValueError(f"The query block mask is on the device {mask.device}, but Q is on {q.device}.")
