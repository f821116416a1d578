"""Qwen3-VL's vision tower: from the patches of a picture or a video to rows for the language model."""

import math

import torch
from torch import Tensor
from torch.nn.functional import gelu, interpolate, layer_norm, linear

from h3.checkpoint.tensors import Tensors, upload
from h3.models.encoders.patches import Sight
from h3.models.encoders.qwen_attention import RotaryAttention, frequencies
from h3.models.encoders.qwen_config import TOWER, TowerConfig

_EPS = 1e-6


class VisionTower:
    """Its weights are on the device for as long as it lives."""

    def __init__(self, config: TowerConfig, tensors: Tensors, device: torch.device, dtype: torch.dtype) -> None:
        self._config, self._device, self._dtype = config, device, dtype
        self._weights = {name.removeprefix(TOWER): upload(tensors.read(name), device, dtype) for name in config.shapes}

    def __call__(self, sight: Sight) -> list[Tensor]:
        """Each is (tokens, text_dim): the tokens' embeddings, then what each of the first layers' outputs gains.

        Each group of frames attends only to itself.
        """
        config, weights = self._config, self._weights
        patches = sight.patches(self._device).to(self._dtype)
        x = linear(patches, weights["patch_embed.proj.weight"].flatten(1), weights["patch_embed.proj.bias"])
        x += self._places(sight)
        attend, deep = RotaryAttention(self._angles(sight), causal=False), []
        for number in range(config.depth):
            block = f"blocks.{number}."
            qkv = self._linear(f"{block}attn.qkv", self._norm(f"{block}norm1", x))
            x += self._linear(f"{block}attn.proj", attend(*qkv.unflatten(2, (3, config.num_heads, -1)).unbind(2)))
            del qkv
            x += self._mlp(f"{block}mlp.", self._norm(f"{block}norm2", x), "tanh")
            if number in config.deepstack_visual_indexes:
                merger = f"deepstack_merger_list.{config.deepstack_visual_indexes.index(number)}."
                deep.append(self._mlp(merger, self._norm(f"{merger}norm", self._merged(x))))
        return [self._mlp("merger.", self._merged(self._norm("merger.norm", x))), *deep]

    def _places(self, sight: Sight) -> Tensor:
        """(patches, hidden): the learned grid of positions, stretched over the picture."""
        table = self._weights["pos_embed.weight"].float()
        side = math.isqrt(len(table))
        grid = interpolate(table.T.view(1, -1, side, side), sight.grid, mode="bilinear", align_corners=True)
        return sight.in_order(grid[0].permute(1, 2, 0).to(self._dtype))

    def _angles(self, sight: Sight) -> Tensor:
        config = self._config
        places = sight.in_order(torch.cartesian_prod(*map(torch.arange, sight.grid)).view(*sight.grid, 2))
        turns = frequencies(config.hidden_size // config.num_heads // 4, config.rope_theta)
        return (places[..., None] * turns).flatten(1).to(self._device)

    def _merged(self, x: Tensor) -> Tensor:
        return x.view(-1, x.shape[-1] * self._config.spatial_merge_size**2)

    def _mlp(self, prefix: str, x: Tensor, approximate: str = "none") -> Tensor:
        return self._linear(
            f"{prefix}linear_fc2", gelu(self._linear(f"{prefix}linear_fc1", x), approximate=approximate)
        )

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return linear(x, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return layer_norm(x, x.shape[-1:], self._weights[f"{name}.weight"], self._weights[f"{name}.bias"], _EPS)
