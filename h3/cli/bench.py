"""h3 bench."""

import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib import import_module
from typing import Annotated, Any

from typer import Argument, Option

from h3.errors import InputError

# Each benchmark's module in h3.bench.
NAMES = {
    "forward": "forward_speed",
    "long": "long",
    "decode": "decode_speed",
    "encode": "encode_speed",
    "accuracy": "accuracy",
    "clip": "clip_time",
    "commands": "commands",
    "quick": "quick_command",
    "memory": "memory_budgets",
    "small-card": "small_card",
    "doctor": "doctor_accuracy",
    "streaming": "streaming_cost",
    "turbo": "turbo",
    "attention": "attention_speed",
    "linear": "linear_speed",
    "lora": "lora_cost",
    "ulysses": "ulysses_share",
    "ulysses-packing": "ulysses_packing",
    "ulysses-node": "ulysses_node",
    "m3": "m3",
    "m3-attention": "m3_attention",
    "expansion": "expansion_validity",
    "serve": "serve_load",
    "gallery": "gallery_speed",
    "demo": "demo",
    "quality": "quality",
    "routing": "routing_quality",
    "samplers": "sampler_quality",
    "editing": "editing_quality",
    "editing-speed": "editing_speed",
    "retake": "retake_speed",
    "story": "long_story",
}
_CPU_TOO = ("expansion", "serve", "gallery", "demo", "routing", "samplers", "editing", "story")


def bench(
    name: Annotated[str, Argument(help=f"One of: {', '.join(NAMES)}.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Measure a published figure, beside its baseline."""
    if name not in NAMES:
        raise InputError(f"Unknown benchmark {name!r}. Choose from {', '.join(NAMES)}.")

    import torch

    if not torch.cuda.is_available() and name not in _CPU_TOO:
        raise InputError(f"The {name} benchmark needs a CUDA GPU.")
    with torch.no_grad(), redirect_stdout(sys.stderr):
        figures = import_module(f"h3.bench.{NAMES[name]}").run()
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    report = {"benchmark": name, "device": device, "torch": str(torch.__version__), **figures}
    print(json.dumps(report, indent=2) if as_json else "\n".join(_outline(report)))


def _outline(figures: dict[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in figures.items():
        if isinstance(value, dict):
            yield f"{indent}{key}:"
            yield from _outline(value, indent + "  ")
        else:
            yield f"{indent}{key}: {value:.4g}" if isinstance(value, float) else f"{indent}{key}: {value}"
