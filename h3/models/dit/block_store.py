"""Where each DiT block is kept: on the device, in pinned host memory, or in its memory-mapped file."""

from collections.abc import Generator
from typing import Literal

import torch

from h3.checkpoint.model_configs import DitConfig
from h3.events import Monitor
from h3.kernels.product import Product
from h3.models.dit.load import Block, Loader
from h3.models.dit.names import block_prefix, block_shapes
from h3.models.offload.pinning import pinned
from h3.models.offload.split import Split
from h3.models.offload.streaming import BlockStreamer
from h3.models.offload.trees import flat_bytes

Home = Literal["device", "pinned", "mapped"]


class Blocks:
    def __init__(self, config: DitConfig, device: torch.device, *, product: Product | None) -> None:
        self._config, self._product, self._streamer = config, product, BlockStreamer(device)
        self._homes: dict[int, Home] = {}
        self._plain: dict[int, Block] = {}  # without LoRAs
        self._adapted: dict[int, Block] = {}  # with LoRAs; these share `_plain`'s tensors
        self._loras: object = ()

    def count(self, home: Home) -> int:
        return sum(place == home for place in self._homes.values())

    def resident_bytes(self) -> tuple[int, ...]:
        """Of each block on the device, with its LoRAs."""
        resident = sorted(layer for layer, home in self._homes.items() if home == "device")
        return tuple(flat_bytes(self._adapted.get(layer) or self._plain[layer]) for layer in resident)

    def place(self, loader: Loader, split: Split, monitor: Monitor) -> None:
        """Load or move the blocks as `split` says.

        The first layers are the ones that stay on the device, so that the first streamed blocks are copied while they
        run.
        """
        layers = self._config.num_layers
        homes: list[Home] = [
            "device" if layer < split.resident else "pinned" if layer >= layers - split.pinned else "mapped"
            for layer in range(layers)
        ]
        if loader.adapters.key != self._loras:
            self._adapted, self._loras = {}, loader.adapters.key
        for layer in [layer for layer, home in self._homes.items() if home != homes[layer]]:
            self._drop(layer)
        if not (absent := [layer for layer in range(layers) if layer not in self._adapted]):
            return

        names = block_shapes(self._config)
        sizes = [sum(loader.tensors.nbytes(block_prefix(layer) + name) for name in names) for layer in absent]
        with monitor.stage("load", sum(sizes)) as advance:
            for layer, size in zip(absent, sizes, strict=True):
                self._load(loader, layer, homes[layer])
                advance(size)

    def shrink(self, resident: int) -> None:
        """Free the device of all but the first `resident` blocks, until the next `place`."""
        for layer in [layer for layer, home in self._homes.items() if home == "device" and layer >= resident]:
            self._drop(layer)

    def over(self, layers: range) -> Generator[Block]:
        """Yield each block, on the device. Queue all work on a streamed one before asking for the next block."""
        away = [layer for layer in layers if self._homes[layer] != "device"]
        if not away:
            yield from (self._adapted[layer] for layer in layers)
            return
        with self._streamer.carrying([self._adapted[layer] for layer in away]) as arrivals:
            for layer in layers:
                yield next(arrivals) if layer in away else self._adapted[layer]

    def _load(self, loader: Loader, layer: int, home: Home) -> None:
        prefix = block_prefix(layer)
        if layer not in self._plain:
            block = loader.block(prefix, product=self._product, mapped=home == "mapped")
            self._plain[layer], self._homes[layer] = pinned(block) if home == "pinned" else block, home
        device = loader.device if home == "device" else torch.device("cpu")
        self._adapted[layer] = loader.adapt(self._plain[layer], prefix, self._config, device)

    def _drop(self, layer: int) -> None:
        del self._homes[layer], self._plain[layer]
        self._adapted.pop(layer, None)
