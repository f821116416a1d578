"""What a rank-128 LoRA on every block's linear layers adds to a sparse `fast` forward at Std."""

import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch

from h3.bench.full_files import write_turbo
from h3.bench.full_size import dit_tensors, load_dit, our_forward
from h3.bench.gpu_timing import relative_error, seconds
from h3.bench.workloads import Workload, standard_layout
from h3.checkpoint.loras.adapters import Adapters
from h3.checkpoint.loras.lora import read_lora
from h3.checkpoint.model_configs import DitConfig
from h3.config.presets import load_settings
from h3.config.settings import Settings
from h3.models.dit import names

_STEPS, _SPARSE_STEP = 4, 2


def run() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return cost(DitConfig(), load_settings("fast"), write_turbo(Path(folder), DitConfig()))


def cost(config: DitConfig, settings: Settings, lora: Path, repeats: int = 3) -> dict[str, Any]:
    """Forwards with the LoRA and without it take turns, so that both meet the card equally warm."""
    tensors, work = dit_tensors(config), Workload.of(standard_layout(), config, torch.device("cuda"), _STEPS)
    adapters = Adapters([(read_lora(lora, names.wanted(DitConfig()).shapes, config.num_attention_heads, "fl2va"), 1.0)])
    both = [our_forward(load_dit(config, tensors, settings, some), work, settings) for some in (None, adapters)]
    plain, adapted = (forward(_SPARSE_STEP)[0] for forward in both)
    turns = [[seconds(partial(one, _SPARSE_STEP), repeats=1, warmups=0) for one in both] for _ in range(repeats)]
    without, with_lora = map(statistics.median, zip(*turns, strict=True))
    return {
        "a forward, s": without,
        "with the LoRA, s": with_lora,
        "cost": with_lora / without - 1,
        "how far the LoRA moves the velocity": relative_error(adapted, plain),
    }
