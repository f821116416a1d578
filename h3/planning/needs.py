"""Estimates of the memory and the arithmetic that each stage of a job needs on one GPU, in bytes and FLOPs.

A memory estimate adds up the tensors that are alive together at the stage's peak.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from h3.checkpoint.model_configs import DitConfig
from h3.config.settings import Settings
from h3.core.geometry import Geometry, Size
from h3.models.encoders.qwen_config import LanguageConfig
from h3.models.encoders.vae_shapes import VideoVaeConfig
from h3.models.offload.split import SLOTS

TILE, TILE_STEP = 256, 192  # the video VAE's, in pixels

_UNPACKING = 200 << 20  # the float32 temporaries of one piece of a quantised weight
_WORKSPACES = 100 << 20  # cuBLAS's and cuDNN's, and the DiT's layers outside the blocks
_AUDIO_WEIGHTS = 850 << 20  # at the released size: both networks, and the copies that loading them makes


@dataclass(frozen=True)
class Weights:
    """The sizes of the DiT's blocks, in bytes."""

    stored: tuple[int, ...]  # of each block, in its file
    resting: tuple[int, ...]  # of each block once it is loaded, on the device or in pinned memory
    packed: bool = False  # they stay quantised once loaded, and are unpacked at each use
    lora: int = 0  # the most bytes that LoRAs add to one block
    rank: int = 0  # the largest total rank of the LoRAs on one linear layer
    packed_vae: bool = False
    eight_bit: str | None = None  # "int8" or "fp8", if the file's values can be multiplied as they are


