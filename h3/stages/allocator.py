"""Make torch's CUDA allocator keep to a memory budget. Its settings apply to the whole process."""

import os
import warnings
from dataclasses import replace

import torch

from h3.parallel.world import World
from h3.planning.machine import Machine, host_available
from h3.planning.placement import CONTEXT, Room


def this_machine(device: torch.device, world: World) -> Machine:
    """The machine to plan for. Memory that this process holds counts as free, so a repeated job gets the same plan."""
    here = Machine(host_bytes=host_available(own=True), cpu=True, gpus=world.size, on_host=world.on_host)
    if device.type != "cuda":
        return here
    ours = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) + CONTEXT
    name, capability = torch.cuda.get_device_name(device), torch.cuda.get_device_capability(device)
    return replace(here, card=name, capability=capability, gpu_bytes=ours, cpu=False)


class Allocator:
    def __init__(self, device: torch.device) -> None:
        self._device, self._capped = device, False

    def follow(self, room: Room, *, enforce: bool, gpus: int) -> None:
        """With `enforce`, memory past the budget is refused as if the card ended there."""
        if self._device.type != "cuda":
            return
        if enforce and room.budget:
            total = torch.cuda.get_device_properties(self._device).total_memory
            torch.cuda.set_per_process_memory_fraction(min(1.0, (room.budget - CONTEXT) / total), self._device)
        elif self._capped:
            torch.cuda.set_per_process_memory_fraction(1.0, self._device)
        self._capped = enforce
        # On a nearly full card, the allocator's fixed-size segments waste much memory between tensors of different
        # sizes, so let them grow. Not if the user has configured the allocator.
        if not room.together and gpus == 1 and not {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"} & {*os.environ}:
            with warnings.catch_warnings(action="ignore"):  # its name changes between versions of torch
                torch.cuda.memory._set_allocator_settings("expandable_segments:True")
