"""How other packagings name and order the tensors that diffusers has. No torch."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from h3.config.file_settings import QkvOrder

Holds = Literal["dit", "text_encoder", "vae", "audio_vae"]

TIME_TABLE = "adaln_t_table"  # what a pruned DiT has in place of its time embedder

_PREFIX = re.compile(r"^(model\.diffusion_model\.|diffusion_model\.|text_encoders\.llm\.)")
_LANDMARKS: dict[Holds, str] = {
    "dit": r"token_refiner\.final_norm\.weight|audio_patch_proj\.weight",
    "text_encoder": r"model\.language_model\.layers\.49\.self_attn\.q_norm\.weight",
    "vae": r"decoder\.register_tokens",
    "audio_vae": r"pre_block\.attn\.q_bias",
}

# (a pattern of diffusers' name, MiniMax's name for it)
_DIT = (
    (r"^transformer_blocks\.", "blocks."),
    (r"^token_refiner\.refiner_blocks\.", "token_refiner.blocks."),
    (r"\.attn\.to_[qkv]\.", ".attn.qkv_proj."),
    (r"\.attn\.norm_([qk])\.", r".attn.\1_norm."),
    (r"\.attn\.to_out\.0\.", ".attn.out_proj."),
    (r"\.ff\.net\.0\.proj\.", ".mlp.fc1."),
    (r"\.ff\.net\.2\.", ".mlp.fc2."),
    (r"^proj_in\.", "video_patch_proj."),
    (r"^audio_proj_in\.", "audio_patch_proj."),
    (r"^context_embedder\.", "condition_proj."),
    (r"^time_embedder\.linear_1\.", "time_embedder.proj_in."),
    (r"^time_embedder\.linear_2\.", "time_embedder.proj_out."),
    (r"^norm_out\.norm\.", "final_layer.norm."),
    (r"^norm_out\.linear\.", "final_layer.adaln_proj.linear."),
    (r"^proj_out\.", "final_layer.video_out."),
    (r"^audio_proj_out\.", "final_layer.audio_out."),
)
_VAE = (
    (r"\.down_blocks\.", ".down."),
    (r"\.resnets\.", ".block."),
    (r"\.conv_shortcut\.", ".nin_shortcut."),
    (r"\.downsamplers\.0\.", ".downsample."),
    (r"^decoder\.proj_in\.", "decoder.x_embedder."),
    (r"\.attn\.to_[qkv]\.", ".attn.to_qkv."),
    (r"\.attn\.to_out\.0\.", ".attn.to_out."),
    (r"\.ff\.net\.0\.proj\.", ".ff.w1."),
    (r"\.ff\.net\.2\.", ".ff.w2."),
)
# Recomputed, left over from training, or repeated from the config.
SPARE = ("rope.inv_freq", "decoder.mask_token", "latents_mean", "latents_std")


@dataclass(frozen=True)
class Runs:
    """Which rows of a fused matrix to take. Its rows are `groups` equal groups, each of `parts` equal runs.

    K of a stacked QKV is Runs(1, 3, (1,)), and of one interleaved head by head, Runs(heads, 3, (1,)). With several
    numbers in `take`, those parts follow one another: Runs(1, 2, (1, 0)) swaps the halves.
    """

    groups: int
    parts: int
    take: tuple[int, ...]

    def stored_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0] // len(self.take) * self.parts, *shape[1:])


def plain_name(name: str) -> str:
    """Without a packager's prefix, and with the text encoder's two towers where transformers has them."""
    name = re.sub(r"^visual\.", "model.visual.", _PREFIX.sub("", name))
    return re.sub(r"^model\.(?=layers\.|embed_tokens\.|norm\.)", "model.language_model.", name)


def part_held(names: Collection[str]) -> Holds | None:
    """Which of H3's parts has tensors of these plain names."""
    return next((part for part, mark in _LANDMARKS.items() if any(re.fullmatch(mark, name) for name in names)), None)


def is_original(names: Collection[str]) -> bool:
    marks = (".attn.qkv_proj.", ".attn.to_qkv.", "_patch_proj.", "time_embedder.proj_in.")
    return any(mark in name for name in names for mark in marks)


def original_name(name: str, order: QkvOrder, heads: int) -> tuple[str, Runs | None]:
    """MiniMax's tensor that holds the DiT's or the video VAE's `name`, and which of its rows those are."""
    runs = None
    if letter := re.search(r"\.attn\.to_([qkv])\.", name):
        runs = Runs(heads if order == "interleaved" else 1, 3, ("qkv".index(letter[1]),))
    elif ".ff.net.0.proj." in name:
        runs = Runs(1, 2, (1, 0))  # MiniMax has the gate first, and diffusers the value
    for pattern, replacement in _VAE if name.startswith(("encoder.", "decoder.")) else _DIT:
        name = re.sub(pattern, replacement, name)
    return name, runs
