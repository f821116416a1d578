"""How fast each card ran its last jobs, kept between runs to tell how long the next will take."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from h3.errors import InputError
from h3.media import replacing
from h3.planning.needs import Needs
from h3.planning.placement import Placement

FORMAT = 1

_OVERHEADS = ("encode", "load", "prepare")


def timings_path() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "h3" / "timings.json"


def remember(card: str, needs: Needs, placement: Placement, seconds: Mapping[str, float]) -> None:
    """Store a job's speed, from each stage's `seconds`. Not with a step cache, which skips an unknown share."""
    if needs.settings.cache or not (seconds.get("denoise") and seconds.get("decode")):
        return
    cards = _read()
    modes = cards.setdefault(_card_key(card, needs), {})
    modes.pop(mode := _mode(needs, placement), None)  # the newest is last
    modes[mode] = {
        "flops": needs.sampling_flops() / seconds["denoise"],
        "pixels": _pixels(needs) / seconds["decode"],
        "overhead": sum(seconds.get(stage, 0.0) for stage in _OVERHEADS),
    }
    with suppress(OSError, InputError):  # a read-only home must not fail a finished clip
        timings_path().parent.mkdir(parents=True, exist_ok=True)
        with replacing(timings_path()) as partial:
            partial.write_text(json.dumps({"format": FORMAT, "cards": cards}, indent=2))


def expected_seconds(card: str, needs: Needs, placement: Placement) -> float | None:
    """From the last job of this kind on this card, else from its last job of any kind."""
    try:
        modes = _read()[_card_key(card, needs)]
        pace = modes.get(_mode(needs, placement)) or list(modes.values())[-1]
        return needs.sampling_flops() / pace["flops"] + _pixels(needs) / pace["pixels"] + pace["overhead"]
    except (LookupError, TypeError, ZeroDivisionError):
        return None


def _read() -> dict[str, Any]:
    try:
        stored = json.loads(timings_path().read_bytes())
        return {card: dict(modes) for card, modes in stored["cards"].items()} if stored["format"] == FORMAT else {}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}


def _card_key(card: str, needs: Needs) -> str:
    return f"{needs.gpus} x {card}, {needs.config.num_layers} blocks of width {needs.config.hidden_size}"


def _mode(needs: Needs, placement: Placement) -> str:
    flags = {
        "8-bit linear layers": needs.settings.eight_bit_linear,
        "8-bit attention": needs.settings.attention.bits == 8,
        "sparse": needs.settings.attention.sparse,
        "lora": needs.weights.lora,
        "packed": needs.weights.packed,
        "streamed": placement.split.resident < placement.blocks,
    }
    return ", ".join([f"{8 * needs.item}-bit", *(name for name, on in flags.items() if on)])


def _pixels(needs: Needs) -> float:
    return needs.frames * needs.canvas.width * needs.canvas.height / needs.gpus
