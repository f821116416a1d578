"""The one interface behind which every attention back end stands."""

from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass
from functools import cache
from typing import Protocol, Self

import torch
from torch import Tensor
from torch.backends import cuda
from torch.nn.attention import SDPBackend, sdpa_kernel

from h3.errors import InputError
from h3.kernels.attention.blocks import Kept, Rounded

# The kernels inside torch that never hold the whole matrix of logits, and how to ask whether each can run.
_FUSED = {
    SDPBackend.CUDNN_ATTENTION: cuda.can_use_cudnn_attention,
    SDPBackend.FLASH_ATTENTION: cuda.can_use_flash_attention,
    SDPBackend.EFFICIENT_ATTENTION: cuda.can_use_efficient_attention,
}


@dataclass(frozen=True)
class Rounding:
    """A way into 8-bit attention for a caller that rounds Q, K and V itself, as it makes them."""

    attend: Callable[[Rounded, Kept | None], Tensor]
    swizzled: bool  # see `quantise`
    cells: tuple[int, int] = (0, 0)  # how many means of Q and of K `route` needs for each block
    route: Callable[[Rounded], Kept | None] = lambda small: None


class Attention(Protocol):
    """Self-attention planned for one job's Layout."""

    @property
    def name(self) -> str:
        """What was chosen, for the log and the MP4."""

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, *, step: int, layer: int) -> Tensor:
        """Contiguous (rows, heads, dim) in and out, Q and K after norm and RoPE.

        Runs on the current stream without a host sync. A head's result does not depend on the heads beside it, so
        any group of heads may be passed, also from several streams at once.
        """

    def mode(self, *, step: int, layer: int) -> Hashable:
        """Which path a call takes. Calls of one mode and shape launch the same kernels, so can share a CUDA graph."""

    def rounding(self, *, step: int, layer: int) -> Rounding | None:
        """The same call for operands that are in 8 bits already, if its kernels take them."""


@dataclass(frozen=True)
class Dense:
    """An Attention that is the same at every step and layer."""

    name: str
    attend: Callable[[Tensor, Tensor, Tensor], Tensor]
    rounded: Rounding | None = None

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, *, step: int, layer: int) -> Tensor:
        return self.attend(q, k, v)

    def mode(self, *, step: int, layer: int) -> None:
        return None

    def rounding(self, *, step: int, layer: int) -> Rounding | None:
        return self.rounded


@dataclass(frozen=True)
class AttentionTarget:
    """All that the choice of a back end depends on. Nothing is timed, so every run and rank chooses alike."""

    head_dim: int
    dtype: torch.dtype
    capability: tuple[int, int]  # CUDA compute capability, or (0, 0) if the device is not an NVIDIA GPU
    # Those of torch's fused kernels that run here. It depends on the build too: Windows' has no FlashAttention.
    fused: frozenset[SDPBackend] = frozenset(_FUSED)
    on_cpu: bool = False

    @classmethod
    def of(cls, head_dim: int, dtype: torch.dtype, device: torch.device) -> Self:
        if device.type != "cuda":
            return cls(head_dim, dtype, (0, 0), on_cpu=device.type == "cpu")
        capability = (0, 0) if torch.version.hip else torch.cuda.get_device_capability(device)
        return cls(head_dim, dtype, capability, _fused_kernels(head_dim, dtype, device))

    def require(self, backend: str, *, capability: tuple[int, int], head_dims: Container[int]) -> None:
        """Raise InputError unless this is bf16 on a card of at least `capability`, with one of `head_dims`."""
        if self.capability < capability:
            lack = f"needs an NVIDIA GPU of compute capability {capability[0]}.{capability[1]} or later"
        elif self.dtype != torch.bfloat16:
            lack = f"needs bfloat16, not {str(self.dtype).removeprefix('torch.')}"
        elif self.head_dim not in head_dims:
            lack = f"has no kernel for a head size of {self.head_dim}"
        else:
            return
        raise InputError(f"The {backend} attention back end {lack}. Use backend = 'auto'.")


@cache
def _fused_kernels(head_dim: int, dtype: torch.dtype, device: torch.device) -> frozenset[SDPBackend]:
    probe = torch.empty(0, 1, 128, head_dim, dtype=dtype, device=device)  # a batch of none takes no memory
    call = cuda.SDPAParams(probe, probe, probe, None, 0.0, False, False)
    with torch.cuda.device(device), sdpa_kernel(list(_FUSED)):
        return frozenset(kernel for kernel, can_use in _FUSED.items() if can_use(call))
