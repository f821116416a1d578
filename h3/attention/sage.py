"""Dense 8-bit attention through the SageAttention package, an optional extra."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module

import torch
from torch import Tensor

from h3.attention.base import AttentionTarget, Dense
from h3.errors import InputError

# SageAttention makes several copies of its operands, and version 1 overwrites K. So it is given copies of a few heads
# at a time, which together need no more memory than our own 8-bit K and V.
_PIECES = 8


def sage(target: AttentionTarget) -> Dense:
    target.require("sage", capability=(8, 0), head_dims=(64, 128))
    try:
        return Dense("sage 8-bit", partial(_attend, import_module("sageattention").sageattn))
    except ImportError as error:
        raise InputError(f"The sage attention back end needs: pip install sageattention ({error})") from None


def _attend(sageattn: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    out, size = q.new_empty(q.shape), max(1, q.shape[1] // _PIECES)
    with _on_the_default_stream(q.device):
        for result, *operands in zip(*(x.split(size, 1) for x in (out, q, k, v)), strict=True):
            copies = (x[None].clone(memory_format=torch.contiguous_format) for x in operands)
            result.copy_(sageattn(*copies, tensor_layout="NHD")[0])
    return out


@contextmanager
def _on_the_default_stream(device: torch.device) -> Iterator[None]:
    """SageAttention 2 launches its CUDA kernels there, whatever the current stream is."""
    if device.type != "cuda":
        yield
        return
    if torch.cuda.is_current_stream_capturing():
        raise InputError("The sage attention back end cannot run in a CUDA graph. Set graphs = false under [parallel].")
    current, default = torch.cuda.current_stream(device), torch.cuda.default_stream(device)
    default.wait_stream(current)
    with default:
        yield
    current.wait_stream(default)
