"""Pictures to latents through diffusers' encoder; latents to frames through our decoder, a chunk at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKLMiniMaxH3
from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution
from torch import Tensor

from h3.checkpoint.modules import empty, fill, hollow, shapes_of
from h3.checkpoint.tensors import Tensors, Wanted
from h3.errors import NonFiniteError
from h3.kernels.block import BlockKernels
from h3.models.encoders.tile_decoder import TileDecoder
from h3.models.encoders.tiles import Axis, fade_in, stitch
from h3.parallel.world import World

PIXEL_MEAN, PIXEL_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's
_POSTERIOR_SEED = 42  # MiniMax's pipeline samples the encoder's output with this seed, whatever the request's
_TILES_AT_ONCE = 14  # 25,000 rows fill an H100, and need 2 GiB


class VideoVae:
    def __init__(self, config: dict[str, Any], kernels: BlockKernels, device: torch.device, dtype: torch.dtype) -> None:
        """`dtype` is the decoder's. The encoder is always float32."""
        self._model = hollow(lambda: AutoencoderKLMiniMaxH3.from_config(config))
        self._kernels, self._device, self._dtype = kernels, device, dtype
        self._decoder: TileDecoder | None = None
        self.tiles_at_once = _TILES_AT_ONCE
        self._mean, self._std, self._pixel_mean, self._pixel_std = (
            torch.tensor(values, device=device).view(-1, 1, 1, 1)
            for values in (self._model.config.latents_mean, self._model.config.latents_std, PIXEL_MEAN, PIXEL_STD)
        )

    @property
    def wanted(self) -> Wanted:
        return Wanted(shapes_of(self._model))

    def encode(self, frames: np.ndarray, tensors: Tensors) -> Tensor:
        """uint8 (T, H, W, 3), T being 1 or 17n + 5, to float32 (channels, t, h, w) on the CPU."""
        return self.draw(self.moments(frames, tensors))

    def moments(self, frames: np.ndarray, tensors: Tensors) -> Tensor:
        """Each latent's mean and log variance, (2 * channels, t, h, w). A long video's are joined before `draw`."""
        try:
            for name in ("encoder", "quant_conv"):
                fill(getattr(self._model, name), tensors, f"{name}.", self._device, torch.float32)
            pixels = torch.tensor(frames, device=self._device).permute(3, 0, 1, 2).float()
            pixels.div_(255).sub_(self._pixel_mean).div_(self._pixel_std)
            return self._model.encode(pixels[None]).latent_dist.parameters[0]
        finally:
            empty(self._model)

    def draw(self, moments: Tensor) -> Tensor:
        """Sample latents from `moments` and normalise them: float32 (channels, t, h, w) on the CPU."""
        posterior = DiagonalGaussianDistribution(moments[None])
        # MiniMax's pipeline rounds the sample through float16.
        sample = posterior.sample(torch.Generator().manual_seed(_POSTERIOR_SEED))[0].half().float()
        return ((sample - self._mean.to(sample)) / self._std.to(sample)).cpu()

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
        model = self._model
        stride, skipped = model.tokens_chunk_size, model.frame_pre_padding
        span = stride * model.temporal_compression_ratio
        tail = None
        for start in range(0, latents.shape[1] - model.token_overlap, stride):
            chunk = latents[:, start : start + stride + model.token_overlap].contiguous()
            if self._device.type == "cuda" and not chunk.is_cuda:
                # Pinned first: a copy from ordinary host memory would wait for the GPU.
                chunk = chunk.pin_memory().to(self._device, non_blocking=True)
            pixels = self._frames(chunk.to(self._device) * self._std + self._mean, tensors, world)
            body = pixels[:, skipped:span]
            if tail is not None:
                fade_in(body, tail, model.frame_overlap, dim=-3)
            tail = pixels[:, span + skipped :].clone()
            yield body
        if tail is not None and tail.shape[1]:
            yield tail

    def _frames(self, latents: Tensor, tensors: Tensors, world: World) -> Tensor:
        if self._decoder is None:
            self._decoder = TileDecoder(self._model.config, tensors, self._kernels, self._device, self._dtype)
        scale = self._model.spatial_compression_ratio
        down, across = (Axis.covering(cells * scale, scale) for cells in latents.shape[2:])
        tiles = torch.stack(
            [
                latents[:, :, top // scale : (top + down.size) // scale, left // scale : (left + across.size) // scale]
                for top in down.starts
                for left in across.starts
            ]
        )
        own = tiles[world.shard(len(tiles))]
        batches = [self._decoder(batch) for batch in own.split(self.tiles_at_once) if len(batch)]
        if world.size > 1:
            shape = (0, 3, latents.shape[1] * self._model.temporal_compression_ratio, down.size, across.size)
            pixels = torch.cat([own.new_empty(shape, dtype=self._dtype), *batches])
            with world.collectives():
                batches = [world.gather(pixels, world.counts(len(tiles)))]
        return stitch([tile for batch in batches for tile in batch], down, across)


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
