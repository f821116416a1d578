"""Add a LoRA's change to a layer's bfloat16 output, without losing it.

That output is rounded already, so rounding the sum to nearest would undo any change below half a step. The sum is
rounded at random instead, which keeps it on average. The dice are the change's own bits: the result repeats exactly,
and does not depend on how rows are split between chunks or ranks.

Accumulating the layer's product onto the change, with `addmm_`, is no way out: on an H200 that loses as much.
"""

import torch
from torch import Tensor

MIXER = -1640531535  # 2^32 over the golden ratio, as an int32


def add_product(out: Tensor, low: Tensor, up: Tensor) -> None:
    """`out += low @ up.T`, in plain torch. fused.py does the same in one pass. Any of them may be a run of columns."""
    change = low.float() @ up.float().T
    total = out + change
    if out.dtype == torch.bfloat16:
        dice = (change.view(torch.int32) * MIXER >> 16) & 0xFFFF
        total = torch.where(total.isnan(), total, ((total.view(torch.int32) + dice) & -0x10000).view(torch.float32))
    out.copy_(total)
