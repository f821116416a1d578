"""Showing a user what the model will get."""

import math
import os
import wave
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from h3.core.geometry import FPS, Geometry
from h3.inputs.row_counts import encoded_frames, latent_rows, prompt_rows, text_rows
from h3.inputs.types import Inputs, Item
from h3.media import Mp4Writer, replacing
from h3.request import Request


def describe(request: Request, inputs: Inputs, geometry: Geometry) -> dict[str, Any]:
    """What `h3 inspect` prints. Rows of latents are exact; rows of text are estimated."""
    parts = {
        "text": prompt_rows(request.prompt) + sum(text_rows(item) for item in inputs.items),
        "given": sum(latent_rows(item, geometry) for item in inputs.media),
        "audio": 2 * geometry.audio_latents(inputs.frames),
        "video": math.prod(geometry.grid(inputs.canvas, geometry.latent_frames(inputs.frames))),
    }
    timed = [_describe_item(item, geometry) for item in inputs.media if not item.labels]
    return {
        "task": inputs.task,
        "width": inputs.canvas.width,
        "height": inputs.canvas.height,
        "frames": inputs.frames,
        "seconds": round(inputs.seconds, 3),
        "rows": sum(parts.values()),
        "rows_by_part": parts,
        "labels": inputs.labels,
        "inputs": [_describe_item(item, geometry) for item in inputs.items],
        **({"timed": timed} if timed else {}),
        "warnings": list(inputs.warnings),
    }


def _describe_item(item: Item, geometry: Geometry) -> dict[str, Any]:
    facts: dict[str, Any] = {"role": item.role, "name": item.name, "labels": item.labels}
    if not item.labels and item.frame is not None:
        facts |= {"frame": item.frame, "at": round(item.frame / FPS, 3)}
    if item.frames is not None:
        count, height, width, _ = item.frames.shape
        facts |= {"width": width, "height": height}
        if count > 1:
            facts |= {"frames": count, "encoded_frames": encoded_frames(count, geometry)}
    if item.samples is not None:
        facts["sound_seconds"] = round(item.samples.shape[1] / geometry.sample_rate, 3)
    return facts | {"rows": latent_rows(item, geometry) + (text_rows(item) if item.labels else 0)}


def write_inputs(inputs: Inputs, geometry: Geometry, folder: str | os.PathLike[str]) -> list[Path]:
    """One file for each label, in the labels' order: <Picture 1> becomes picture_1.png."""
    paths: list[Path] = []

    def path_for(label: str, suffix: str) -> Path:
        paths.append(Path(folder) / (label.strip("<>").lower().replace(" ", "_") + suffix))
        return paths[-1]

    for item in inputs.items:
        if item.samples is not None and item.audio_label:
            _write_wav(path_for(item.audio_label, ".wav"), item.samples, geometry.sample_rate)
        if item.frames is None or not item.visual_label:
            continue
        if item.role == "video":
            _write_mp4(path_for(item.visual_label, ".mp4"), item.frames, item.samples, geometry.sample_rate)
        else:
            with replacing(path_for(item.visual_label, ".png")) as partial:
                Image.fromarray(item.frames[0]).save(partial, "PNG", compress_level=1)
    return paths


def _write_mp4(path: Path, frames: np.ndarray, samples: np.ndarray | None, rate: int) -> None:
    count, height, width, _ = frames.shape
    with Mp4Writer(path, width=width, height=height, frames=count, audio=samples, sample_rate=rate, crf=12) as writer:
        for first in range(0, count, FPS):  # the writer copies what it is given
            writer.write(frames[first : first + FPS])


def _write_wav(path: Path, samples: np.ndarray, rate: int) -> None:
    with replacing(path) as partial, wave.open(str(partial), "wb") as file:
        file.setparams((2, 2, rate, 0, "NONE", ""))
        file.writeframes(np.rint(samples.T * 32768).clip(-32768, 32767).astype(np.int16).tobytes())
