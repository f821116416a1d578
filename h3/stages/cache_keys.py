"""All that a part's results depend on, apart from its inputs."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch

from h3.checkpoint.model_configs import ModelConfigs, Part
from h3.checkpoint.result_cache import ResultCache
from h3.checkpoint.shards import Shards
from h3.checkpoint.tensors import Tensors
from h3.core.disk_cache import DiskCache, file_stamps

LEAST_BYTES = 1 << 30  # smaller weights are read and run about as fast as their results are


def results_of(
    configs: ModelConfigs, parts: Sequence[tuple[Part, Tensors]], device: torch.device, *others: object
) -> ResultCache:
    files = [(part, tensors) for part, tensors in parts if isinstance(tensors, Shards)]
    if len(files) < len(parts) or sum(tensors.file_bytes for _, tensors in files) < LEAST_BYTES:
        return ResultCache()
    weights = [(part, configs.part(part), tensors.stamp) for part, tensors in files]
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    return ResultCache(DiskCache.usual().under(weights, card, torch.__version__, _code(), *others))


@cache
def _code() -> object:
    """The files themselves, because a version number stays the same through every edit of a checkout."""
    package = Path(__file__).parents[1]
    folders = ("checkpoint", "core", "kernels", "models", "stages")
    return file_stamps(path for folder in folders for path in (package / folder).rglob("*.py"))
