import torch

from h3.kernels.block import Modulation, Residual, Rope
from h3.kernels.block.operands import FP8
from tests.support.cross_compile import SHARED_MEMORY, cross_compile


def launch_at_full_width(capability):
    from h3.kernels.block import eight_bit, norm, rope, swiglu, take

    def zeros(*shape):
        return torch.zeros(shape, dtype=torch.bfloat16)

    x, slots = zeros(16, 5376), torch.zeros(16, dtype=torch.int32)
    for dtype in (torch.bfloat16, FP8) if capability >= 89 else (torch.bfloat16,):
        norm.add_norm(x, Residual(x, x), x[0], Modulation(x, x), slots, 1e-5, dtype)
        swiglu.swiglu(zeros(16, 28672), dtype)
        take.take(zeros(56, 128), torch.zeros(1, 56, dtype=torch.int32), dtype)
    if capability >= 89:
        eight_bit.quantise(zeros(16, 7168))
    qkv = zeros(16, 3, 56, 128)
    rope.norm_rope(qkv, zeros(2, 128), Rope.from_angles(torch.zeros(16, 48), 128), 1e-5, qkv)


def test_the_kernels_compile_for_other_cards():
    for capability, kernels in cross_compile(launch_at_full_width).items():
        assert len(kernels) == (4 if capability == 80 else 8)
        assert max(shared for _, shared in kernels) <= SHARED_MEMORY[capability]
