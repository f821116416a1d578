"""What a LoRA's key means, in any trainer's spelling."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from h3.checkpoint.naming import Runs, original_name

Role = Literal["down", "up", "alpha", "bias"]

_KEY = re.compile(
    r"(?P<prefix>(?:(?:base_model|model|diffusion_model|transformer|transformer_ref|pipe|dit)\.)*)"
    r"(?:lora_unet_|lora_transformer_)?(?P<module>.+?)\."
    r"(?:lora[_.](?P<factor>A|B|down|up)(?P<adapter>\.[\w-]+)?\.weight|(?P<other>alpha|diff_b))"
)
_ROLES: dict[str, Role] = {"A": "down", "down": "down", "B": "up", "up": "up", "alpha": "alpha", "diff_b": "bias"}
_NOT_PLAIN = {
    r"dora_scale|lora_magnitude": "a DoRA",
    r"\.hada_|\.lokr_|\.oft_": "a LyCORIS adapter",
    r"lora_(down|up)$": "a PDD adapter, which blends output heads at each step",
    r"\.(diff|set_weight)$": "a patch of whole weights",
    r"^(lora_te|text_encoder)": "a LoRA for a text encoder",
}


@dataclass(frozen=True)
class Key:
    prefix: str
    module: str  # as the file has it, with underscores for dots: musubi-tuner does not keep them apart
    role: Role
    peft: bool  # it has PEFT's adapter name, such as ".default"


def parse_key(name: str) -> Key | None:
    if not (match := _KEY.fullmatch(name)):
        return None
    role = _ROLES[match["factor"] or match["other"]]
    return Key(match["prefix"], match["module"].replace(".", "_"), role, bool(match["adapter"]))


def kind_refused(name: str) -> str | None:
    """What a file with this key is, if it is one of the kinds that are not plain LoRAs."""
    return next((kind for pattern, kind in _NOT_PLAIN.items() if re.search(pattern, name)), None)


def targets(layers: Iterable[str], heads: int, *, interleaved: bool) -> dict[str, list[tuple[str, Runs | None]]]:
    """Each module that a key may name, with the DiT's layers that it covers and the rows of B for each."""
    found: dict[str, list[tuple[str, Runs | None]]] = {}
    for layer in layers:
        name, runs = original_name(f"{layer}.", "interleaved" if interleaved else "stacked", heads)
        found[layer.replace(".", "_")] = [(layer, None)]
        if name != f"{layer}.":
            found.setdefault(name[:-1].replace(".", "_"), []).append((layer, runs))
    return found