@dataclass(frozen=True)
class Needs:
    config: DitConfig
    parts: Mapping[str, Mapping[str, Any]]  # the configs of text_encoder, vae and audio_vae; {} is the released one
    geometry: Geometry
    weights: Weights
    settings: Settings
    item: int  # bytes in one element of an activation: 2 or 4
    canvas: Size
    frames: int
    text_rows: int
    given_rows: int = 0
    media: tuple[tuple[int, int, int], ...] = ()  # frames, height and width of each given picture and video
    gpus: int = 1
    slots: int = 5  # sets of AdaLN values at each step; a soft mask adds one for each of its levels

    @property
    def rows(self) -> int:
        video = math.prod(self.geometry.grid(self.canvas, self.geometry.latent_frames(self.frames)))
        return self.text_rows + self.given_rows + 2 * self.geometry.audio_latents(self.frames) + video

    @property
    def _widest_matrix(self) -> int:
        """Bytes of a block's largest matrix once unpacked: the MLP's first, which holds both halves of SwiGLU."""
        return 2 * self.config.ffn_dim * self.config.hidden_size * self.item

    def blocks(self, count: int) -> int:
        """Bytes that the first `count` blocks take on the device, with their LoRAs."""
        return sum(self.weights.resting[:count]) + count * self.weights.lora

    def denoise(self, chunks: int, streamed: bool) -> int:
        """Peak bytes of sampling, not counting the blocks that stay on the device.

        Attention and the MLP run in `chunks` pieces. If `streamed`, the other blocks pass through the device.
        """
        config, settings, item, weights = self.config, self.settings, self.item, self.weights
        hidden, inner, wide = config.hidden_size, config.num_attention_heads * config.attention_head_dim, config.ffn_dim
        # `rows` are this rank's. `taken` is the bytes in one element of a linear layer's input.
        rows, taken = math.ceil(self.rows / self.gpus), 1 if settings.eight_bit_linear else item
        share = math.ceil(config.num_attention_heads / chunks) / config.num_attention_heads

        # `attention`, `out`, `mlp` and `ends` are bytes for each row, at four points of a forward. Attention holds 7
        # tensors of width `inner`: Q, K and V before RoPE and after it, and the output. Several ranks add send and
        # receive buffers, and more if they replay CUDA graphs, which they do for short sequences only.
        graphs = settings.parallel.graphs and self.rows * config.num_attention_heads <= 800_000 * self.gpus
        copies = 7 if self.gpus == 1 else 16 if graphs else 12
        attention = share * inner * (copies * item + (2 if settings.attention.bits == 8 else 0))
        if settings.attention.sparse:
            attention += share * config.num_attention_heads * self.rows / 64 * 6 / settings.attention.sparse.query_block
        attention += hidden * taken + (inner * item if chunks > 1 else 0)
        out = hidden * (taken + item) + inner * (item + (1 if settings.eight_bit_linear else 0)) + weights.rank * item
        mlp = hidden * item + wide * (2 * item + taken) / chunks
        ends = hidden * (item + 4)
        # One matrix at a time is unpacked or reordered. In chunks, the MLP's two are held throughout.
        matrix = self._widest_matrix if weights.packed or streamed else 0
        peak = max(
            rows * attention + (matrix * 3 * inner / (2 * wide) * (1 + share) if chunks > 1 else 0),
            rows * max(out, ends),
            rows * mlp + (1.5 * matrix if chunks > 1 else 0),
            rows * (hidden * (item + taken) + 2 * wide * item / chunks) + matrix,
            rows * hidden * item + 2 * matrix + (_UNPACKING if weights.packed else 0),
        )
        # the hidden state, and RoPE's tables
        stream = hidden * item * (4 if settings.cache else 1) + 8 * config.attention_head_dim
        latents = 16 * self.rows * config.in_channels * math.prod(config.patch_size)
        fixed = min(rows, self.text_rows + self.given_rows) * hidden * item
        slots = SLOTS * (max(*weights.stored, *weights.resting) + weights.lora) if streamed else 0
        sampling = rows * stream + latents + fixed + slots + peak
        # Before the first step: the refiner's two blocks pass through, in full precision.
        refiner = (2.4 * (4 * inner + 3 * wide) * hidden + self.text_rows * (3 * (inner + wide) + 2 * hidden)) * item
        return int(max(sampling, refiner) + self.scaled(_WORKSPACES))

    def loading(self) -> int:
        """Peak bytes of one block on its way to its place: as stored, as it will rest, and one matrix unpacked."""
        weights, unpacking = self.weights, 2 * self._widest_matrix + self.scaled(_UNPACKING)
        return max(weights.stored) + max(weights.resting) + weights.lora + unpacking

    def encode(self) -> int:
        """Peak bytes of encoding the prompt and then the given media."""
        return max(self.encode_prompt(), self.encode_media())

    def encode_prompt(self) -> int:
        """The text encoder's layers pass through one at a time."""
        text = self.parts["text_encoder"].get("text_config", {})
        hidden, wide = text.get("hidden_size", 5120), text.get("intermediate_size", 25_600)
        layer = 3 * wide * hidden + 3.6 * hidden**2
        tower = 0.6e9 * (hidden / 5120) ** 2 if self.media else 0
        embedding = text.get("vocab_size", 151_936) * hidden
        words = (
            embedding + tower + max(1.3 * layer, embedding / 2) + self.text_rows * (3 * wide + 10 * hidden)
        ) * self.item
        return int(words + self.scaled(_WORKSPACES))

    @property
    def text_layer(self) -> int:
        """Bytes of one layer of the text encoder. One that stays quantised takes fewer."""
        return LanguageConfig.of(self.parts["text_encoder"]).layer_elements * self.item

    def encode_media(self) -> int:
        width = self.parts["vae"].get("block_out_channels", [128])[0]
        pictures = [
            # A chunk's bytes, and the first level's activations: of one tile in float32, or of a few in float16.
            3 * min(frames, 17) * height * across
            + (72 if frames == 1 else 24 * 19) * width * min(height, TILE) * min(across, TILE)
            for frames, height, across in self.media
        ]
        encoder = 4 * 11_000 * width**2 + max(pictures) if pictures else 0
        return int(max(encoder, self._sound if self.given_rows or self.media else 0) + self.scaled(_WORKSPACES))

    @property
    def video_decoder(self) -> int:
        vae = VideoVaeConfig.read(self.parts["vae"])
        precise = 0 if self.weights.packed_vae else vae.precise_blocks(self.settings.decoder_bits)
        return 16 * vae.width**2 * (precise * self.item + vae.decoder_num_layers - precise)

    @property
    def audio_vae(self) -> int:
        return int(_AUDIO_WEIGHTS * (self.parts["audio_vae"].get("decoder_dim", 1024) / 1024) ** 2)

    def decode(self, tiles_at_once: int) -> int:
        """Peak bytes of decoding, with the weights. Short of room, the sound's VAE is freed before the picture."""
        scale, (width, height) = self.geometry.latent_scale, (self.canvas.width, self.canvas.height)
        tiles = math.prod(max(0, math.ceil((side - TILE) / TILE_STEP)) + 1 for side in (width, height))
        tile, frames = min(width, TILE) * min(height, TILE), 28  # of one chunk
        rotating = self.settings.decoder_bits == 8 and self.item == 4  # in plain torch, with copies of the widest rows
        cell = 8 + (31 if rotating else 23) * self.item  # bytes for each channel of a row
        working = min(tiles, tiles_at_once) * 7 * tile / scale**2 * self._decoder_width * cell
        # This chunk's decoded tiles, and the frames of the chunk before it.
        done = 3 * frames * (tiles * tile * self.item + 1.2 * 4 * width * height)
        picture = self.video_decoder + done + max(working, 3 * frames * 4 * width * height)
        unpacking = 16 * self._decoder_width**2 * self.item + _UNPACKING if self.weights.packed_vae else 0
        if self.settings.decoder_bits == 8:  # the widest matrix is quantised from its float32 copies
            picture = max(picture, self.video_decoder + 5 * 4 * 8 * self._decoder_width**2)
        return int(max(picture + unpacking, self._sound) + self.scaled(_WORKSPACES))

    def host(self) -> int:
        """Bytes of host memory for one rank's AdaLN tables and frames. Python and pinned blocks are not counted."""
        tables = self.settings.steps * self.config.num_layers * 6 * self.slots * self.config.hidden_size * self.item
        pixels = self.frames * self.canvas.width * self.canvas.height + sum(map(math.prod, self.media))
        return 2 * (1 << (tables - 1).bit_length()) + 2 * 3 * pixels

    def block_flops(self, rows: int) -> tuple[int, int]:
        """The FLOPs of one block's linear layers, and of its dense attention."""
        config, inner = self.config, self.config.num_attention_heads * self.config.attention_head_dim
        return 2 * rows * config.hidden_size * (4 * inner + 3 * config.ffn_dim), 4 * rows**2 * inner

    def sampling_flops(self) -> float:
        """One GPU's FLOPs for all steps. 8-bit and sparse work count as the bf16 FLOPs that would take as long."""
        config, attention, steps = self.config, self.settings.attention, self.settings.steps
        linear_flops, dense_flops = self.block_flops(self.rows)
        linear = linear_flops / (1.7 if self.settings.eight_bit_linear else 1)
        dense = dense_flops / (1.3 if attention.bits == 8 else 1)
        sparse = attention.sparse if attention.sparse and self.rows >= attention.sparse.min_rows else None
        calls = float(steps)
        if sparse:
            share = len(sparse.sparse_layers(config.num_layers)) / config.num_layers
            calls -= len(sparse.sparse_steps(steps)) * share * 0.9 * sparse.sparsity
        return config.num_layers * (steps * linear + calls * dense) / self.gpus

    @property
    def _decoder_width(self) -> int:
        vae = self.parts["vae"]
        return vae.get("decoder_num_attention_heads", 32) * vae.get("decoder_attention_head_dim", 64)

    @property
    def _sound(self) -> int:
        samples = 2 * self.geometry.audio_latents(self.frames) * self.geometry.audio_hop
        return self.audio_vae + samples * self.parts["audio_vae"].get("encoder_dim", 64) * 4 * 4

    def scaled(self, nbytes: int) -> int:
        """`nbytes`, which holds for the released model, scaled by the square of this model's width."""
        return int(nbytes * (self.config.hidden_size / DitConfig.hidden_size) ** 2)
