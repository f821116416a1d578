"""A model folder of the released sizes with random weights, so that a benchmark goes through the real loader.

The tensors of every few layers share their bytes in the file, which makes 120 GiB fit in 8. As much is read, copied and
computed as for the real model when its files are in the page cache.
"""

import json
import math
import re
import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file

from h3.bench.full_size import FullSize
from h3.bench.seeded import SeededTensors
from h3.checkpoint.model_configs import DitConfig, ModelConfigs, Part
from h3.checkpoint.upscaler_file import UPSCALER_FILE, UpscalerConfig
from h3.checkpoint.wanted import Shapes
from h3.config.settings import Settings
from h3.models.dit import names
from h3.stages.residency import Models

TURBO = "minimax_h3_fl2v_turbo_4step_v1.2_768p_bf16.safetensors"

_PARTS: tuple[Part, ...] = ("transformer", "text_encoder", "vae", "audio_vae")
_RANK = 128
_PERIOD = 3  # of the DiT's blocks: more than the streaming slots, so that a stale slot would show


def write_model(folder: Path, configs: ModelConfigs | None = None) -> Path:
    """In the diffusers layout."""
    configs = configs or FullSize()
    models = Models(configs, torch.device("cpu"), Settings())
    for name in ("processor", "scheduler", "audio_scheduler"):
        shutil.copytree(configs.folder / name, folder / name)
    for part in _PARTS:
        dtype = torch.float32 if part.endswith("vae") else torch.bfloat16
        _write(folder / part / "model.safetensors", models.wanted(part).shapes, dtype, {})
        (folder / part / "config.json").write_text(json.dumps(configs.part(part)))
    (folder / "transformer_ref").symlink_to("transformer")
    return folder


def write_turbo(folder: Path, config: DitConfig) -> Path:
    """A LoRA with the name and the shapes of `turbo4`'s, in the DiT's blocks."""
    pairs = {}
    for prefix in map(names.block_prefix, range(config.num_layers)):
        for layer in (layer for layers in names.BLOCK_LAYERS.values() for layer in layers):
            rows, columns = names.block_shapes(config)[f"{layer}.weight"]
            pairs[f"{prefix}{layer}.lora_A.default.weight"] = (_RANK, columns)
            pairs[f"{prefix}{layer}.lora_B.default.weight"] = (rows, _RANK)
    _write(folder / TURBO, pairs, torch.bfloat16, {"alpha": "8"})
    return folder / TURBO


def write_upscaler(folder: Path, config: UpscalerConfig | None = None, dtype: torch.dtype = torch.bfloat16) -> Path:
    """A latent upscaler with the published one's name and, unless `config` gives others, its sizes."""
    shapes, path = (config or UpscalerConfig()).shapes, folder / Path(UPSCALER_FILE).name
    seeded = SeededTensors(shapes, torch.device("cpu"), dtype)
    folder.mkdir(parents=True, exist_ok=True)
    save_file({name: seeded.read(name) for name in shapes}, path)
    return path


def _write(path: Path, shapes: Shapes, dtype: torch.dtype, metadata: dict[str, str]) -> None:
    header: dict[str, object] = {"__metadata__": metadata}
    firsts: dict[tuple[str, tuple[int, ...]], tuple[str, list[int]]] = {}
    end = 0
    for name, shape in shapes.items():
        block = re.match(r"transformer_blocks\.(\d+)\.(?!adaln)", name)
        key = re.sub(r"\.\d+\.", f".{int(block[1]) % _PERIOD if block else 0}.", name, count=1), shape
        if key not in firsts:
            firsts[key] = name, [end, end := end + math.prod(shape) * dtype.itemsize]
        kind = "F32" if dtype == torch.float32 else "BF16"
        header[name] = {"dtype": kind, "shape": shape, "data_offsets": firsts[key][1]}

    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    seeded = SeededTensors(shapes, torch.device("cuda" if torch.cuda.is_available() else "cpu"), dtype)
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name, _ in firsts.values():
            file.write(seeded.read(name).cpu().view(torch.uint8).numpy().data)
