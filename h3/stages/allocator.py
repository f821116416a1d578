"""What torch's allocator has to do with a budget. Its settings are the whole process's."""

import os
import warnings

import torch

from h3.planning.placement import CONTEXT, Placement


class Allocator:
    def __init__(self, device: torch.device) -> None:
        self._device, self._capped = device, False

    def follow(self, placement: Placement, *, enforce: bool, gpus: int) -> None:
        """With `enforce`, memory past the budget is refused as if the card ended there."""
        if self._device.type != "cuda":
            return
        if enforce and placement.budget:
            total = torch.cuda.get_device_properties(self._device).total_memory
            torch.cuda.set_per_process_memory_fraction(min(1.0, (placement.budget - CONTEXT) / total), self._device)
        elif self._capped:
            torch.cuda.set_per_process_memory_fraction(1.0, self._device)
        self._capped = enforce
        # Fixed segments strand much of a full card between activations of different sizes. The user's choice stands.
        if (
            not placement.together
            and gpus == 1
            and not {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"} & {*os.environ}
        ):
            with warnings.catch_warnings(action="ignore"):  # its name changes between versions of torch
                torch.cuda.memory._set_allocator_settings("expandable_segments:True")
