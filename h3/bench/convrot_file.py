"""Random DiT weights whose blocks' matrices come from an INT8 ConvRot file, through the real reader."""

import json
import re
from pathlib import Path

import torch
from safetensors.torch import save_file

from h3.checkpoint.model_configs import DitConfig
from h3.checkpoint.packed import Weight
from h3.checkpoint.shards import Shards
from h3.checkpoint.tensors import Tensors
from h3.checkpoint.wanted import Wanted
from h3.kernels.block import torch_ops
from h3.kernels.block.operands import rotation_group
from h3.models.dit import names

_PERIOD = 2  # the file holds this many blocks, which the others repeat


class ConvRotTensors:
    def __init__(self, config: DitConfig, plain: Tensors, path: Path) -> None:
        """Quantises `plain`'s matrices into a file at `path`. All else stays `plain`'s."""
        matrices = {name: shape for name, shape in names.block_shapes(config).items() if len(shape) == 2}
        self._shapes = {names.block_prefix(n) + name: shape for n in range(_PERIOD) for name, shape in matrices.items()}
        entries = {}
        for name, (_, width) in self._shapes.items():
            values, scales = torch_ops.quantise(plain.read(name), torch.int8)  # type: ignore[arg-type]
            note = json.dumps(
                {"format": "int8_tensorwise", "convrot": True, "convrot_groupsize": rotation_group(width)}
            )
            entries[name], entries[f"{name}_scale"] = values.cpu(), scales.cpu()
            entries[name.removesuffix("weight") + "comfy_quant"] = torch.tensor(list(note.encode()), dtype=torch.uint8)
        save_file(entries, path)
        self._plain, self._file = plain, Shards([path], Wanted(self._shapes))

    def read(self, name: str) -> Weight:
        return self._file.read(held) if (held := _repeated(name)) in self._shapes else self._plain.read(name)

    def nbytes(self, name: str) -> int:
        return self._file.nbytes(held) if (held := _repeated(name)) in self._shapes else self._plain.nbytes(name)


def _repeated(name: str) -> str:
    return re.sub(r"(?<=^transformer_blocks\.)\d+", lambda layer: str(int(layer[0]) % _PERIOD), name)
