"""Inputs for the attention tests, and the kernel families that run on this machine."""

import pytest
import torch

from h3.attention.base import AttentionTarget
from h3.attention.own import Kernels, triton_kernels
from h3.kernels.attention import portable, router, torch_attention
from h3.kernels.attention.blocks import count_blocks

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
HALF = torch.bfloat16 if ON_GPU else torch.float16  # Triton's interpreter cannot multiply bf16
DIM = 128 if ON_GPU else 32
FAMILIES = ["torch", "triton", pytest.param("hopper", marks=pytest.mark.gpu)]


def family_kernels(family, bits=16):
    if family == "torch":
        return Kernels(family, bits, torch_attention.attend, torch_attention.score, torch_attention.select)
    if family == "ampere":
        return triton_kernels(AttentionTarget(DIM, torch.bfloat16, (8, 6)), bits)
    if bits == 8 and ON_GPU and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs FP8")
    attend = portable.attend
    if family == "hopper":
        if torch.cuda.get_device_capability() != (9, 0):
            pytest.skip("needs a Hopper card")
        from h3.kernels.attention.hopper import attend
    return Kernels(family, bits, attend, router.score, router.select)


def gaussian(rows, heads=2, dim=DIM, seed=0, dtype=HALF, device=DEVICE):
    generator = torch.Generator(device).manual_seed(seed)
    return [torch.randn(rows, heads, dim, generator=generator, device=device, dtype=dtype) for _ in range(3)]


def random_kept(rows, heads, query_block, share=1.0):
    """Counts of every size up to `share` of the blocks, odd ones too, and a dense first query block."""
    generator = torch.Generator(DEVICE).manual_seed(rows)
    shape, blocks = (heads, count_blocks(rows, query_block)), count_blocks(rows)
    width = max(1, int(share * blocks))
    counts = torch.randint(1, width + 1, shape, generator=generator, device=DEVICE, dtype=torch.int32)
    counts[:, 0] = blocks
    scores = torch.rand(*shape, blocks, generator=generator, device=DEVICE)
    return torch_attention.select(scores, counts, query_block=query_block, width=width)
