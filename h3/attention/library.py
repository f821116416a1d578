"""Dense attention from other libraries: torch's kernels, cuDNN and flash-attn."""

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from h3.attention.base import AttentionTarget, Dense
from h3.errors import InputError

_Batched = Callable[[Tensor, Tensor, Tensor], Tensor | tuple[Tensor, ...]]

_FASTEST_FIRST = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]

# Newest first: (name, module, the major compute capabilities that it runs on).
_FLASH_PACKAGES = (
    ("flash-attn 4", "flash_attn.cute", (9, 10, 11)),
    ("flash-attn 3", "flash_attn_interface", (9,)),
    ("flash-attn 3", "fa3_fwd_interface", (9,)),  # the forward-only wheel
    ("flash-attn 2", "flash_attn", (8, 9, 10, 11, 12)),
)


def batched_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Attention over (batch, rows, heads, dim) through torch's fastest kernel for the type and head size.

    The inputs may be views into one fused buffer of under 2^31 elements; they are not copied.
    """
    return _through_torch(_FASTEST_FIRST, q, k, v)


def _through_torch(kernels: list[SDPBackend], q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(kernels, set_priority=True):
        return scaled_dot_product_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)).transpose(1, 2)


def _unbatched(name: str, batched: _Batched) -> Dense:
    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        # A view into fused QKV overflows the 32-bit offsets of some kernels from 99,865 rows on.
        out = batched(q.contiguous()[None], k.contiguous()[None], v.contiguous()[None])
        return (out[0] if isinstance(out, tuple) else out)[0].contiguous()

    return Dense(name, attend)


def _unsplit(batched: _Batched) -> _Batched:
    """Stop FlashAttention 2 from splitting the keys, by repeating the input along the batch axis.

    It splits them when a call is too small to fill the card. That changes the order of its sums, so a head's result
    would depend on the number of heads in the call.
    """

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor | tuple[Tensor, ...]:
        processors = torch.cuda.get_device_properties(q.device).multi_processor_count if q.is_cuda else 1
        copies = math.ceil(2 * processors / (q.shape[2] * math.ceil(q.shape[1] / 64)))
        return batched(*(x.expand(copies, -1, -1, -1) for x in (q, k, v)))

    return attend


def sdpa(target: AttentionTarget) -> Dense:
    """Whatever torch has for the device, type and head size."""
    return _unbatched("sdpa", batched_attention)


def cudnn(target: AttentionTarget) -> Dense:
    target.require("cudnn", capability=(8, 0), head_dims=range(8, 129, 8))
    if SDPBackend.CUDNN_ATTENTION not in target.fused:
        raise InputError("The cudnn attention back end needs cuDNN's attention, which this torch cannot run here.")
    return _unbatched("cudnn", partial(_through_torch, [SDPBackend.CUDNN_ATTENTION]))


def flash(target: AttentionTarget) -> Dense:
    """The newest flash-attn package that runs on the card, else the FlashAttention 2 inside torch."""
    target.require("flash", capability=(8, 0), head_dims=range(8, 129, 8))
    for name, module, majors in _FLASH_PACKAGES:
        if target.capability[0] in majors:
            try:
                batched = import_module(module).flash_attn_func
            except (ImportError, AttributeError):  # flash-attn 4 alone leaves `flash_attn` an empty namespace
                continue
            return _unbatched(name, _unsplit(batched) if module == "flash_attn" else batched)
    if SDPBackend.FLASH_ATTENTION not in target.fused:
        raise InputError(
            "The flash attention back end needs the flash-attn package: this torch has no FlashAttention for the card. "
            "Install it, or use backend = 'auto'."
        )
    return _unbatched("torch's FlashAttention 2", _unsplit(partial(_through_torch, [SDPBackend.FLASH_ATTENTION])))
