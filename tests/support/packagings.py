"""One small model in every packaging, written as each format's owner describes it. Nothing here uses h3's loader."""

import json
import re
import shutil

import gguf
import numpy as np
import torch
from safetensors.torch import load_file, save_file

from tests.support.checkpoints import USUAL, write_checkpoint

HEADS = 2  # of the DiT and of the video decoder

# MiniMax's own configs can describe only VAEs with the released norms, residual blocks and kernel sizes.
SHAPE = USUAL | {
    "vae": {
        "block_out_channels": [32, 32, 32, 64],
        "norm_num_groups": 32,
        "decoder_num_attention_heads": HEADS,
        "decoder_num_layers": 1,
    },
    "audio_vae": {
        "num_attention_heads": 8,
        "resblock_kernel_sizes": [3, 7, 11],
        "resblock_dilation_sizes": [[1, 3, 5]] * 3,
    },
}


def write_source(folder):
    """The diffusers layout, with values that the published 16-bit types hold exactly."""
    write_checkpoint(folder, SHAPE)
    for part, dtype in (("transformer*", torch.bfloat16), ("text_encoder", torch.bfloat16), ("vae", torch.float16)):
        for path in folder.glob(f"{part}/*.safetensors"):
            save_file({name: tensor.to(dtype).float() for name, tensor in load_file(path).items()}, path)
    return folder


def state(folder):
    return {name: tensor for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()}


def save(tensors, path, metadata=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, path, metadata)
    return path


def cast(tensors, dtype):
    return {name: tensor.to(dtype) for name, tensor in tensors.items()}


def fuse(q, k, v, interleaved):
    if not interleaved:
        return torch.cat([q, k, v])
    return torch.cat([piece for head in zip(*(x.chunk(HEADS) for x in (q, k, v)), strict=True) for piece in head])


def gate_first(tensor):
    value, gate = tensor.chunk(2)
    return torch.cat([gate, value])


DIT_WORDS = {
    "transformer_blocks": "blocks",
    "refiner_blocks": "blocks",
    "to_q": "qkv_proj",
    "norm_q": "q_norm",
    "norm_k": "k_norm",
    "to_out.0": "out_proj",
    "ff.net.0.proj": "mlp.fc1",
    "ff.net.2": "mlp.fc2",
    "audio_proj_in": "audio_patch_proj",
    "audio_proj_out": "final_layer.audio_out",
    "proj_in": "video_patch_proj",
    "proj_out": "final_layer.video_out",
    "context_embedder": "condition_proj",
    "linear_1": "proj_in",
    "linear_2": "proj_out",
    "norm_out.norm": "final_layer.norm",
    "norm_out.linear": "final_layer.adaln_proj.linear",
}
VAE_WORDS = {
    "down_blocks": "down",
    "resnets": "block",
    "conv_shortcut": "nin_shortcut",
    "downsamplers.0": "downsample",
    "proj_in": "x_embedder",
    "to_q": "to_qkv",
    "to_out.0": "to_out",
    "net.0.proj": "w1",
    "net.2": "w2",
}


def reword(name, words=DIT_WORDS):
    return re.sub("|".join(rf"\b{re.escape(word)}\b" for word in words), lambda match: words[match[0]], name)


def original(tensors, words, interleaved):
    renamed = {}
    for name, tensor in tensors.items():
        if ".to_q." in name:
            tensor = fuse(*(tensors[name.replace("to_q", x)] for x in ("to_q", "to_k", "to_v")), interleaved)
        if ".to_k." not in name and ".to_v." not in name:
            renamed[reword(name, words)] = gate_first(tensor) if "net.0.proj" in name else tensor
    return renamed


def original_dit(source, part="transformer", interleaved=False):
    return original(state(source / part), DIT_WORDS, interleaved) | {"rope.inv_freq": torch.ones(16)}


def original_vae(source):
    return original(state(source / "vae"), VAE_WORDS, True) | {"decoder.mask_token": torch.zeros(1, 1, 128)}


