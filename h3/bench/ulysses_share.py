"""One rank's share of a Std forward on 2, 4 and 8 GPUs, measured on one. docs/multi-gpu.md explains the figures.

With H3_TRACE set to a folder, the profiler's traces are saved there.
"""

import os
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from torch import Tensor

from h3.attention import Attention
from h3.bench.full_size import attention_for, dit_tensors, load_dit
from h3.bench.gpu_timing import seconds
from h3.bench.ulysses_links import SLOW_COPY, Alone
from h3.bench.ulysses_trace import trace_transfers
from h3.bench.workloads import Workload, standard_layout
from h3.checkpoint.model_configs import DitConfig
from h3.config.parallel_settings import ParallelSettings
from h3.config.presets import load_settings
from h3.config.settings import Settings
from h3.events import Monitor
from h3.models.dit.model import Dit
from h3.parallel.ulysses import plan_exchange
from h3.parallel.world import World

DEGREES = (2, 4, 8)
_EXACT_BLOCKS = 8  # of the model's 50. Its blocks are long, so what a forward costs to start does not show
FORWARDS = 49  # as in the peers' published times
_WARM_UP, SPARSE_STEP = 0, 4  # steps, of the 5 that are planned


@dataclass(frozen=True)
class Share:
    """Full-width blocks under one preset."""

    dit: Dit
    work: Workload
    attention: Attention

    @classmethod
    def of(cls, settings: Settings, blocks: int) -> "Share":
        config = replace(DitConfig(), num_layers=blocks)
        dit = load_dit(config, dit_tensors(config), settings)
        work = Workload.of(standard_layout(), config, dit.device, steps=SPARSE_STEP + 1)
        return cls(dit, work, attention_for(dit, work, settings))

    def forward(
        self, world: World, step: int, groups: int | Literal["auto"] = "auto", *, round_first: bool = True
    ) -> Callable[[], Tensor]:
        dit, work, settings = self.dit, self.work, ParallelSettings(groups=groups)
        rows, heads = work.layout.rows, dit.config.num_attention_heads
        attend = plan_exchange(
            self.attention, dit.kernels, world, settings, rows=rows, heads=heads, round_first=round_first
        )
        run = dit.prepare(work.layout, work.schedule, text=work.text, attend=attend, world=world, monitor=Monitor())
        return lambda: run.forward(work.video, work.audio, step)[0]


def run() -> dict[str, Any]:
    settings, blocks = load_settings("fast"), DitConfig().num_layers
    share = Share.of(settings, blocks)
    fast = measure(share, "fast", rounds=5)
    warm = in_turns({(u, "warm-up"): share.forward(Alone(u, slow=True), _WARM_UP) for u in DEGREES}, blocks, rounds=1)
    exact = measure(Share.of(load_settings("exact"), _EXACT_BLOCKS), "exact", rounds=3)

    assert settings.attention.sparse
    dense = settings.attention.sparse.dense_steps(FORWARDS)
    predicted = {}
    for u in DEGREES:
        exact_ms, sparse_ms = (figures[f"U{u}"]["NVLink's rate, pipelined, ms"] for figures in (exact, fast))
        predicted[f"{u} GPUs"] = {
            "exact": FORWARDS * blocks * exact_ms / 1e3,
            "fast": blocks * (dense * warm[u, "warm-up"] + (FORWARDS - dense) * sparse_ms) / 1e3,
        }
    return {"a block, exact": exact, "a block, fast": fast, f"predicted sampling, {FORWARDS} forwards, s": predicted}


def measure(share: Share, name: str, rounds: int) -> dict[str, Any]:
    forwards = {(1, "whole"): share.forward(World(), SPARSE_STEP)}
    for u in DEGREES:
        forwards[u, "local"] = share.forward(Alone(u), SPARSE_STEP)
        forwards[u, "pipelined"] = share.forward(slow := Alone(u, slow=True), SPARSE_STEP)
        forwards[u, "sequential"] = share.forward(slow, SPARSE_STEP, groups=0)
    blocks = share.dit.config.num_layers
    ms = in_turns(forwards, blocks, rounds)
    figures: dict[str, Any] = {"attention": share.attention.name, "one GPU, ms": ms[1, "whole"]}
    for u in DEGREES:
        folder = os.environ.get("H3_TRACE")
        save = Path(folder, f"{name}-U{u}.json") if folder else None
        exchange = 1e3 * trace_transfers(forwards[u, "sequential"], SLOW_COPY)[0] / blocks
        figures[f"U{u}"] = {
            "local copies, ms": ms[u, "local"],
            "over one GPU's time / U": u * ms[u, "local"] / ms[1, "whole"] - 1,
            "NVLink's rate, sequential, ms": ms[u, "sequential"],
            "NVLink's rate, pipelined, ms": ms[u, "pipelined"],
            "the exchange alone, ms": exchange,
            "hidden, by the clock": 1 - (ms[u, "pipelined"] - ms[1, "whole"] / u) / exchange,
            "hidden, in the trace": trace_transfers(forwards[u, "pipelined"], SLOW_COPY, save)[1],
        }
    return figures


def in_turns(
    forwards: Mapping[tuple[int, str], Callable[[], Tensor]], blocks: int, rounds: int
) -> dict[tuple[int, str], float]:
    """Median milliseconds a block, by (degree, name).

    The card's clock falls under load. So all take turns, and a small share runs several times on end.
    """
    for key, forward in forwards.items():
        if not forward().isfinite().all():
            raise AssertionError(f"The forward {key} gave NaN or infinity.")

    def burst(key: tuple[int, str]) -> float:
        """Each forward is waited for, as in sampling."""
        return statistics.mean(seconds(forwards[key], repeats=1, warmups=0) for _ in range(max(1, key[0] // 2)))

    times = [{key: burst(key) for key in forwards} for _ in range(rounds)]
    return {key: 1e3 * statistics.median(turn[key] for turn in times) / blocks for key in forwards}
