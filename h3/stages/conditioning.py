"""From a prompt and its media to the rows that the DiT is given. The three tasks differ only here."""

import hashlib
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from h3.checkpoint.result_cache import Results
from h3.core.disk_cache import file_stamps
from h3.core.geometry import Geometry
from h3.core.layout import Given, Layout, build_layout
from h3.errors import NonFiniteError
from h3.events import Advance, Monitor
from h3.inputs import Inputs, Item
from h3.models.encoders import text
from h3.parallel.world import World
from h3.stages.background import Background
from h3.stages.residency import Models

TextKey = tuple[str, tuple[bytes, ...]]  # the prompt, and the digests of the media that are shown with it
Streams = tuple[Tensor | None, Tensor | None]  # float32 (channels, t, h, w) and (2, latents, channels)


@dataclass(frozen=True, eq=False)
class Encoded:
    """One keyframe, guide or reference through the VAEs."""

    given: Given
    video: Tensor | None
    audio: Tensor | None


@dataclass(frozen=True, eq=False)
class Conditioning:
    """The encoded prompt and media. It is on the CPU, and does not depend on the seed."""

    text: Tensor  # (text rows, text_dim)
    text_kinds: Tensor  # int64 (text rows,)
    media: tuple[Encoded, ...] = ()
    track: Tensor | None = None  # (2, latents, channels): the start of the clip's own sound

    def layout(self, geometry: Geometry, inputs: Inputs) -> Layout:
        grid = geometry.grid(inputs.canvas, geometry.latent_frames(inputs.frames))
        given = [encoded.given for encoded in self.media]
        return build_layout(self.text_kinds, given, grid, inputs.audio_latents, geometry.patch)


class Conditioner:
    """Encodes prompts and media, and caches the last job's: a new seed reuses both, and a new prompt the media.

    Those of earlier jobs and runs are found on disk. Ranks share the work and send each other the results. Rank 0
    encodes the prompt, so the media are assigned from the last rank backwards.
    """

    def __init__(self, models: Models, world: World | None = None) -> None:
        self._models, self._world = models, world or World()
        self._background = Background(models.device)  # not that of `models`, which may be loading the DiT
        self._media: dict[bytes, Streams] = {}
        self._text: dict[TextKey, tuple[Tensor, Tensor]] = {}

    def __call__(self, prompt: str, inputs: Inputs, monitor: Monitor, *, at_once: bool = False) -> Conditioning:
        """With `at_once`, the VAEs use the GPU while the text encoder waits for its weights to be copied there."""
        world, digests = self._world, [content_digest(item) for item in inputs.media]
        shown = [digest for digest, item in zip(digests, inputs.media, strict=True) if item.labels]
        key = (prompt, tuple(shown))
        owners = [-(number + 1) % world.size for number in range(len(digests))]
        own = {d: item for d, item, owner in zip(digests, inputs.media, owners, strict=True) if owner == world.rank}
        self._media = {digest: self._media[digest] for digest in digests if digest in self._media}
        missing = {digest: item for digest, item in own.items() if digest not in self._media}
        new_text = world.rank == 0 and key not in self._text
        if new_text or missing:
            with monitor.stage("encode", new_text * text.LAYERS + len(missing)) as advance:
                ahead = partial(self._encode_ahead, missing)
                with self._background.doing(ahead, monitor) if at_once and new_text else nullcontext():
                    if new_text:
                        self._text = {key: self._text_of(key, inputs, advance)}
                for digest, item in missing.items():
                    self._media[digest] = self._media.get(digest) or self._streams_of(digest, item)
                    advance(1)
        rows, kinds = world.share(self._text.get(key))
        media, track, patch = [], None, self._models.configs.geometry.patch
        for item, digest, owner in zip(inputs.media, digests, owners, strict=True):
            video, audio = world.share(self._media.get(digest), owner)
            if item.role == "track":
                track = audio[:, : inputs.audio_latents]  # type: ignore[index]
                continue
            grid = None if video is None else tuple(n // size for n, size in zip(video.shape[1:], patch, strict=True))
            frame = item.frame or 0 if item.role == "guide" else 0
            given = Given(item.role, grid, 0 if audio is None else audio.shape[1], frame)  # type: ignore[arg-type]
            media.append(Encoded(given, video, audio))
        return Conditioning(rows, kinds, tuple(media), track)

    def _text_of(self, key: TextKey, inputs: Inputs, advance: Advance) -> tuple[Tensor, Tensor]:
        models, left = self._models, text.LAYERS

        def encode() -> Results:
            nonlocal left
            tokens, left = models.tokeniser(key[0], inputs.items), 0
            rows = models.text_encoder.encode(tokens, models.tensors["text_encoder"], advance)
            return {"rows": finite(rows, "the prompt"), "kinds": tokens.kinds}

        processor = file_stamps(models.configs.processor.glob("*"))
        found = models.results(["text_encoder"], processor)(encode, key, inputs.labels)
        if left:
            advance(left)
        return found["rows"], found["kinds"]

    def _encode_ahead(self, items: dict[bytes, Item], monitor: Monitor) -> None:
        for digest, item in items.items():
            if not (monitor.cancel and monitor.cancel.is_set()):
                self._media[digest] = self._streams_of(digest, item)

    def _streams_of(self, digest: bytes, item: Item) -> Streams:
        if item.latents:
            return torch.from_numpy(item.latents.video), torch.from_numpy(item.latents.audio)
        found = self._models.results(["vae", "audio_vae"])(partial(self._encode, item), digest)
        return found.get("video"), found.get("audio")

    def _encode(self, item: Item) -> Results:
        models, geometry, streams = self._models, self._models.configs.geometry, {}
        if item.frames is not None:
            chunks = max(1, (len(item.frames) - geometry.chunk_latents) // geometry.chunk_frames)
            frames = item.frames[: chunks * geometry.chunk_frames + geometry.chunk_latents]
            streams["video"] = finite(models.video_vae.encode(frames, models.tensors["vae"]), item.name)
        if item.samples is not None:
            streams["audio"] = finite(models.audio_vae.encode(item.samples, models.tensors["audio_vae"]), item.name)
        return streams


def content_digest(item: Item) -> bytes:
    """A cache key made from an item's content, because a file can change and keep its name."""
    digest = hashlib.sha256(item.role.encode())
    for array in (item.frames, item.samples, *(vars(item.latents).values() if item.latents else ())):
        if array is not None:
            digest.update(str(array.shape).encode())
            digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def finite(values: Tensor, source: str) -> Tensor:
    if not values.isfinite().all():
        raise NonFiniteError(f"Encoding {source} gave NaN or infinity. The model's files may be damaged.")
    return values