def write_original(source, folder, variant):
    """MiniMax's FL2VA or Ref2VA folder."""

    def config(part):
        return json.loads((source / part / "config.json").read_text())

    def write(name, content):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))

    dit, vae, audio = config("transformer"), config("vae"), config("audio_vae")
    write("model_index.json", {"_minimax_h3": {"partition": variant, "sigma_shift_scales": {"video": 12, "audio": 3}}})
    same = (
        "hidden_size",
        "num_layers",
        "num_attention_heads",
        "attention_head_dim",
        "patch_size",
        "text_dim",
        "time_embed_dim",
    )
    write(
        "transformer/config.json",
        {key: dit[key] for key in same}
        | {
            "token_refiner_num_layers": dit["num_refiner_layers"],
            "ffn_hidden_size": dit["ffn_dim"],
            "latents_dim": dit["in_channels"],
            "audio_latents_dim": dit["audio_in_channels"],
            "timestep_input_dim": dit["freq_dim"],
            "time_embed_hidden_size": dit["time_embed_hidden_dim"],
            "rope_inv_freq_len": dit["rope_freq_dim"],
            "adaln_out_features": 18 * dit["hidden_size"],
        },
    )
    tensors = cast(
        original_dit(source, "transformer" if variant == "fl2va" else "transformer_ref", True), torch.bfloat16
    )
    shards = {name: f"model-0000{n % 2 + 1}-of-00002.safetensors" for n, name in enumerate(tensors)}
    write("transformer/model.safetensors.index.json", {"weight_map": shards})
    for shard in set(shards.values()):
        save({name: tensors[name] for name in shards if shards[name] == shard}, folder / "transformer" / shard)

    statistics = ("latent_channels", "latents_mean", "latents_std")
    write("video_vae/config.json", {key: vae[key] for key in statistics} | {"vae_clip_length": 17, "vae_token_drop": 3})
    decoder = {"num_layers": 1, "heads": HEADS, "dim_head": 64, "rope_theta": 100.0, "rope_dim_ratio": 0.75}
    encoder = {"ch": 32, "ch_mult": [1, 1, 1, 2], "num_res_blocks": 1, "padding_mode": "reflect"}
    factors = {"space_down": vae["spatial_downsample_factors"], "time_down": vae["temporal_downsample_factors"]}
    write("video_vae/source/config.json", encoder | factors | {"vit_decoder_kwargs": decoder})
    save(original_vae(source), folder / "video_vae/source/model.safetensors")

    write("audio_vae/config.json", {key: audio[key] for key in statistics} | {"sample_rate": 32_000})
    arguments = ("encoder_dim", "encoder_rates", "latent_dim", "decoder_dim", "decoder_rates")
    write("audio_vae/metadata.json", {"metadata": {"kwargs": {key: audio[key] for key in arguments}}})
    save(state(source / "audio_vae"), folder / "audio_vae/model.safetensors")
    for part in ("text_encoder", "processor"):
        shutil.copytree(source / part, folder / part)
    return folder


def comfy_text_encoder(source):
    """Cut to 50 layers, with no final norm and no head."""
    dropped = ("lm_head.", "model.language_model.norm.", "model.language_model.layers.50.")
    return {
        name.replace("model.language_model.", "model.").replace("model.visual.", "visual."): tensor
        for name, tensor in state(source / "text_encoder").items()
        if not name.startswith(dropped)
    }


def comfy_audio_vae(source):
    tensors = state(source / "audio_vae")
    for name in [name for name in tensors if name.endswith("weight_g")]:
        tensors[name[:-2]] = torch._weight_norm(tensors.pop(name[:-1] + "v"), tensors.pop(name))
    return tensors | latent_statistics(source / "audio_vae")


def latent_statistics(folder):
    config = json.loads((folder / "config.json").read_text())
    return {key: torch.tensor(config[key]) for key in ("latents_mean", "latents_std")}


