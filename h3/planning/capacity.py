"""Find a model for this machine, where a folder holds the same part at several precisions. No torch."""

import os
from dataclasses import replace
from functools import partial

from h3.checkpoint.model_configs import ModelConfigs, find_model
from h3.config.memory_settings import MemorySettings
from h3.config.settings import Settings
from h3.planning.machine import Machine


def find_for_machine(
    model: str | os.PathLike[str], settings: Settings, device: str | None, *, offline: bool = False
) -> ModelConfigs:
    """The machine is looked at only if there is a choice to make."""
    configs = find_model(model, offline=offline, files=settings.files)
    return replace(configs, measure_room=partial(largest_file, device, settings.memory))


def largest_file(device: str | None, limits: MemorySettings) -> int:
    """Bytes. A file that neither the card nor the host can hold is read from the disk again at every step.

    It goes by all the memory and not by what is free, so that the same machine always takes the same file.
    """
    machine, gib = Machine.detect(device, idle=True), 2**30
    card = limits.max_gpu * gib if limits.max_gpu else machine.gpu_bytes or 0
    host = limits.max_host * gib if limits.max_host else machine.host_bytes or 0
    if machine.unified:
        return int(0.8 * min(card, host))
    return int(max(0.8 * card, (card + host) / 2))  # the rest is for activations, the other parts and the system
