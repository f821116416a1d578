"""One part of a model as named tensors, read one at a time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import torch
from torch import Tensor

from h3.checkpoint.packed import Packed, Weight, join
from h3.checkpoint.wanted import Shapes, Wanted

__all__ = ["Shapes", "Tensors", "Wanted", "hold", "move", "unpacked", "upload"]

_STAGING_BYTES = 64 << 20
_SMALL_BYTES = 1 << 20  # under this, pinning and waiting take longer than the copy: biases, gains and scales


class Tensors(Protocol):
    def read(self, name: str) -> Weight:
        """The tensor as stored, for `upload` to open. It may map a file, so it must not be written to."""

    def nbytes(self, name: str) -> int: ...


def upload(source: Weight, device: torch.device, dtype: torch.dtype) -> Tensor:
    """A copy on the device, or `source` itself if it needs neither moving, unpacking nor casting."""
    return unpacked(move(source, device), dtype)


def hold(weights: Sequence[Weight], device: torch.device, dtype: torch.dtype) -> Weight:
    """`weights` stacked, to keep on the device: still packed if that is smaller. `unpacked` opens it for a use."""
    moved = [move(weight, device) for weight in join(weights)]
    if len(moved) == 1 and isinstance(moved[0], Packed) and moved[0].is_small(dtype.itemsize):
        return moved[0]
    return torch.cat([unpacked(weight, dtype) for weight in moved])


def unpacked(weight: Weight, dtype: torch.dtype) -> Tensor:
    return weight.unpack(dtype) if isinstance(weight, Packed) else weight.to(dtype)


def move(weight: Weight, device: torch.device) -> Weight:
    """To the device, as it is stored. Wait for the current stream before using the copy on another."""
    if isinstance(weight, Packed):
        return replace(weight, parts={role: _move(part, device) for role, part in weight.parts.items()})
    return _move(weight, device)


def _move(source: Tensor, device: torch.device) -> Tensor:
    if source.device.type != "cpu" or device.type != "cuda":
        return source.to(device)
    if source.nbytes < _SMALL_BYTES:
        return source.contiguous().to(device, non_blocking=True)  # the driver takes its own copy before this returns
    # Pinning in pieces lets all cores read the file's pages while the piece before is on the bus.
    target = torch.empty(source.shape, dtype=source.dtype, device=device)
    piece = _STAGING_BYTES // source.element_size()
    for host, card in zip(source.reshape(-1).split(piece), target.view(-1).split(piece), strict=True):
        card.copy_(host.pin_memory(), non_blocking=True)
    torch.cuda.current_stream(device).synchronize()  # or staged pieces pile up behind a busy card
    return target