def write_comfy(source, folder):
    for variant, part in (("fl2va", "transformer"), ("ref2va", "transformer_ref")):
        dit = cast(original_dit(source, part), torch.bfloat16)
        save(dit, folder / f"diffusion_models/minimax_h3_{variant}_bf16.safetensors")
    save(
        cast(comfy_text_encoder(source), torch.bfloat16),
        folder / "text_encoders/qwen3vl_32b_minimax_h3_bf16.safetensors",
    )
    vae = cast(original_vae(source) | latent_statistics(source / "vae"), torch.float16)
    save(vae, folder / "vae/minimax_h3_video_vae_fp16.safetensors")
    save(comfy_audio_vae(source), folder / "vae/minimax_h3_audio_vae_fp32.safetensors")
    return folder


def prune(dit):
    """Replace the time embedder by the 8 leading coordinates of its curve, and fold the rest into AdaLN."""
    dit = dict(dit)
    angles = torch.linspace(0, 1, 1025).double()[:, None] * 10_000 ** -(torch.arange(16) / 16)
    curve = torch.cat([angles.cos(), angles.sin()], dim=1)
    for layer in ("time_embedder.proj_in", "time_embedder.proj_out"):
        curve = torch.nn.functional.silu(curve @ dit.pop(f"{layer}.weight").double().T + dit.pop(f"{layer}.bias"))
    mean = curve.mean(0)
    basis = torch.linalg.svd(curve - mean, full_matrices=False).Vh[:8].T
    for name in [name for name in dit if name.endswith("adaln_proj.linear.weight")]:
        weight, bias = dit[name].double(), name.replace(".weight", ".bias")
        dit[name], dit[bias] = (weight @ basis).float(), (dit[bias] + weight @ mean).float()
    return dit | {"adaln_t_table": ((curve - mean) @ basis).float()}


# Each quantiser gives a layer's tensors by suffix, and the weight that they stand for.


def marker(**fields):
    return torch.tensor(list(json.dumps(fields).encode()), dtype=torch.uint8)


