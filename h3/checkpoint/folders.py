"""Where ComfyUI, SwarmUI and the release keep H3's files. Folder names match in any case, as they do on Windows."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

DIT_FOLDERS = ("diffusion_models", "unet", "stable-diffusion", "transformer", "transformer_ref")
LORA_FOLDERS = ("loras", "lora")
_PART_FOLDERS = (*DIT_FOLDERS, "text_encoders", "text_encoder", "clip", "vae", "audio_vae")


def subfolders(folder: Path, names: Collection[str]) -> list[Path]:
    """`names` are in lower case."""
    return sorted(path for path in folder.glob("*") if path.name.lower() in names and path.is_dir())


def files_under(folder: Path) -> Iterator[Path]:
    """Models are often linked in from another disk, so links are followed."""
    return (Path(top, name) for top, _, names in os.walk(folder, followlinks=True) for name in names)


def single_files(store: Path) -> Iterator[Path]:
    """The weight files in a folder, and in those of its subfolders that may hold H3's parts."""
    paths = [*store.iterdir(), *(path for folder in subfolders(store, _PART_FOLDERS) for path in files_under(folder))]
    return (path for path in sorted(paths) if path.suffix.lower() in (".safetensors", ".sft", ".gguf"))


def store_in(home: Path) -> Path:
    """A program's own folder stands for the models folder inside it."""
    return next((folder for folder in subfolders(home, ["models"]) if any(single_files(folder))), home)
