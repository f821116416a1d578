"""Our own kernels, in three families that do the same work: Hopper's, the portable ones and the torch versions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec

from torch import Tensor

from h3.attention.base import AttentionTarget, Dense, Rounding
from h3.errors import InputError
from h3.kernels.attention import torch_attention
from h3.kernels.attention.blocks import AttendKernel, Kept

HEAD_DIMS = (32, 64, 128)  # of the Triton kernels


@dataclass(frozen=True)
class Kernels:
    family: str
    bits: int
    attend: AttendKernel
    score: Callable[..., Tensor]
    select: Callable[..., Kept]
    rounding: Rounding | None = None  # for dense attention; None in 16 bits, and in torch
    score_means: Callable[..., Tensor] | None = None
    fp8: bool = True  # False if only Q and K are in 8 bits, because the card has no FP8 for V

    @property
    def name(self) -> str:
        return self.family if self.bits == 16 else f"{self.family} 8-bit{'' if self.fp8 else ' QK'}"

    def dense(self) -> Dense:
        def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return self.attend(*operands(q, k, v), bits=self.bits)

        return Dense(self.name, attend, self.rounding)


def operands(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Q, K and V, checked to be alike and made contiguous. The kernels get bare pointers, and cannot check."""
    if q.ndim != 3 or any((x.shape, x.dtype, x.device) != (q.shape, q.dtype, q.device) for x in (k, v)):
        found = ", ".join(f"{tuple(x.shape)} {x.dtype} on {x.device}" for x in (q, k, v))
        raise ValueError(f"Q, K and V must be alike and (rows, heads, dim), not {found}.")
    return q.contiguous(), k.contiguous(), v.contiguous()


def torch_kernels(target: AttentionTarget, bits: int) -> Kernels:
    return Kernels("torch", bits, torch_attention.attend, torch_attention.score, torch_attention.select)


def triton_kernels(target: AttentionTarget, bits: int, backend: str = "triton") -> Kernels:
    target.require(backend, capability=(8, 0), head_dims=HEAD_DIMS)
    if find_spec("triton") is None:
        raise InputError(f"The {backend} attention back end needs Triton, which is not installed.")
    from h3.kernels.attention import portable, router

    if bits == 8 and target.capability < (8, 9):
        return Kernels("triton", bits, partial(portable.attend, fp8=False), router.score, router.select, fp8=False)
    rounding = Rounding(portable.attend_rounded, swizzled=False) if bits == 8 else None
    return Kernels("triton", bits, portable.attend, router.score, router.select, rounding, router.score_means)


def hopper_kernels(target: AttentionTarget, bits: int) -> Kernels:
    if target.capability != (9, 0):
        raise InputError("The hopper attention back end needs an H100, H200 or other card of compute capability 9.0.")
    target.require("hopper", capability=(9, 0), head_dims=(128,))
    try:
        from h3.kernels.attention import hopper
    except ImportError as error:
        raise InputError(f"The hopper attention back end needs {error.name}, which is not installed.") from None
    rounding = Rounding(hopper.attend_rounded, swizzled=True) if bits == 8 else None
    return replace(triton_kernels(target, bits, "hopper"), family="hopper", attend=hopper.attend, rounding=rounding)


def best_kernels(target: AttentionTarget, bits: int) -> Kernels:
    """The fastest that run."""
    for family in (hopper_kernels, triton_kernels):
        try:
            return family(target, bits)
        except InputError:
            continue
    return torch_kernels(target, bits)
