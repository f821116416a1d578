"""The published few-step LoRAs and their recipes, from configs/known/loras.toml."""

import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from h3.checkpoint.locate import published_name
from h3.config.file_settings import Variant
from h3.config.presets import known_files


@dataclass(frozen=True)
class Known:
    name: str
    repo: str
    steps: int
    video_shift: float
    variant: Variant | None = None  # None: it serves both
    audio_shift: float = 3.0
    alpha: float | None = None  # for a file that has lost its own
    adaln: bool = False  # it has full-width AdaLN pairs, which a pruned DiT cannot take by itself
    preset: bool = False  # the turbo presets may choose it

    @property
    def names(self) -> tuple[str, str]:
        """Its own, and that of its conversion to ComfyUI's dialect."""
        return self.name, self.name.removesuffix(".safetensors").removesuffix("_bf16") + "_comfyui_bf16.safetensors"


@cache
def known_loras() -> tuple[Known, ...]:
    return tuple(
        Known(name, repo, **row) for repo, rows in known_files("loras")["repos"].items() for name, row in rows.items()
    )


def known_lora(path: Path) -> Known | None:
    name = published_name(path)
    for known in known_loras():
        if name in known.names:
            return known if name == known.name else replace(known, alpha=None)  # a conversion's ranks and alphas differ
    return None


def refusal(path: Path) -> str | None:
    """Some adapters read as plain LoRAs, yet need a sampler that h3 lacks."""
    text = path.absolute().as_posix().lower()
    return next((row["why"] for row in known_files("loras")["refused"] if re.search(row["path"], text)), None)
