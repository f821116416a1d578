"""A sampled clip before decoding, and its file."""

import hashlib
import json
import math
import mimetypes
import os
from contextlib import suppress
from dataclasses import dataclass, field
from glob import escape
from itertools import count
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from h3.core.layout import Grid
from h3.core.paths import typed_path
from h3.errors import InputError, one_line
from h3.media import replacing
from h3.media.files import printable
from h3.media.sound import RATES
from h3.record import Record
from h3.request import Sound

SUFFIX = ".latents.safetensors"
APPROXIMATE = "Part of this clip's picture came from a video, which these latents only approximate. Its MP4 is truer."


@dataclass(frozen=True, eq=False)
class OwnSound:
    """Sound that the clip carries as it came, with no trip through the VAE."""

    samples: np.ndarray = field(repr=False)  # float32 (2, N), from the clip's start
    rate: int
    generated: tuple[tuple[float, float], ...] = ()  # spans, in seconds, where the decoded sound is heard instead

    @classmethod
    def until(cls, sound: Sound, seconds: float) -> "OwnSound":
        """For a clip of that length, whose model goes on where a shorter `sound` ends."""
        short = sound.samples.shape[1] < round(seconds * sound.rate)
        return cls(sound.samples, sound.rate, ((sound.samples.shape[1] / sound.rate, seconds),) if short else ())


@dataclass(frozen=True, eq=False)
class Latents:
    """A clip as the model holds it. `Pipeline.decode` turns it into frames and samples."""

    video: Tensor = field(repr=False)
    """float32 (channels, t, h, w), on the CPU and normalised as the DiT sees it."""
    audio: Tensor = field(repr=False)
    """float32 (2, latents, channels): left and right, with 40 latents a second."""
    record: Record
    """How the clip was made, and its size in pixels."""
    own_sound: OwnSound | None = None
    """The user's track or a source's, which the clip carries in place of the decoded sound."""

    def save(self, path: str | os.PathLike[str], *, of: Path | None = None) -> Path:
        """Write NAME.latents.safetensors. `of` is the file that these were decoded to, which they then belong to."""
        if (mimetypes.guess_type(path)[0] or "").startswith(("video/", "audio/", "image/")):
            raise InputError(f"Cannot write latents as {printable(os.fspath(path))}. End the name in {SUFFIX}.")
        tensors = {"video": self.video.cpu().contiguous(), "audio": self.audio.cpu().contiguous()}
        metadata = {"h3": json.dumps(self.record.to_json())} | ({"clip_sha256": _sha256(of)} if of else {})
        if own := self.own_sound:
            tensors["own_sound"] = torch.from_numpy(np.ascontiguousarray(own.samples))
            metadata["own_sound"] = json.dumps([own.rate, own.generated])
        with replacing(path) as partial:
            partial.write_bytes(save(tensors, metadata))
        return typed_path(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Latents":
        """Read what `save` or --keep-latents wrote. Any other file raises InputError."""
        try:
            with safe_open(typed_path(path), framework="pt") as file:
                metadata, own = file.metadata() or {}, None
                record = json.loads(metadata["h3"])
                video, audio = (file.get_tensor(name).clone().float() for name in ("video", "audio"))
                if "own_sound" in metadata:
                    rate, spans = json.loads(metadata["own_sound"])
                    samples = file.get_tensor("own_sound").clone().float().view(2, -1).numpy()
                    if rate not in RATES or not all(0 <= start <= end < math.inf for start, end in spans):
                        raise ValueError("its own sound is damaged.")
                    own = OwnSound(samples, int(rate), tuple((float(start), float(end)) for start, end in spans))
        except (SafetensorError, OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{path} is not a file of latents from h3: {one_line(error)}") from None
        return cls(video, audio, Record.from_json(record, path), own)


def latents_beside(clip: Path) -> list[Path]:
    """NAME.latents.safetensors, and NAME.2.latents.safetensors and so on, which are used when that name is taken."""
    numbered = sorted(clip.parent.glob(f"{escape(clip.stem)}.[0-9]*{SUFFIX}"))
    return [path for path in (clip.with_suffix(SUFFIX), *numbered) if path.is_file()]


def free_latents_name(clip: Path) -> Path:
    """The first of those names that nothing has."""
    names = (clip.with_suffix(SUFFIX if number == 1 else f".{number}{SUFFIX}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def latents_of(clip: Path) -> Path | None:
    """The file of latents beside an MP4 that it was decoded from. One left by another take does not count."""
    for path in latents_beside(clip):
        with suppress(SafetensorError, OSError, KeyError, ValueError), safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            if "clip_sha256" in metadata:
                if metadata["clip_sha256"] == _sha256(clip):
                    return path
            elif Record.from_json(json.loads(metadata["h3"]), path) == Record.read(clip):
                return path
    return None


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def to_rows(video: Tensor, patch: Grid) -> Tensor:
    """(channels, t, h, w) to the DiT's (rows, channels * cells in a patch)."""
    split = [n for cells, size in zip(video.shape[1:], patch, strict=True) for n in (cells // size, size)]
    return video.reshape(-1, *split).permute(1, 3, 5, 0, 2, 4, 6).reshape(-1, len(video) * math.prod(patch))


def from_rows(rows: Tensor, grid: Grid, patch: Grid) -> Tensor:
    cells = [count * size for count, size in zip(grid, patch, strict=True)]
    return rows.reshape(*grid, -1, *patch).permute(3, 0, 4, 1, 5, 2, 6).reshape(-1, *cells)
