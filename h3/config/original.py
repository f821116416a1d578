"""The configs in MiniMax's own FL2VA and Ref2VA folders, restated as diffusers has them."""

from collections.abc import Callable
from typing import Any

Config = dict[str, Any]

_DIT_NAMES = {
    "token_refiner_num_layers": "num_refiner_layers",
    "ffn_hidden_size": "ffn_dim",
    "latents_dim": "in_channels",
    "audio_latents_dim": "audio_in_channels",
    "timestep_input_dim": "freq_dim",
    "time_embed_hidden_size": "time_embed_hidden_dim",
    "rope_inv_freq_len": "rope_freq_dim",
}
_DIT_DERIVED = ("adaln_out_features", "final_adaln_out_features")


def convert(part: str, read: Callable[[str], Config]) -> Config:
    """`read` opens a JSON file by its path inside the folder. What MiniMax fixes in code is diffusers' default."""
    if part == "transformer":
        config = read("transformer/config.json")
        return {_DIT_NAMES.get(key, key): value for key, value in config.items() if key not in _DIT_DERIVED}
    if part == "vae":
        return _video_vae(read("video_vae/config.json"), read("video_vae/source/config.json"))
    if part == "audio_vae":
        return _audio_vae(read("audio_vae/config.json"), read("audio_vae/metadata.json")["metadata"]["kwargs"])
    return read(f"{part}/config.json")


def _video_vae(outer: Config, source: Config) -> Config:
    decoder = source["vit_decoder_kwargs"]
    return {
        **{key: outer[key] for key in ("latent_channels", "latents_mean", "latents_std")},
        "clip_length": outer["vae_clip_length"],
        "token_drop": outer["vae_token_drop"],
        "block_out_channels": [source["ch"] * factor for factor in source["ch_mult"]],
        "layers_per_block": source["num_res_blocks"],
        "spatial_downsample_factors": source["space_down"],
        "temporal_downsample_factors": source["time_down"],
        "spatial_padding_mode": source["padding_mode"],
        "decoder_num_layers": decoder["num_layers"],
        "decoder_num_attention_heads": decoder["heads"],
        "decoder_attention_head_dim": decoder["dim_head"],
        "decoder_rope_theta": decoder["rope_theta"],
        "decoder_rope_dim_ratio": decoder["rope_dim_ratio"],
    }


def _audio_vae(outer: Config, source: Config) -> Config:
    return {
        **{key: outer[key] for key in ("latent_channels", "latents_mean", "latents_std")},
        **{key: source[key] for key in ("encoder_dim", "encoder_rates", "latent_dim", "decoder_dim", "decoder_rates")},
        "sampling_rate": outer["sample_rate"],
        "decoder_kernel_sizes": [2 * rate - rate % 2 for rate in source["decoder_rates"]],
    }
