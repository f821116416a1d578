"""How the DiT attends."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from h3.core.checked import Checked

Cells = Literal[1, 2, 4, 8]


class SparseSettings(Checked):
    """SubBlock sparse attention. The defaults are the published method."""

    sparsity: float = Field(0.75, ge=0, lt=1)
    """The most that a query block drops, as a share of the key blocks."""
    query_block: Literal[64, 128] = 64
    """In rows. A key block always has 64."""
    query_cells: Cells = 4
    """Blocks are scored from the means of this many equal parts of each 64 rows."""
    key_cells: Cells = 4
    """The same for keys."""
    warmup: float = Field(0.2, ge=0, lt=1)
    """The share of the steps that are dense, from the first."""
    dense_layers: int = Field(0, ge=0)
    """The first layers that are always dense."""
    dense_last_layers: int = Field(0, ge=0)
    """The last layers that are always dense."""
    min_rows: int = Field(4096, ge=0)
    """Shorter sequences are dense."""
    keep_non_video: bool = False
    """Whether text, audio and picture keys are kept, on top of the budget."""
    sparse_references: bool = False
    """Whether reference pictures count as video: their queries are sparse, and their keys compete for the budget."""
    head_recall: float | None = Field(None, gt=0, lt=1)
    """A head's budget grows to cover this share of its softmax."""

    def dense_steps(self, steps: int) -> int:
        """10 of 50, 2 of 8 and 1 of 4 by default."""
        return math.ceil(round(self.warmup * steps, 9))

    def sparse_steps(self, steps: int) -> range:
        """Which steps are sparse, counted from 0."""
        return range(self.dense_steps(steps), steps)

    def sparse_layers(self, layers: int) -> range:
        """Which of the DiT's `layers` are sparse, on those steps."""
        return range(self.dense_layers, layers - self.dense_last_layers)

    def budget(self, key_blocks: int) -> int:
        """Key blocks that a sparse query block keeps."""
        return min(key_blocks, 8 * max(1, math.ceil(round((1 - self.sparsity) * key_blocks, 9) / 8)))


class AttentionSettings(Checked):
    """The back end, its arithmetic and its sparsity. docs/attention.md explains each."""

    backend: Literal["auto", "hopper", "triton", "flash", "cudnn", "cudnn-fp8", "sage", "sdpa"] = "auto"
    """With "auto", the fastest that runs here. One that is named works or raises."""
    bits: Literal[16, 8] = 16
    """8 rounds the operands, which is faster and approximate."""
    sparse: SparseSettings | None = None
    """Sparse attention. None is dense."""

    @model_validator(mode="after")
    def _check_bits(self) -> Self:
        if self.bits == 8 and self.backend in ("flash", "cudnn", "sdpa"):
            raise ValueError(f"the {self.backend} back end has no 8-bit arithmetic. Set bits = 16 or backend = 'auto'.")
        if self.bits == 16 and self.backend in ("cudnn-fp8", "sage"):
            raise ValueError(f"the {self.backend} back end needs bits = 8.")
        return self

    @property
    def approximations(self) -> list[str]:
        """Names, for the log and the MP4, of whatever departs from the model's own maths."""
        names = ["8-bit attention"] if self.bits == 8 else []
        if self.sparse:
            names.append(f"sparse attention ({self.sparse.sparsity:.0%} dropped)")
        return names
