"""The published latent upscaler's file: where it is, and which tensors it holds. No torch.

The file comes with no config, so the network's sizes are read from its tensors' shapes.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from h3.checkpoint.headers import FLOATS, TensorEntry, read_header
from h3.checkpoint.wanted import Shapes
from h3.errors import CheckpointError

UPSCALER_REPO = "LBH-123-AI/Minimax_h3_latent_Upscaler"
UPSCALER_REVISION = "3f941d5d182014dd5c0a5e16330420ee2d4aa0c6"  # the file has had other names in other revisions
UPSCALER_FILE = "minimax_h3_latent_upscaler_3d_conv_v1/minimax_h3_latent_upscaler_3d_conv_v1_bf16.safetensors"
TRAINED_SCALE = 4  # it was trained to enlarge by 1 to 4 times

NORM_GROUPS = 32
STAGES = ("in_blocks", "out_blocks")  # before and after the resize

_EMBEDDING = 64  # the width of the scale's embedding
_WRAPPER = "upscaler."  # a file saved during training has the network under this name, among other things


@dataclass(frozen=True)
class UpscalerConfig:
    """The defaults are the published file's."""

    channels: int = 24  # of the latents
    width: int = 512
    depths: tuple[int, ...] = (12, 12)  # residual blocks in each of STAGES
    temporal_kernel: int = 5  # latent frames that a temporal block reads; 0 if there are no such blocks

    def blocks(self, stage: str) -> list[tuple[str, bool]]:
        """Each block's name, and whether it is temporal. One follows residual blocks 0, 2, 4..., in the same list."""
        temporal = []
        for index in range(self.depths[STAGES.index(stage)]):
            temporal += [False, True] if self.temporal_kernel and index % 2 == 0 else [False]
        return [(f"{stage}.{number}", kind) for number, kind in enumerate(temporal)]

    @property
    def shapes(self) -> Shapes:
        width, cube = self.width, (3, 3, 3)
        temporal_block = {
            "norm": (width,),
            "dwconv": (width, 1, self.temporal_kernel, 1, 1),
            "pwconv": (width, width, 1, 1, 1),
        }
        residual_block = {
            "in_layers.0": (width,),
            "in_layers.2": (width, width, *cube),
            "emb_layers.1": (2 * width, _EMBEDDING),
            "out_norm": (width,),
            "out_layers.2": (width, width, *cube),
        }
        layers: dict[str, tuple[int, ...]] = {
            "conv_in": (width, self.channels, *cube),
            "embed.0": (_EMBEDDING, 1),
            "embed.2": (_EMBEDDING, _EMBEDDING),
            "norm_out": (width,),
            "conv_out": (self.channels, width, *cube),
        }
        for block, temporal in (block for stage in STAGES for block in self.blocks(stage)):
            layers |= {f"{block}.{name}": s for name, s in (temporal_block if temporal else residual_block).items()}
        weights = {f"{name}.weight": shape for name, shape in layers.items()}
        return weights | {f"{name}.bias": shape[:1] for name, shape in layers.items()}


def read_upscaler(path: Path) -> tuple[UpscalerConfig, Mapping[str, TensorEntry]]:
    """The network's sizes, and where each of its tensors lies. Checks every name, shape and type; reads no weights."""
    entries = read_header(path).entries
    wrapped = {name.removeprefix(_WRAPPER): entry for name, entry in entries.items() if name.startswith(_WRAPPER)}
    entries = wrapped or entries
    try:
        config = _infer_config({name: entry.shape for name, entry in entries.items()})
        _check_tensors(entries, config.shapes)
    except ValueError as fault:
        raise CheckpointError(f"{path} is not a 3D latent upscaler like that of {UPSCALER_REPO}: {fault}.") from None
    return config, entries


def _infer_config(shapes: Shapes) -> UpscalerConfig:
    if len(first := shapes.get("conv_in.weight", ())) != 5:
        raise ValueError("it has no conv_in.weight of five axes")
    width, channels = first[:2]
    if width % NORM_GROUPS:
        raise ValueError(f"its width, {width}, is not a multiple of {NORM_GROUPS}")
    depths = tuple(
        len({found[1] for name in shapes if (found := re.match(rf"{stage}\.(\d+)\.in_layers\.", name))})
        for stage in STAGES
    )
    kernel = next((s[2] for name, s in shapes.items() if name.endswith(".dwconv.weight") and len(s) == 5), 0)
    if kernel and kernel % 2 == 0:
        raise ValueError(f"its temporal blocks read an even number of frames, {kernel}")
    return UpscalerConfig(channels, width, depths, kernel)


def _check_tensors(entries: Mapping[str, TensorEntry], shapes: Shapes) -> None:
    for name, shape in shapes.items():
        if name not in entries:
            raise ValueError(f"it lacks {name}")
        if entries[name].shape != shape:
            raise ValueError(f"{name} has the shape {list(entries[name].shape)}, not {list(shape)}")
        if entries[name].dtype not in FLOATS:
            raise ValueError(f"{name} has the type {entries[name].dtype}, not one of {', '.join(FLOATS)}")
    if unknown := sorted(entries.keys() - shapes.keys()):
        raise ValueError(f"it has the unknown tensor {unknown[0]!r}")
