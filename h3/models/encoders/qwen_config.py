"""The sizes of Qwen3-VL's language model and vision tower, and the tensors that follow from them. No torch."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from h3.checkpoint.wanted import Shapes, Wanted
from h3.errors import CheckpointError

LAYERS = 50  # H3 is conditioned on this layer's output, before any final norm
LANGUAGE, TOWER = "model.language_model.", "model.visual."
EMBEDDING = f"{LANGUAGE}embed_tokens.weight"


@dataclass(frozen=True)
class LanguageConfig:
    """The defaults are the released model's."""

    vocab_size: int = 151_936
    hidden_size: int = 5120
    intermediate_size: int = 25_600
    num_hidden_layers: int = 64
    num_attention_heads: int = 64
    num_key_value_heads: int = 8
    head_dim: int = 128
    rms_norm_eps: float = 1e-6
    rope_theta: float = 5e6
    mrope_section: tuple[int, ...] = (24, 20, 20)  # how many of RoPE's frequencies follow time, height and width

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        fixed = {"hidden_act": "silu", "attention_bias": False, "rope_type": "default"}
        sizes = cls(**_known(cls, config.get("text_config", {}), fixed))
        if (found := sizes.num_hidden_layers) < LAYERS:
            raise CheckpointError(f"H3 reads layer {LAYERS} of its text encoder, and this one has {found} layers.")
        return sizes

    def matrices(self, layer: int) -> Shapes:
        """In the order in which a layer uses them."""
        hidden, wide = self.hidden_size, self.intermediate_size
        queries, keys = self.num_attention_heads * self.head_dim, self.num_key_value_heads * self.head_dim
        shapes = {
            "self_attn.q": (queries, hidden),
            "self_attn.k": (keys, hidden),
            "self_attn.v": (keys, hidden),
            "self_attn.o": (hidden, queries),
            "mlp.gate": (wide, hidden),
            "mlp.up": (wide, hidden),
            "mlp.down": (hidden, wide),
        }
        return {f"{LANGUAGE}layers.{layer}.{name}_proj.weight": shape for name, shape in shapes.items()}

    def gains(self, layer: int) -> Shapes:
        """Of the norms before attention, on Q, on K and before the MLP."""
        sizes = {
            "input_layernorm": self.hidden_size,
            "self_attn.q_norm": self.head_dim,
            "self_attn.k_norm": self.head_dim,
            "post_attention_layernorm": self.hidden_size,
        }
        return {f"{LANGUAGE}layers.{layer}.{name}.weight": (size,) for name, size in sizes.items()}

    @property
    def layer_elements(self) -> int:
        return sum(map(math.prod, [*self.matrices(0).values(), *self.gains(0).values()]))

    @property
    def shapes(self) -> Shapes:
        shapes: dict[str, tuple[int, ...]] = {EMBEDDING: (self.vocab_size, self.hidden_size)}
        for layer in range(LAYERS):
            shapes |= {**self.matrices(layer), **self.gains(layer)}
        return shapes


@dataclass(frozen=True)
class TowerConfig:
    """The defaults are the released model's."""

    depth: int = 27
    hidden_size: int = 1152
    intermediate_size: int = 4304
    out_hidden_size: int = 5120
    num_heads: int = 16
    patch_size: int = 16
    temporal_patch_size: int = 2
    spatial_merge_size: int = 2  # a square of this many patches a side becomes one token
    num_position_embeddings: int = 2304  # a square grid, stretched over each picture
    deepstack_visual_indexes: tuple[int, ...] = (8, 16, 24)  # blocks whose outputs also reach the language model
    rope_theta: float = 1e4

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        fixed = {"hidden_act": "gelu_pytorch_tanh", "in_channels": 3}
        return cls(**_known(cls, config.get("vision_config", {}), fixed))

    @property
    def shapes(self) -> Shapes:
        hidden, wide, merged = self.hidden_size, self.intermediate_size, self.hidden_size * self.spatial_merge_size**2
        layers: dict[str, tuple[int, ...]] = {
            "patch_embed.proj": (hidden, 3, self.temporal_patch_size, self.patch_size, self.patch_size)
        }
        for block in (f"blocks.{n}." for n in range(self.depth)):
            layers |= {f"{block}norm1": (hidden,), f"{block}norm2": (hidden,)}
            layers |= {f"{block}attn.qkv": (3 * hidden, hidden), f"{block}attn.proj": (hidden, hidden)}
            layers |= {f"{block}mlp.linear_fc1": (wide, hidden), f"{block}mlp.linear_fc2": (hidden, wide)}
        deep = {f"deepstack_merger_list.{n}.": merged for n in range(len(self.deepstack_visual_indexes))}
        for merger, normed in ({"merger.": hidden} | deep).items():
            layers |= {f"{merger}norm": (normed,), f"{merger}linear_fc1": (merged, merged)}
            layers[f"{merger}linear_fc2"] = (self.out_hidden_size, merged)
        shapes: dict[str, tuple[int, ...]] = {f"{TOWER}pos_embed.weight": (self.num_position_embeddings, hidden)}
        for name, shape in layers.items():
            shapes |= {f"{TOWER}{name}.weight": shape, f"{TOWER}{name}.bias": shape[:1]}
        return shapes


def wanted_of_text_encoder(config: Mapping[str, Any]) -> Wanted:
    return Wanted({**TowerConfig.of(config).shapes, **LanguageConfig.of(config).shapes}, _unused)


def _unused(name: str) -> bool:
    layer = re.match(r"model\.language_model\.layers\.(\d+)\.", name)
    return int(layer[1]) >= LAYERS if layer else name in ("lm_head.weight", f"{LANGUAGE}norm.weight")


def _known(kind: type, table: Mapping[str, Any], fixed: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of `table` that are fields of `kind`. Those in `fixed` can have only the value given there."""
    # transformers 4 wrote rope_scaling, and 5 writes rope_parameters.
    flat = {**table, **(table.get("rope_scaling") or {}), **(table.get("rope_parameters") or {})}
    for key, value in fixed.items():
        if flat.get(key, value) != value:
            raise CheckpointError(f"The text encoder's config has {key} = {flat[key]!r}. H3's has {value!r}.")
    given = {field.name: flat[field.name] for field in fields(kind) if field.name in flat}
    return {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
