"""The mixture of experts for a decode step. Kernels look the experts up on the device, so a graph can capture them.

Each is a matrix-vector product. Rows are the fastest grid axis, so rows that share an expert can share it in L2.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

OUTPUTS, INPUTS = 2, 1024  # the tile of a weight matrix that a program reads at once


@triton.jit
def _activate(gate: tl.tensor, up: tl.tensor, alpha: tl.tensor, limit: tl.tensor) -> tl.tensor:
    gate = tl.minimum(gate, limit)
    return (tl.minimum(tl.maximum(up, -limit), limit) + 1) * gate * tl.sigmoid(alpha * gate)


@triton.jit
def _swiglu(
    gate_up: tl.tensor, out: tl.tensor, alpha: tl.tensor, limit: tl.tensor, WIDTH: tl.constexpr, TILE: tl.constexpr
) -> None:
    row, channel = tl.program_id(0), tl.program_id(1) * TILE + tl.arange(0, TILE)
    real = channel < WIDTH
    gate = tl.load(gate_up + 2 * row * WIDTH + channel, mask=real).to(tl.float32)
    up = tl.load(gate_up + (2 * row + 1) * WIDTH + channel, mask=real).to(tl.float32)
    tl.store(out + row * WIDTH + channel, _activate(gate, up, alpha, limit), mask=real)


@triton.jit
def _route(
    logits: tl.tensor, bias: tl.tensor, chosen: tl.tensor, weights: tl.tensor, total: tl.tensor,
    EXPERTS: tl.constexpr, TILE: tl.constexpr, COUNT: tl.constexpr,
) -> None:  # fmt: skip
    row, expert = tl.program_id(0), tl.arange(0, TILE)
    real = expert < EXPERTS
    score = tl.sigmoid(tl.load(logits + row * EXPERTS + expert, mask=real, other=0.0))
    # A NaN must still pick real experts; it reaches the logits through the weights.
    swayed = tl.where(score == score, score, 0.0) + tl.load(bias + expert, mask=real, other=-float("inf"))
    slot = tl.full((TILE,), -1, tl.int32)
    for rank in tl.static_range(COUNT):
        slot = tl.where(expert == tl.argmax(tl.where(slot < 0, swayed, -float("inf")), 0), rank, slot)
    picked = slot >= 0
    tl.store(chosen + row * COUNT + slot, expert, mask=picked)
    tl.store(weights + row * COUNT + slot, score / tl.sum(tl.where(picked, score, 0.0)) * total, mask=picked)


@triton.jit
def _products(
    matrix: tl.tensor, vector: tl.tensor, output: tl.tensor, real: tl.tensor, WIDTH: tl.constexpr, INPUTS: tl.constexpr
) -> tl.tensor:
    """The rows `output` of a matrix times a vector, still to be summed over axis 1."""
    acc = tl.zeros((output.shape[0], INPUTS), tl.float32)
    for done in range(0, WIDTH, INPUTS):
        channel = done + tl.arange(0, INPUTS)[None, :]
        x = tl.load(vector + channel, mask=channel < WIDTH, other=0.0)
        weight = tl.load(matrix + output[:, None] * WIDTH + channel, mask=real[:, None] & (channel < WIDTH), other=0.0)
        acc += weight.to(tl.float32) * x.to(tl.float32)
    return acc


@triton.jit
def _up(
    x: tl.tensor, chosen: tl.tensor, gate_up: tl.tensor, inner: tl.tensor, alpha: tl.tensor, limit: tl.tensor,
    HIDDEN: tl.constexpr, WIDTH: tl.constexpr, COUNT: tl.constexpr, OUTPUTS: tl.constexpr, INPUTS: tl.constexpr,
) -> None:  # fmt: skip
    pair, output = tl.program_id(0), tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)
    matrix = gate_up + tl.load(chosen + pair).to(tl.int64) * (2 * WIDTH * HIDDEN)
    vector, real = x + pair // COUNT * HIDDEN, output < WIDTH
    gate = tl.sum(_products(matrix, vector, output, real, HIDDEN, INPUTS), 1)
    up = tl.sum(_products(matrix, vector, WIDTH + output, real, HIDDEN, INPUTS), 1)
    tl.store(inner + pair * WIDTH + output, _activate(gate, up, alpha, limit), mask=real)


@triton.jit
def _down(
    inner: tl.tensor, chosen: tl.tensor, weights: tl.tensor, down: tl.tensor, base: tl.tensor, out: tl.tensor,
    HIDDEN: tl.constexpr, WIDTH: tl.constexpr, COUNT: tl.constexpr, OUTPUTS: tl.constexpr, INPUTS: tl.constexpr,
) -> None:  # fmt: skip
    row, output = tl.program_id(0), tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)
    real = output < HIDDEN
    acc = tl.load(base + row * HIDDEN + output, mask=real).to(tl.float32)
    for slot in range(COUNT):
        pair = row * COUNT + slot
        matrix = down + tl.load(chosen + pair).to(tl.int64) * (HIDDEN * WIDTH)
        acc += tl.sum(_products(matrix, inner + pair * WIDTH, output, real, WIDTH, INPUTS), 1) * tl.load(weights + pair)
    tl.store(out + row * HIDDEN + output, acc, mask=real)


def swiglu(gate_up: Tensor, alpha: float, limit: float) -> Tensor:
    rows, width = len(gate_up), gate_up.shape[1] // 2
    out = gate_up.new_empty(rows, width)
    _swiglu[rows, triton.cdiv(width, 1024)](gate_up, out, alpha, limit, width, 1024)
    return out


def route(logits: Tensor, bias: Tensor, count: int, total: float) -> tuple[Tensor, Tensor]:
    rows, experts = logits.shape
    chosen, weights = logits.new_empty((rows, count), dtype=torch.int32), logits.new_empty(rows, count)
    _route[(rows,)](logits, bias, chosen, weights, total, experts, triton.next_power_of_2(experts), count, num_warps=1)
    return chosen, weights


def add_experts(
    base: Tensor, x: Tensor, chosen: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor, alpha: float, limit: float
) -> Tensor:
    (rows, count), (_, hidden, width) = chosen.shape, down.shape
    inner, out = x.new_empty(rows * count, width), torch.empty_like(base)
    shape = (hidden, width, count, OUTPUTS, min(INPUTS, triton.next_power_of_2(hidden)))
    _up[rows * count, triton.cdiv(width, OUTPUTS)](x, chosen, gate_up, inner, alpha, limit, *shape)
    _down[rows, triton.cdiv(hidden, OUTPUTS)](inner, chosen, weights, down, base, out, *shape)
    return out
