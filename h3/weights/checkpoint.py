"""Open the parts of a model that a job needs."""

from collections.abc import Mapping
from typing import Protocol

import torch

from h3.events import Monitor
from h3.model_configs import ModelConfigs, Part
from h3.weights.hub import download
from h3.weights.seeded import SeededTensors
from h3.weights.shards import Shards, shard_paths
from h3.weights.tensors import Tensors, Wanted


class Checkpoint(Protocol):
    def __call__(self, configs: ModelConfigs, wanted: Mapping[Part, Wanted], monitor: Monitor) -> dict[Part, Tensors]:
        """Every part, checked against what is wanted of it, with no weights read yet."""


def open_files(configs: ModelConfigs, wanted: Mapping[Part, Wanted], monitor: Monitor) -> dict[Part, Tensors]:
    paths = {part: shard_paths(configs.folder / part, wanted[part]) for part in wanted}
    if configs.repo:
        download(configs.repo, configs.folder, [path for part in wanted for path in paths[part]], monitor)
    return {part: Shards(paths[part], wanted[part]) for part in wanted}


def open_seeded(configs: ModelConfigs, wanted: Mapping[Part, Wanted], monitor: Monitor) -> dict[Part, Tensors]:
    return {part: SeededTensors(wanted[part].shapes, torch.device("cpu")) for part in wanted}
