"""One part of a model as named tensors, read one at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from h3.errors import CheckpointError

Shapes = Mapping[str, tuple[int, ...]]

_STAGING_BYTES = 64 << 20


@dataclass(frozen=True)
class Wanted:
    """What a model expects of its part of the checkpoint, under diffusers' and transformers' names."""

    shapes: Shapes
    unused: Callable[[str], bool] = lambda name: False  # tensors that may be there, and are left unread

    def check_names(self, found: Mapping[str, object], where: object) -> None:
        missing = [name for name in self.shapes if name not in found]
        unknown = [name for name in found if name not in self.shapes and not self.unused(name)]
        for names, fault in ((missing, "lacks"), (unknown, "has the unknown tensor")):
            if names:
                more = f" and {len(names) - 1} more" if len(names) > 1 else ""
                raise CheckpointError(f"{where} does not match its config: it {fault} {names[0]}{more}.")


class Tensors(Protocol):
    def read(self, name: str) -> Tensor:
        """The tensor as stored. It may map a file, so it must not be written to."""

    def nbytes(self, name: str) -> int: ...


def upload(source: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """A copy on the device, or `source` itself if it needs neither moving nor casting."""
    if source.device.type != "cpu" or device.type != "cuda":
        return source.to(device, dtype)
    # Pinning in pieces lets all cores read the file's pages while the piece before is on the bus.
    target = torch.empty(source.shape, dtype=source.dtype, device=device)
    piece = _STAGING_BYTES // source.element_size()
    for host, card in zip(source.reshape(-1).split(piece), target.view(-1).split(piece), strict=True):
        card.copy_(host.pin_memory(), non_blocking=True)
    torch.cuda.current_stream(device).synchronize()  # or staged pieces pile up behind a busy card
    return target.to(dtype)
