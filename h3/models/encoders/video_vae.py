"""Pictures to latents and latents to frames, in tiles and a chunk of frames at a time."""

import math
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from h3.checkpoint.tensors import Tensors, Wanted
from h3.errors import NonFiniteError
from h3.kernels.block import BlockKernels
from h3.models.encoders.tile_decoder import TileDecoder
from h3.models.encoders.tile_encoder import TileEncoder
from h3.models.encoders.tiles import Axis, cut, fade_in, stitch
from h3.models.encoders.vae_shapes import VideoVaeConfig
from h3.parallel.world import World

PIXEL_MEAN, PIXEL_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's
_POSTERIOR_SEED = 42  # MiniMax's pipeline samples the encoder's output with this seed, whatever the request's
_TILES_AT_ONCE = 14  # 25,000 rows fill an H100, and need 2 GiB
_STILL_TILES, _MOVING_TILES = 7, 2  # encoded at once in float16, which then needs less memory than one in float32


class VideoVae:
    def __init__(self, config: dict[str, Any], kernels: BlockKernels, device: torch.device, dtype: torch.dtype) -> None:
        self._config = VideoVaeConfig.read(config)
        self._kernels, self._device, self._dtype = kernels, device, dtype
        self._decoder: TileDecoder | None = None
        self._loading, self._bits = threading.Lock(), 16
        self.tiles_at_once = _TILES_AT_ONCE
        self._mean, self._std, self._pixel_mean, self._pixel_std = (
            torch.tensor(values, device=device).view(-1, 1, 1, 1)
            for values in (self._config.latents_mean, self._config.latents_std, PIXEL_MEAN, PIXEL_STD)
        )

    @property
    def wanted(self) -> Wanted:
        return Wanted({**self._config.encoder_shapes, **self._config.decoder_shapes})

    def encode(self, frames: np.ndarray, tensors: Tensors) -> Tensor:
        """uint8 (T, H, W, 3), T being 1 or 17n + 5, to float32 (channels, t, h, w) on the CPU."""
        return self.draw(self.moments(frames, tensors))

    def moments(self, frames: np.ndarray, tensors: Tensors) -> Tensor:
        """Each latent's mean and log variance, (2 * channels, t, h, w). A long video's are joined before `draw`."""
        config, length = self._config, self._config.clip_length
        encoder = TileEncoder(config, tensors, self._kernels, self._device, self._dtype)
        if len(frames) == 1:
            return self._chunk_moments(frames, encoder)
        # MiniMax fills the last chunk with its last frame, and drops the last latents. The encoder is causal, so
        # only the frames before those matter: 5 of the 17.
        chunks = math.ceil(len(frames) / length)
        needed = (chunks - 1) * length + (math.ceil(length / config.pace) - config.token_drop - 1) * config.pace + 1
        numbers = np.minimum(np.arange(needed), len(frames) - 1)
        parts = (frames[numbers[start : start + length]] for start in range(0, needed, length))
        return torch.cat([self._chunk_moments(part, encoder) for part in parts], 1)

    def _chunk_moments(self, frames: np.ndarray, encoder: TileEncoder) -> Tensor:
        scale = self._config.scale
        down, across = (Axis.covering(side, scale) for side in frames.shape[1:3])
        tiles = cut(self._to_device(torch.tensor(frames)).movedim(-1, 0), down, across)
        count = 1 if encoder.dtype == torch.float32 else _STILL_TILES if len(frames) == 1 else _MOVING_TILES
        moments: list[Tensor] = []
        for first in range(0, len(tiles), count):
            pixels = torch.stack(tiles[first : first + count]).float().div_(255)
            moments += encoder(pixels.sub_(self._pixel_mean).div_(self._pixel_std).movedim(1, -1).contiguous())
        return stitch(moments, down.in_cells(scale), across.in_cells(scale))

    def draw(self, moments: Tensor) -> Tensor:
        """Sample latents from `moments` and normalise them: float32 (channels, t, h, w) on the CPU."""
        mean, log_variance = moments.cpu().chunk(2)
        noise = torch.randn(mean.shape, generator=torch.Generator().manual_seed(_POSTERIOR_SEED))
        sample = mean + (0.5 * log_variance.clamp(-30, 20)).exp() * noise
        return (sample.half().float() - self._mean.cpu()) / self._std.cpu()  # MiniMax rounds through float16

    def set_decoder_bits(self, bits: int) -> None:
        """16, or 8 for INT8 products. A decoder that was loaded for the other is freed."""
        with self._loading:
            if bits != self._bits:
                self._bits, self._decoder = bits, None

    def load_decoder(self, tensors: Tensors) -> TileDecoder:
        """Put the decoder on the device, unless it is there. Any thread may call this ahead of `decode`."""
        with self._loading:
            if self._decoder is None:
                self._decoder = TileDecoder(self._config, tensors, self._kernels, self._device, self._dtype, self._bits)
                if self._device.type == "cuda":
                    torch.cuda.current_stream(self._device).synchronize()
            return self._decoder

    def decode(self, latents: Tensor, tensors: Tensors, world: World | None = None) -> Iterator[np.ndarray]:
        """float32 (channels, t, h, w) to uint8 (frames, H, W, 3), in runs of about 17 frames, on every rank."""
        # Frames are handed over one chunk late, once the next is queued, so that the GPU works while the caller does.
        waiting = None
        for pixels in self._chunks(latents, tensors, world or World()):
            sent = _ToHost(pixels * self._pixel_std + self._pixel_mean)
            if waiting:
                yield waiting.frames()
            waiting = sent
        if waiting:
            yield waiting.frames()

    def _chunks(self, latents: Tensor, tensors: Tensors, world: World) -> Iterator[Tensor]:
        """Each chunk of 5 latent frames is decoded with the next 2, whose 5 frames fade into the next chunk."""
        config, decoder = self._config, self.load_decoder(tensors)
        stride = math.ceil(config.clip_length / config.pace)
        skipped, overlap = -config.clip_length % config.pace, -config.token_drop % stride
        span, tail = stride * config.pace, None
        for start in range(0, latents.shape[1] - overlap, stride):
            chunk = self._to_device(latents[:, start : start + stride + overlap].contiguous())
            pixels = self._frames(chunk * self._std + self._mean, decoder, world)
            body = pixels[:, skipped:span]
            if tail is not None:
                fade_in(body, tail, tail.shape[1], dim=-3)
            tail = pixels[:, span + skipped :].clone()
            yield body
        if tail is not None and tail.shape[1]:
            yield tail

    def _frames(self, latents: Tensor, decoder: TileDecoder, world: World) -> Tensor:
        scale = self._config.scale
        down, across = (Axis.covering(cells * scale, scale) for cells in latents.shape[2:])
        tiles = torch.stack(cut(latents, down.in_cells(scale), across.in_cells(scale)))
        own = tiles[world.shard(len(tiles))]
        batches = [decoder(batch) for batch in own.split(self.tiles_at_once) if len(batch)]
        if world.size > 1:
            shape = (0, 3, latents.shape[1] * self._config.pace, down.size, across.size)
            pixels = torch.cat([own.new_empty(shape, dtype=self._dtype), *batches])
            with world.collectives():
                batches = [world.gather(pixels, world.counts(len(tiles)))]
        return stitch([tile for batch in batches for tile in batch], down, across)

    def _to_device(self, values: Tensor) -> Tensor:
        if self._device.type == "cuda" and not values.is_cuda:
            # Pinned first: a copy from ordinary host memory would wait for the GPU.
            return values.pin_memory().to(self._device, non_blocking=True)
        return values.to(self._device)


class _ToHost:
    """Frames on their way from the device."""

    def __init__(self, pixels: Tensor) -> None:
        """`pixels` is float32 (3, frames, H, W), with 0 for black and 1 for white."""
        self._finite = pixels.sum().isfinite().to("cpu", non_blocking=True)
        levels = pixels.clamp_(0, 1).mul_(255).round_().to(torch.uint8)
        self._frames = levels.permute(1, 2, 3, 0).contiguous().to("cpu", non_blocking=True)
        self._arrived = torch.cuda.current_stream(pixels.device).record_event() if pixels.is_cuda else None

    def frames(self) -> np.ndarray:
        if self._arrived:
            self._arrived.synchronize()
        if not self._finite:
            raise NonFiniteError("The video decoder gave NaN or infinity.")
        return self._frames.numpy()
