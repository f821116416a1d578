"""Add a LoRA's change to a layer's bfloat16 output, without losing it.

That output is rounded already, so rounding the sum to nearest would undo any change below half the gap between two
bfloat16 values. The sum is rounded up or down at random instead, which keeps the change on average. The random bits,
`dice`, are a hash of the change itself, so the result repeats exactly, and does not depend on how rows are split
between chunks or ranks.

Accumulating the layer's product onto the change, with `addmm_`, does not help: on an H200 that loses as much.
"""

import torch
from torch import Tensor

MIXER = -1640531535  # 2^32 over the golden ratio, as an int32


def add_product(out: Tensor, low: Tensor, up: Tensor) -> None:
    """`out += low @ up.T`, in plain torch. Each may be a slice of columns. See fused_product.py for Triton's."""
    change = low.float() @ up.float().T
    total = out + change
    if out.dtype == torch.bfloat16:
        dice = (change.view(torch.int32) * MIXER >> 16) & 0xFFFF
        total = torch.where(total.isnan(), total, ((total.view(torch.int32) + dice) & -0x10000).view(torch.float32))
    out.copy_(total)
