"""Make torch's CUDA allocator keep to a memory budget. Its settings apply to the whole process."""

import os
import sys
import warnings
from dataclasses import replace
from typing import ClassVar

import torch

from h3.parallel.world import World
from h3.planning.machine import Machine, gpu_overhead, host_available
from h3.planning.placement import Room


def this_machine(device: torch.device, world: World) -> Machine:
    """The machine to plan for. Memory that this process holds counts as free, so a repeated job gets the same plan."""
    host = host_available(own=True)
    here = Machine(host_bytes=host, cpu=True, gpus=world.size, on_host=world.on_host)
    if device.type != "cuda":
        return here
    card, held = torch.cuda.get_device_properties(device), torch.cuda.memory_reserved(device)
    here = replace(here, card=card.name, capability=(card.major, card.minor), cpu=False)
    if card.is_integrated:  # CUDA's own figure would count the page cache as used
        return replace(here, gpu_bytes=host + held, host_bytes=host + held, unified=True)
    # The overhead is taken already, whatever its true size: ranks open NCCL's channels when they join.
    return replace(here, gpu_bytes=torch.cuda.mem_get_info(device)[0] + held + gpu_overhead(world.size))


class Allocator:
    _capped: ClassVar[dict[torch.device, bool]] = {}  # shared, since one pipeline's cap would bind the next one too

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def follow(self, room: Room, *, enforce: bool, gpus: int) -> None:
        """With `enforce`, memory past the budget is refused as if the card ended there."""
        if self._device.type != "cuda":
            return
        if enforce and room.budget:
            total = torch.cuda.get_device_properties(self._device).total_memory
            share = (room.budget - gpu_overhead(gpus)) / total
            torch.cuda.set_per_process_memory_fraction(min(1.0, share), self._device)
        elif self._capped.get(self._device):
            torch.cuda.set_per_process_memory_fraction(1.0, self._device)
        self._capped[self._device] = enforce
        # On a nearly full card, the allocator's fixed-size segments waste much memory between tensors of different
        # sizes, so let them grow. Not if the user has configured the allocator, nor on Windows, where torch cannot.
        configured = {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"} & {*os.environ}
        if not room.together and gpus == 1 and not configured and sys.platform != "win32":
            with warnings.catch_warnings(action="ignore"):  # its name changes between versions of torch
                torch.cuda.memory._set_allocator_settings("expandable_segments:True")
