"""One LoRA in every trainer's dialect. Nothing here uses h3's reader."""

import torch

from tests.support.packagings import fuse, gate_first, reword, save, state

ALPHA = 2.0


def draw(source, seed=0, size=0.5, only=""):
    """{layer: (A, B)} for every linear layer: rank 4, and 2 on AdaLN. Q, K and V share A, so that they can be fused."""
    generator, pairs = torch.Generator().manual_seed(seed), {}
    for name, weight in sorted(state(source / "transformer").items()):
        if weight.ndim == 2 and (not only or any(word in name for word in only.split("|"))):
            rank = 2 if "adaln" in name else 4
            down = torch.randn(rank, weight.shape[1], generator=generator) / weight.shape[1] ** 0.5
            pairs[name.removesuffix(".weight")] = down, size * torch.randn(len(weight), rank, generator=generator)
    return {
        name: (pairs[name[:-1] + "q"][0] if name.endswith(("to_k", "to_v")) else a, b) for name, (a, b) in pairs.items()
    }


def baked(pairs):
    """For the dialects without an alpha."""
    return {name: (a, b * ALPHA / len(a)) for name, (a, b) in pairs.items()}


def fused(pairs, interleaved=False, block_diagonal=False):
    out = {}
    for name, (a, b) in pairs.items():
        if name.endswith("to_q"):
            ups = [pairs[name[:-1] + x][1] for x in "qkv"]
            a, b = (torch.cat([a] * 3), torch.block_diag(*ups)) if block_diagonal else (a, fuse(*ups, interleaved))
        if not name.endswith(("to_k", "to_v")):
            out[reword(name)] = a, gate_first(b) if name.endswith("net.0.proj") else b
    return out


def spell(pairs, prefix="", down="lora_A.weight", up="lora_B.weight", alpha=None):
    tensors = {}
    for name, (a, b) in pairs.items():
        tensors |= {f"{prefix}{name}.{down}": a, f"{prefix}{name}.{up}": b}
        if alpha:
            tensors[f"{prefix}{name}.alpha"] = alpha(name)
    return tensors


PEFT = {"down": "lora_A.default.weight", "up": "lora_B.default.weight"}
KOHYA = {"down": "lora_down.weight", "up": "lora_up.weight"}
DIALECTS = {
    "peft dump": lambda p: (spell(p, **PEFT), {"alpha": "2"}),
    "peft dump with alphas": lambda p: (spell(p, **PEFT, alpha=lambda _: torch.tensor(2).bfloat16()), {"alpha": "128"}),
    "diffusers": lambda p: (spell(baked(p), "transformer."), None),
    "no prefix": lambda p: (spell(baked(p)), None),
    "doubled prefix": lambda p: (spell(baked(p), "base_model.model.transformer.transformer."), None),
    "comfy": lambda p: (spell(fused(baked(p)), "diffusion_model."), None),
    "bare original": lambda p: (spell(fused(baked(p))), None),
    "musubi": lambda p: (
        spell(
            {n.replace(".", "_"): x for n, x in fused(p).items()},
            "lora_unet_",
            **KOHYA,
            alpha=lambda _: torch.tensor(2),
        ),
        None,
    ),
    "diffsynth": lambda p: (spell(fused(baked(p), interleaved=True), **PEFT), None),
    "comfy export": lambda p: (
        spell(
            fused(p, block_diagonal=True), "diffusion_model.", alpha=lambda n: torch.tensor(6.0 if "qkv" in n else 2.0)
        ),
        None,
    ),
}


def write_lora(pairs, path, dialect="peft dump"):
    tensors, metadata = DIALECTS[dialect](pairs)
    return str(save(tensors, path, metadata))
