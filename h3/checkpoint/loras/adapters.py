"""A job's LoRAs as one low-rank change for each layer. The checkpoint's weights are never touched."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from h3.checkpoint.headers import TensorEntry
from h3.checkpoint.loras.lora import Lora
from h3.checkpoint.mapping import Mapper
from h3.checkpoint.packed import pick
from h3.checkpoint.tensors import upload
from h3.core.disk_cache import file_stamps

RANK_MULTIPLE = 16  # what an FP8 product needs


@dataclass(frozen=True)
class LowRank:
    """The layer's output gains `x @ down.T @ up.T`."""

    down: Tensor  # (rank, in)
    up: Tensor  # (out, rank)

    def windows(self, parts: int) -> tuple[slice, ...]:
        """For each equal run of `up`'s rows, the ranks outside which it is zero: Q, K and V often have their own."""
        used = self.up.view(parts, -1, self.up.shape[1] // RANK_MULTIPLE, RANK_MULTIPLE).ne(0).any(3).any(1).tolist()
        found = [[n for n, nonzero in enumerate(part) if nonzero] or [0] for part in used]
        windows = tuple(slice(runs[0] * RANK_MULTIPLE, (runs[-1] + 1) * RANK_MULTIPLE) for runs in found)
        return windows[:1] if all(window == windows[0] for window in windows) else windows


class Adapters:
    def __init__(self, loras: Sequence[tuple[Lora, float]] = ()) -> None:
        """Each LoRA with its scale."""
        self._loras, self._map = [(lora, scale) for lora, scale in loras if scale], Mapper()
        # Equal for the same files at the same scales, unless one has been written since.
        self.key = tuple((lora.path, lora.path.stat().st_mtime_ns, scale) for lora, scale in self._loras)

    def stamp(self, parts: Sequence[str]) -> object:
        """For a cache key: all that changes the layers with one of `parts` in their names."""
        changes = [
            (lora.path, scale, [pair for pair in lora.pairs.items() if any(part in pair[0] for part in parts)])
            for lora, scale in self._loras
        ]
        return [(file_stamps([path]), scale, pairs) for path, scale, pairs in changes if pairs]

    def low_rank(
        self, layers: Sequence[str], shape: tuple[int, int], device: torch.device, dtype: torch.dtype
    ) -> LowRank | None:
        """For `layers` stacked into one, each of `shape`. Several LoRAs lie side by side along the rank."""
        rows, columns = shape
        starts: dict[tuple[int, TensorEntry], int] = {}  # Q, K and V of a fused LoRA share one `down`
        pairs, rank = [], 0
        for index, (lora, scale) in enumerate(self._loras):
            for place, layer in enumerate(layers):
                if (pair := lora.pairs.get(layer)) and pair.down and pair.up and pair.down.shape[1] == columns:
                    if (index, pair.down) not in starts:
                        starts[index, pair.down], rank = rank, rank + pair.down.shape[0]
                    pairs.append((place * rows, starts[index, pair.down], pair.up, pair.runs, scale * pair.strength))
        if not pairs:
            return None
        rank += -rank % RANK_MULTIPLE
        down = torch.zeros(rank, columns, dtype=dtype, device=device)
        up = torch.zeros(len(layers) * rows, rank, dtype=dtype, device=device)
        for (_, entry), start in starts.items():
            down[start : start + entry.shape[0]] = upload(self._map(entry), device, dtype)
        for row, start, entry, runs, scale in pairs:
            factor = pick(upload(self._map(entry), device, torch.float32), runs)
            up[row : row + rows, start : start + entry.shape[1]] = factor * scale
        return LowRank(down, up)

    def bias(self, layer: str, device: torch.device) -> Tensor | None:
        """float32: what the layer's bias gains."""
        pairs = [(pair, scale) for lora, scale in self._loras if (pair := lora.pairs.get(layer))]
        terms = [scale * upload(self._map(pair.bias), device, torch.float32) for pair, scale in pairs if pair.bias]
        return torch.stack(terms).sum(0) if terms else None
