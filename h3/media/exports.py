"""Saving a clip in the format that the path names."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from h3.core.paths import typed_path
from h3.errors import InputError
from h3.media.clip_writer import ClipWriter
from h3.media.export_writers import AnimationWriter, MovWriter, PngFolderWriter, WavWriter
from h3.media.files import printable
from h3.media.mp4 import Mp4Writer
from h3.media.output import check_folder, check_output

SUFFIXES = (".mp4", ".mov", ".wav", ".gif", ".webp")
FOLDER = ""


def export_format(path: str | os.PathLike[str]) -> str:
    """One of SUFFIXES, or FOLDER for numbered PNGs. A trailing slash counts, so pass the text that the user typed."""
    text, target = os.fspath(path), typed_path(path)
    suffix = target.suffix.lower()
    if text.endswith(("/", os.sep)):
        return FOLDER
    if suffix in SUFFIXES:
        return suffix
    if text and (not suffix or os.path.isdir(target)):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        return FOLDER
    raise InputError(
        f"Cannot write {printable(text)}: the name must end in {', '.join(SUFFIXES)}, or in / for a folder of PNGs."
    )


def check_export(path: str | os.PathLike[str], inputs: Iterable[Path] = (), *, lossless: bool = False) -> None:
    """Raise InputError unless a clip that is made from the files `inputs` can be saved at `path`."""
    kind, name = export_format(path), printable(os.fspath(path))
    if lossless and kind in (".mp4", ".gif"):
        raise InputError(f"Cannot write {name} without loss. Use .mov, .webp or a folder of PNGs.")
    if kind == FOLDER:
        check_folder(path)
    else:
        check_output(path, inputs)


def open_export(
    path: str | os.PathLike[str],
    *,
    width: int,
    height: int,
    frames: int,
    audio: np.ndarray | None = None,  # float (2, N); cut or padded to the picture's length
    sample_rate: int = 32_000,
    record: dict[str, Any] | None = None,  # stored in an MP4 or a MOV
    lossless: bool = False,
    crf: float = 18,  # this and `preset` are x264's, for an MP4
    preset: str = "veryfast",
) -> ClipWriter:
    """A writer to use in a `with` block. The result appears when the block ends with every frame written."""
    check_export(path, lossless=lossless)
    clip: dict[str, Any] = {"width": width, "height": height, "frames": frames}
    clip |= {"audio": audio, "sample_rate": sample_rate}
    match export_format(path):
        case ".mp4":
            return Mp4Writer(path, record=record, crf=crf, preset=preset, **clip)
        case ".mov":
            return MovWriter(path, record=record, lossless=lossless, **clip)
        case ".wav":
            return WavWriter(path, **clip)
        case ".gif" | ".webp" as suffix:
            return AnimationWriter(path, suffix=suffix, lossless=lossless, **clip)
    return PngFolderWriter(path, **clip)
