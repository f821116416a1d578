"""What packing and grouping cost in a sparse step of `fast`: the part of `h3 bench ulysses` with local copies.

It is measured with rows that are rounded to 8 bits before they are sent, as in jobs, and with bf16 rows.
"""

from typing import Any

from h3.bench.ulysses_links import Alone
from h3.bench.ulysses_share import DEGREES, SPARSE_STEP, Share, in_turns
from h3.checkpoint.model_configs import DitConfig
from h3.config.presets import load_settings
from h3.parallel.world import World

_WAYS = {"bf16 rows": False, "8-bit rows": True}


def run() -> dict[str, Any]:
    share = Share.of(load_settings("fast"), blocks := DitConfig().num_layers)
    forwards = {
        (u, way): share.forward(Alone(u) if u > 1 else World(), SPARSE_STEP, round_first=round_first)
        for way, round_first in _WAYS.items()
        for u in (1, *DEGREES)
    }
    ms = in_turns(forwards, blocks, rounds=3)
    figures: dict[str, Any] = {"attention": share.attention.name}
    for way in _WAYS:
        figures[way] = {"a block on one GPU, ms": ms[1, way]} | {
            f"U{u}": {"local copies, ms": ms[u, way], "over one GPU's time / U": u * ms[u, way] / ms[1, way] - 1}
            for u in DEGREES
        }
    return figures
