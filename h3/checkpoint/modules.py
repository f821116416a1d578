"""Build diffusers' and transformers' modules without weights, and fill and empty them a part at a time."""

from collections.abc import Callable
from typing import TypeVar

import torch
from accelerate import init_empty_weights
from torch import nn

from h3.checkpoint.tensors import Shapes, Tensors, upload

Module = TypeVar("Module", bound=nn.Module)


def hollow(build: Callable[[], Module]) -> Module:
    """A module whose parameters take no memory. Buffers are real: some, such as RoPE's, are in no checkpoint."""
    with init_empty_weights(include_buffers=False):
        return build().eval().requires_grad_(False)


def shapes_of(module: nn.Module, prefix: str = "") -> Shapes:
    return {name: tuple(tensor.shape) for name, tensor in module.state_dict(prefix=prefix).items()}


def fill(module: nn.Module, tensors: Tensors, prefix: str, device: torch.device, dtype: torch.dtype) -> None:
    state = {name: upload(tensors.read(prefix + name), device, dtype) for name in module.state_dict()}
    module.load_state_dict(state, assign=True)
    module.to(device)


def empty(module: nn.Module) -> None:
    """Undo `fill`."""
    module.load_state_dict({name: p.to("meta") for name, p in module.named_parameters()}, strict=False, assign=True)
