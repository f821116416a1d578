"""Spreading the layers over the GPUs."""

from collections.abc import Mapping
from typing import Any, TypeVar

import psutil
import torch

from h3.errors import InputError

Part = TypeVar("Part")
_TEXT = "model.language_model"


def free_memory() -> dict[str, int]:
    """The free bytes of each visible GPU, or of the host if there is none."""
    host = psutil.virtual_memory().available
    # For a GPU that uses the host's memory, CUDA's own figure would count the page cache as used.
    gpus = {
        f"cuda:{gpu}": host if torch.cuda.get_device_properties(gpu).is_integrated else torch.cuda.mem_get_info(gpu)[0]
        for gpu in range(torch.cuda.device_count())
    }
    return gpus or {"cpu": host}


def device_map(skeleton: Any, free: Mapping[str, int], *, context: int, draft_bytes: int) -> dict[str, str]:
    """A device for each module of `skeleton`, which has no weights yet. The draft shares `lm_head`'s device."""
    text = skeleton.config.text_config

    def weight(*names: str) -> int:
        return sum(tensor.nbytes for name in names for tensor in skeleton.get_submodule(name).parameters())

    front = ("model.vision_tower", "model.multi_modal_projector", f"{_TEXT}.embed_tokens", f"{_TEXT}.rotary_emb")
    back = (f"{_TEXT}.norm", "lm_head")
    parts: dict[tuple[str, ...], int] = {front: weight(*front)}
    for number, kind in enumerate(text.layer_types):
        heads = 2 * text.num_key_value_heads + (kind == "indexed_attention")
        name = f"{_TEXT}.layers.{number}"
        parts[(name,)] = weight(name) + context * heads * text.head_dim * skeleton.dtype.itemsize
    parts[back] = weight(*back) + draft_bytes
    return {name: device for names, device in spread(parts, free).items() for name in names}


def spread(sizes: Mapping[Part, int], free: Mapping[str, int]) -> dict[Part, str]:
    """Put the parts on the devices in order, leaving as many bytes as possible free on the fullest device."""
    # Each device must keep room for the largest part, because loading makes a second copy of a layer's experts as it
    # stacks them. A prefill chunk needs less than that.
    least, most = max(sizes.values()), max(free.values())
    places = _fill(sizes, free, least)
    if places is None:
        raise InputError(
            f"M3 and its cache need {sum(sizes.values()) / 1e9:.0f} GB, and {least / 1e9:.0f} GB to spare on each "
            f"device, but {sum(free.values()) / 1e9:.0f} GB is free on {', '.join(free)}. "
            "Use an endpoint, or a smaller context."
        )
    while least < most:
        spare = (least + most + 1) // 2
        if roomier := _fill(sizes, free, spare):
            places, least = roomier, spare
        else:
            most = spare - 1
    return places


def _fill(sizes: Mapping[Part, int], free: Mapping[str, int], spare: int) -> dict[Part, str] | None:
    """Fill each device in turn until it has only `spare` bytes left. None if the parts do not all fit."""
    places, devices, used = {}, list(free), 0
    for part, size in sizes.items():
        while used + size + spare > free[devices[0]]:
            devices, used = devices[1:], 0
            if not devices:
                return None
        places[part], used = devices[0], used + size
    return places
