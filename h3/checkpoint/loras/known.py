"""What is known of published LoRAs that their tensors do not say, from configs/known/loras.toml and their names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from h3.checkpoint.locate import published_name
from h3.config.file_settings import QkvOrder, Variant
from h3.config.presets import known_files

# Words that repackagers add to a file's name, which leave its steps and shifts as they were.
_PACKAGING = re.compile(r"_(lightx2v|comfy|comfyui|bf16|fp16|fp32|pruned|resized|(avg_)?rank_?\d+)(?=_|$)")
_FEW_STEPS = re.compile(r"turbo|lightx2v|lightning")
_STEP_COUNT = re.compile(r"(?<![\dv])(?<!\d\.)([1-9]|1[0-6])[-_ ]?steps?(?!\d)")  # not "v4_step600" or "2000steps"


@dataclass(frozen=True)
class Known:
    """A few-step LoRA's recipe."""

    name: str
    repo: str  # empty for a file that is in no table, whose steps come from its name
    steps: int
    video_shift: float | None  # None: the model's
    variant: Variant | None = None  # None: it serves both
    audio_shift: float | None = 3.0
    alpha: float | None = None  # for a file that has lost its own
    adaln: bool = False  # it has full-width AdaLN pairs, which a pruned DiT cannot take by itself
    preset: bool = False  # the turbo presets may download it

    @property
    def names(self) -> tuple[str, str]:
        """Its own, and that of its publisher's conversion to ComfyUI's dialect."""
        return self.name, self.name.removesuffix(".safetensors").removesuffix("_bf16") + "_comfyui_bf16.safetensors"


@cache
def known_loras() -> tuple[Known, ...]:
    return tuple(
        Known(name, repo, **row) for repo, rows in known_files("loras")["repos"].items() for name, row in rows.items()
    )


def known_lora(path: Path) -> Known | None:
    """The table's row for this file, or for the one that it was converted or resized from."""
    name = _without_packaging(path)
    return next((known for known in known_loras() if _without_packaging(Path(known.name)) == name), None)


def turbo_lora(path: Path) -> Known | None:
    """As `known_lora`, else a recipe from a name that says turbo and a number of steps."""
    if known := known_lora(path):
        return known
    count = _STEP_COUNT.search(published_name(path))
    return Known(path.name, "", int(count[1]), None, audio_shift=None) if count and says_turbo(path) else None


def says_turbo(path: Path) -> bool:
    return bool(_FEW_STEPS.search(published_name(path)))


def known_order(path: Path) -> QkvOrder | None:
    return _row("qkv_orders", path, {}).get("order")


def refusal(path: Path, metadata: Mapping[str, str]) -> str | None:
    """Some adapters read as plain LoRAs, yet need a sampler that h3 lacks."""
    return _row("refused", path, metadata).get("why")


def _without_packaging(path: Path) -> str:
    return _PACKAGING.sub("", published_name(path).removesuffix(".safetensors"))


def _row(table: str, path: Path, metadata: Mapping[str, str]) -> dict[str, Any]:
    text = path.absolute().as_posix().lower()
    for row in known_files("loras")[table]:
        marked = "header" in row and row["header"].items() <= metadata.items()
        if (marked or re.search(row["path"], text)) and not ("unless" in row and re.search(row["unless"], text)):
            return row
    return {}
