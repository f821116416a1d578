"""A weight as its file has it. It travels and rests in this form, and is unpacked on the device that uses it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
from torch import Tensor

from h3.checkpoint.encodings import Encoding, stays_packed
from h3.checkpoint.naming import Runs

_PIECE = 1 << 24  # values unpacked at once, which bounds the float32 temporaries


@dataclass(frozen=True)
class Packed:
    encoding: Encoding
    parts: dict[str, Tensor]  # by the roles of `Stored.entries`
    runs: Runs | None = None

    def is_small(self, item_bytes: int) -> bool:
        """Whether it is worth keeping packed, beside values of this size."""
        return stays_packed(
            sum(part.nbytes for part in self.parts.values()), math.prod(self.encoding.shape), item_bytes
        )

    def unpack(self, dtype: torch.dtype) -> Tensor:
        """On the device that holds the parts."""
        values, shape = self.parts["values"], self.encoding.shape
        if self.encoding.kind == "float":
            return pick(values.view(shape), self.runs).to(dtype)
        unpacked = torch.empty(shape, dtype=dtype, device=values.device)
        if self.encoding.kind == "gguf":
            _unpack_gguf(values, self.encoding.dtype, unpacked)
        else:
            for rows in self._pieces():
                unpacked[rows] = self._scaled(rows, dtype)
        return pick(unpacked, self.runs)

    def eight_bits(self) -> tuple[Tensor, Tensor]:
        """Of a scaled or W6A8 weight: the bytes of its 8-bit values, still rotated, and float32 scales (rows, 1)."""
        values, shape = self.parts["values"], self.encoding.shape
        if self.encoding.kind == "w6a8":
            values = values.new_empty(shape)
            for rows in self._pieces():
                values[rows] = _six_bits(self.parts["values"][rows], self.parts["steps"][rows])
        scales = self.parts["scale"].float().view(-1, 1).expand(shape[0], 1).contiguous()
        return pick(values.view(torch.uint8), self.runs), pick(scales, self.runs)

    def _pieces(self) -> list[slice]:
        height, width = self.encoding.shape
        rows = max(1, _PIECE // width // 128) * 128  # NVFP4's scales come in tiles of 128 rows
        return [slice(start, start + rows) for start in range(0, height, rows)]

    def _scaled(self, rows: slice, dtype: torch.dtype) -> Tensor:
        values, scale = self.parts["values"][rows], self.parts["scale"]
        if self.encoding.kind == "nvfp4":
            piece = _nvfp4(values, scale.view(torch.float8_e4m3fn), rows.start) * self.parts["global_scale"].view(1, 1)
        else:
            if self.encoding.kind == "w6a8":
                values = _six_bits(values, self.parts["steps"][rows])
            if group := self.encoding.rotation:
                # Undo the rotation. On a GPU float16 is enough: it holds int8 values and the matrix's entries
                # exactly, and rounds their sums 8 times more finely than the bfloat16 that they end in.
                work = torch.float16 if values.is_cuda and dtype == torch.bfloat16 else torch.float32
                values = (values.to(work).view(-1, group) @ _hadamard(group, values.device, work)).view(values.shape)
            scales = scale.float().view(-1, 1).expand(self.encoding.shape[0], 1)[rows]
            piece = (values.float() if values.element_size() == 1 else values) * scales
        # AWQ scales a layer's input, which comes to the same as scaling the weight's columns.
        return piece.mul_(self.parts["columns"].view(1, -1)) if "columns" in self.parts else piece


Weight = Tensor | Packed


def pick(matrix: Tensor, runs: Runs | None) -> Tensor:
    """The rows of a fused matrix that `runs` asks for, in that order."""
    if runs is None or runs == Runs(1, runs.parts, tuple(range(runs.parts))):
        return matrix
    parts = matrix.unflatten(0, (runs.groups, runs.parts, -1))
    return torch.stack([parts[:, part] for part in runs.take]).flatten(0, 2)


def join(weights: Sequence[Weight]) -> tuple[Weight, ...]:
    """Weights that are to be stacked. Q, K and V that were cut from one tensor become one again, and move once."""
    first = weights[0]
    if not (isinstance(first, Packed) and first.runs and len(weights) == first.runs.parts):
        return tuple(weights)
    return (replace(first, runs=replace(first.runs, take=tuple(range(first.runs.parts)))),)


@lru_cache(maxsize=8)
def _hadamard(size: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """The matrix that ConvRot rotates by, which is its own inverse. It is not the usual (Sylvester) Hadamard matrix."""
    matrix = four = 1 - 2 * torch.eye(4).flip(0)
    while len(matrix) < size:
        matrix = torch.kron(matrix, four)
    return (matrix / math.sqrt(size)).to(device, dtype)


def _six_bits(packed: Tensor, steps: Tensor) -> Tensor:
    """W6A8 to int8 (rows, columns). A row has every code's low 4 bits, two to a byte, and then their top 2 bits, four
    to a byte, with the first column lowest. A code less 32, times its group's step, is rounded to an int8 value."""
    low, top = packed.view(torch.uint8).tensor_split([2 * packed.shape[1] // 3], dim=1)
    codes = torch.stack([low & 15, low >> 4], dim=-1).flatten(1)
    codes |= torch.stack([top >> shift & 3 for shift in (0, 2, 4, 6)], dim=-1).flatten(1) << 4
    steps = (steps.view(torch.float8_e4m3fn) if steps.dtype == torch.uint8 else steps).float()
    levels = codes.float().sub_(32).view(*steps.shape, -1).mul_(steps[..., None])
    return levels.round_().clamp_(-127, 127).flatten(1).to(torch.int8)


def _nvfp4(packed: Tensor, scales: Tensor, first_row: int) -> Tensor:
    """Two e2m1 values a byte, the first in the high half, with an e4m3 scale for every 16."""
    rows, groups = len(packed), packed.shape[1] // 8
    codes = torch.stack([packed >> 4, packed & 15], dim=-1)
    # With its sign and three other bits put where e4m3 has them, an e2m1 value reads as a 64th of itself.
    values = ((codes & 8) << 4 | (codes & 7) << 2).view(torch.float8_e4m3fn).float().view(rows, groups, 16)
    # cuBLAS keeps scales in tiles of 128 rows by 4, in which rows r, r + 32, r + 64 and r + 96 are neighbours.
    tiles = scales.view(-1, -(-groups // 4), 32, 4, 4)[first_row // 128 : -(-(first_row + rows) // 128)]
    plain = tiles.float().permute(0, 3, 2, 1, 4).flatten(3).flatten(0, 2)[:rows, :groups]
    return values.mul_(64 * plain[:, :, None]).flatten(1)


def _unpack_gguf(stored: Tensor, kind: str, out: Tensor) -> None:
    """The gguf package unpacks with numpy; diffusers has the same in torch, which runs on the GPU."""
    from diffusers.quantizers.gguf.utils import dequantize_functions
    from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

    size, nbytes = GGML_QUANT_SIZES[GGMLQuantizationType[kind]]
    unpack = dequantize_functions[GGMLQuantizationType[kind]]
    pieces = (tensor.split(_PIECE // size) for tensor in (stored.view(-1, nbytes), out.view(-1, size)))
    for blocks, target in zip(*pieces, strict=True):
        target.copy_(unpack(blocks, size, nbytes, torch.float32))
