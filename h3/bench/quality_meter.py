"""Count the arithmetic of a clip's DiT blocks. A toy's time on the clock is all launches, and would show nothing."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from h3.attention import Attention
from h3.attention.base import Rounding
from h3.attention.sparse import Sparse
from h3.core.layout import Layout
from h3.events import Monitor
from h3.kernels.attention.blocks import Kept
from h3.pipeline import Pipeline
from h3.planning.job import Job
from h3.stages.stages import Stages


class Meter:
    """An Attention. Each call is one block that ran, so the steps that the cache skips count for little."""

    def __init__(self, attention: Attention, job: Job, layout: Layout, random_blocks: bool) -> None:
        linear, dense = job.needs.block_flops(layout.rows)
        # An 8-bit operation counts as half.
        self._linear = linear / (2 if job.settings.eight_bit_linear else 1)
        self._dense = dense * job.settings.attention.bits / 16
        self._calls = 0
        self._dropped: list[Tensor] = []  # the share of the blocks, in each sparse call
        if isinstance(attention, Sparse):
            self._select, self._random = attention.kernels.select, random_blocks
            self._generator = torch.Generator(attention.query_mask.device).manual_seed(job.seed)
            attention = replace(attention, kernels=replace(attention.kernels, select=self._choose))
        self._attention, self.name, self.mode = attention, attention.name, attention.mode

    @property
    def operations(self) -> float:
        return self._calls * (self._linear + self._dense) - float(sum(self._dropped)) * self._dense

    @property
    def kept(self) -> float:
        """The share of all pairs of blocks that were computed, over dense and sparse calls alike."""
        return 1 - float(sum(self._dropped)) / self._calls

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, *, step: int, layer: int) -> Tensor:
        self._calls += 1
        return self._attention(q, k, v, step=step, layer=layer)

    def rounding(self, *, step: int, layer: int) -> Rounding | None:
        rounding = self._attention.rounding(step=step, layer=layer)
        self._calls += rounding is not None  # it is used in place of a call
        return rounding

    def _choose(self, scores: Tensor, counts: Tensor, **options: Any) -> Kept:
        self._dropped.append(1 - counts.float().mean() / scores.shape[-1])
        return self._select(scores.uniform_(generator=self._generator) if self._random else scores, counts, **options)


@dataclass(frozen=True)
class _MeteredStages(Stages):
    pipeline: "MeteredPipeline"

    def attention(self, job: Job, layout: Layout) -> Attention:
        self.pipeline.meter = Meter(super().attention(job, layout), job, layout, self.pipeline.random_blocks)
        return self.pipeline.meter


class MeteredPipeline(Pipeline):
    random_blocks = False  # the control: sparse attention keeps as many blocks, but any
    meter: Meter  # of the latest clip

    def stages(self, monitor: Monitor | None = None) -> Stages:
        return _MeteredStages(**vars(super().stages(monitor)), pipeline=self)
