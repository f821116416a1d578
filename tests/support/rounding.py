"""Attention that takes rounded operands, on a GPU or in Triton's interpreter."""

import pytest
import torch

from h3.attention.base import Rounding
from h3.kernels.attention import portable


def rounding_of(family, **options):
    card = torch.cuda.get_device_capability() if torch.cuda.is_available() else None
    if card and (card < (8, 9) or (family == "hopper" and card != (9, 0))):
        pytest.skip("needs another card")
    if family == "triton":
        return Rounding(portable.attend_rounded, swizzled=False, **options)
    from h3.kernels.attention import hopper

    return Rounding(hopper.attend_rounded, swizzled=True, **options)