def convrot(weight, rotate=True):
    """The size of a group of columns, and the matrix that rotates them all."""
    group = next(size for size in (256, 64, 16) if weight.shape[1] % size == 0)
    four = np.array([[1, 1, 1, -1], [1, 1, -1, 1], [1, -1, 1, 1], [-1, 1, 1, 1]]) / 2
    rotation = np.eye(1)
    while len(rotation) < group:
        rotation = np.kron(rotation, four)
    return group, torch.block_diag(*[torch.tensor(rotation if rotate else np.eye(group))] * (weight.shape[1] // group))


def w6a8(weight):
    (rows, columns), (group, rotation) = weight.shape, convrot(weight)
    turned = (weight.double() @ rotation.T).float()
    scale = turned.abs().amax(1) / 127
    groups = (turned / scale[:, None]).view(rows, -1, 16)
    steps = (groups.abs().amax(2) / 31).to(torch.float8_e4m3fn)
    levels = (groups / steps.float()[..., None]).round().clamp(-31, 31)
    restored = (levels * steps.float()[..., None]).round().clamp(-127, 127).view(rows, columns) * scale[:, None]
    codes = levels.view(rows, columns).long() + 32
    low, top = codes % 16, codes // 16
    planes = [low[:, ::2] + 16 * low[:, 1::2], sum(4**n * top[:, n::4] for n in range(4))]
    return {
        "weight": torch.cat(planes, 1).to(torch.uint8).view(torch.int8),
        "weight_s_rel": steps,
        "weight_s_channel": scale,
        "comfy_quant": marker(format="w6a8_int8", group_size=16, convrot_groupsize=group),
    }, (restored.double() @ rotation).float()


def int8(weight, rotate=True):
    group, rotation = convrot(weight, rotate)
    turned = weight.double() @ rotation.T
    scale = (turned.abs().amax(1, keepdim=True) / 127).float()
    values = (turned / scale).round().to(torch.int8)
    note = marker(format="int8_tensorwise", **({"convrot": True, "convrot_groupsize": group} if rotate else {}))
    return {"weight": values, "weight_scale": scale, "comfy_quant": note}, (values * scale.double() @ rotation).float()


def fp8(weight):
    scale = weight.abs().max() / 448
    values = (weight / scale).to(torch.float8_e4m3fn)
    stored = {"weight": values, "weight_scale": scale, "input_scale": torch.tensor(0.3)}
    return stored | {"comfy_quant": marker(format="float8_e4m3fn")}, values.float() * scale


def nvfp4_awq(weight):
    rows, columns = weight.shape
    levels = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
    smoothing = torch.linspace(0.5, 2, columns).bfloat16()
    groups = (weight / smoothing).view(rows, -1, 16)
    overall = groups.abs().max() / (448 * 6)
    scales = (groups.abs().amax(2) / 6 / overall).to(torch.float8_e4m3fn)
    steps = (scales.float() * overall)[..., None]
    codes = ((groups / steps)[..., None] - levels).abs().argmin(-1)
    restored = (levels[codes] * steps).view(rows, columns) * smoothing

    # cuBLAS's documentation gives each scale's offset.
    across = -(-scales.shape[1] // 4)
    row, column = torch.meshgrid(torch.arange(rows), torch.arange(scales.shape[1]), indexing="ij")
    offsets = (row // 128 * across + column // 4) * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4
    tiled = torch.zeros(-(-rows // 128) * 128, 4 * across, dtype=torch.uint8)
    tiled.view(-1)[offsets] = scales.view(torch.uint8)
    codes = codes.view(rows, columns)
    return {
        "weight": (16 * codes[:, ::2] + codes[:, 1::2]).to(torch.uint8),
        "weight_scale": tiled.view(torch.float8_e4m3fn),
        "weight_scale_2": overall,
        "pre_quant_scale": smoothing,
        "comfy_quant": marker(format="nvfp4", full_precision_matrix_mult=True),
    }, restored


MATRICES = r"(qkv_proj|out_proj|fc1|fc2|condition_proj|[qkvo]_proj|(gate|up|down)_proj|to_qkv|to_out|w1|w2)\.weight$"


def quantised(tensors, quantiser, pattern=MATRICES):
    """The quantised file's tensors, and a plain file's with the same values."""
    stored, restored = dict(tensors), dict(tensors)
    for name in filter(re.compile(pattern).search, tensors):
        layer, restored[name] = quantiser(tensors[name])
        stored |= {name.removesuffix("weight") + suffix: tensor for suffix, tensor in layer.items()}
    return stored, restored


def gguf_blocks(weight, kind):
    """The package has no quantiser for most types, so their blocks are random bytes that read as modest numbers."""
    try:
        return gguf.quantize(weight.numpy(), kind)
    except NotImplementedError:
        size, nbytes = gguf.GGML_QUANT_SIZES[kind]
        blocks = np.random.default_rng(0).integers(0, 256, (40 * weight.numel() // size, nbytes), dtype=np.uint8)
        with np.errstate(all="ignore"):
            peaks = np.abs(gguf.dequantize(blocks, kind)).max(1)
        return np.resize(blocks[(peaks < 0.5) & (peaks > 0.005)], (len(weight), weight.shape[1] // size * nbytes))


def write_gguf(tensors, path, kinds):
    """`kinds` gives a type for each pattern of names. Returns the tensors as the gguf package reads them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer, restored = gguf.GGUFWriter(path, "wan"), dict(tensors)  # as some published files are labelled
    for name, tensor in tensors.items():
        kind = next(
            (gguf.GGMLQuantizationType[kind] for pattern, kind in kinds.items() if re.search(pattern, name)), None
        )
        if kind is None:
            writer.add_tensor(name, (tensor.flatten(0, 1) if tensor.ndim > 4 else tensor).numpy())
            continue
        if tensor.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0]:
            writer.add_array(f"comfy.gguf.orig_shape.{name}", list(tensor.shape))
            tensor = tensor.reshape(-1, 256)
        blocks = gguf_blocks(tensor, kind)
        writer.add_tensor(name, blocks, raw_dtype=kind)
        restored[name] = torch.tensor(gguf.dequantize(blocks, kind)).view(tensors[name].shape)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return restored
