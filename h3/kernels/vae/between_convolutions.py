"""What lies between two convolutions of the video encoder, in two passes. Tensors are (tiles, T, H, W, channels)."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_CELLS = 4096  # values that a program holds at once
_STEPS = 16  # how many times a program of `_add` does so


@triton.jit(do_not_specialize=["pixels"])
def _add(
    x: tl.tensor,
    bias: tl.tensor,
    skip: tl.tensor,
    sums: tl.tensor,
    pixels: tl.int32,
    channels: tl.int32,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    frame, piece = tl.program_id(2).to(tl.int64), tl.program_id(1)
    channel = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    offset = tl.load(bias + channel, mask=channel < channels, other=0.0)
    total, squares = tl.zeros((PIXELS, CHANNELS), tl.float32), tl.zeros((PIXELS, CHANNELS), tl.float32)
    for step in range(STEPS):
        pixel = (piece * STEPS + step) * PIXELS + tl.arange(0, PIXELS)[:, None]
        cells, mask = (frame * pixels + pixel) * channels + channel, (pixel < pixels) & (channel < channels)
        values = tl.load(x + cells, mask=mask, other=0.0).to(tl.float32) + offset
        if skip is not None:
            values += tl.load(skip + cells, mask=mask, other=0.0).to(tl.float32)
        rounded = values.to(x.dtype.element_ty)
        tl.store(x + cells, rounded, mask=mask)
        values = tl.where(mask, rounded.to(tl.float32), 0.0)
        total += values
        squares += values * values
    place = sums + (frame * tl.num_programs(1) + piece) * 2 * channels + channel
    tl.store(place, tl.sum(total, 0), mask=channel < channels)
    tl.store(place + channels, tl.sum(squares, 0), mask=channel < channels)


def add_and_measure(x: Tensor, bias: Tensor, skip: Tensor | None, groups: int) -> Tensor:
    """Add to `x` in place. Returns the mean and the mean square of each frame's groups: (tiles * T, 2, groups)."""
    frames, pixels, channels = x.shape[0] * x.shape[1], x.shape[2] * x.shape[3], x.shape[4]
    down, across = _block(channels)
    pieces = triton.cdiv(pixels, down * _STEPS)
    sums = torch.empty(frames, pieces, 2, groups, channels // groups, device=x.device)
    _add[triton.cdiv(channels, across), pieces, frames](x, bias, skip, sums, pixels, channels, down, across, _STEPS)
    return sums.mean((1, 4)).mul_(pieces / pixels)


@triton.jit(do_not_specialize=["frames", "height", "width", "groups", "lead", "before"])
def _pad(
    x: tl.tensor,
    moments: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    out: tl.tensor,
    frames: tl.int32,
    height: tl.int32,
    width: tl.int32,
    channels: tl.int32,
    groups: tl.int32,
    lead: tl.int32,
    before: tl.int32,
    eps: tl.float32,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    tile, time = tl.program_id(2) // (frames + lead), tl.program_id(2) % (frames + lead) - lead
    frame = (tile * frames + tl.maximum(time, 0)).to(tl.int64)
    channel, row = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS), tl.program_id(1)
    inside, padded = channel < channels, width + before + 1
    if gain is not None:
        group = moments + frame * 2 * groups + channel // (channels // groups)
        mean, square = tl.load(group, mask=inside, other=0.0), tl.load(group + groups, mask=inside, other=0.0)
        factor = tl.rsqrt(tl.maximum(square - mean * mean, 0.0) + eps) * tl.load(gain + channel, mask=inside, other=0.0)
        offset = tl.load(shift + channel, mask=inside, other=0.0) - mean * factor
    source = x + (frame * height + _reflected(row - before, height)) * width * channels + channel
    target = out + (tl.program_id(2).to(tl.int64) * tl.num_programs(1) + row) * padded * channels + channel
    for start in range(0, padded, PIXELS):
        column = start + tl.arange(0, PIXELS)[:, None]
        mask = (column < padded) & inside
        values = tl.load(source + _reflected(column - before, width) * channels, mask=mask & (time >= 0), other=0.0)
        if gain is not None:
            values = values.to(tl.float32) * factor + offset
            values = tl.where(time >= 0, values * tl.sigmoid(values), 0.0).to(out.dtype.element_ty)
        tl.store(target + column * channels, values, mask=mask)


@triton.jit
def _reflected(index: tl.tensor, size: tl.int32) -> tl.tensor:
    return tl.minimum(tl.abs(index), 2 * size - 2 - index)


def activate_and_pad(
    x: Tensor, norm: tuple[Tensor, Tensor, Tensor] | None, eps: float, lead: int, before: int
) -> Tensor:
    """Group norm and SiLU, if `norm` gives (moments, gain, shift). Then `lead` frames of zeros go in front.

    One pixel is reflected below and to the right, and `before` (0 or 1) above and to the left.
    """
    tiles, frames, height, width, channels = x.shape
    out = x.new_empty(tiles, frames + lead, height + before + 1, width + before + 1, channels)
    down, across = _block(channels)
    grid = triton.cdiv(channels, across), out.shape[2], tiles * out.shape[1]
    groups = norm[0].shape[2] if norm else 1
    _pad[grid](x, *(norm or (None,) * 3), out, *x.shape[1:], groups, lead, before, eps, down, across)
    return out


def _block(channels: int) -> tuple[int, int]:
    across = min(128, triton.next_power_of_2(channels))
    return _CELLS // across, across
