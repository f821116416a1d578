"""Spreading the layers over the GPUs."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from h3.errors import InputError

Part = TypeVar("Part")
_TEXT = "model.language_model"


def device_map(skeleton: Any, free: Sequence[int], *, context: int, draft_bytes: int) -> dict[str, int]:
    """A GPU for each module of a model on the meta device, given each GPU's free bytes. The draft sits by the head."""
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
    return {name: gpu for names, gpu in spread(parts, free).items() for name in names}


def spread(sizes: Mapping[Part, int], free: Sequence[int]) -> dict[Part, int]:
    """Put the parts on the GPUs in order, leaving the tightest GPU as much room as possible."""
    # Loading stacks a layer's experts in a second copy, and a prefill chunk needs less than that.
    least, most = max(sizes.values()), max(free)
    places = _fill(sizes, free, least)
    if places is None:
        raise InputError(
            f"M3 and its cache need {sum(sizes.values()) / 1e9:.0f} GB and {least / 1e9:.0f} GB to spare on each GPU, "
            f"but the {len(free)} here have {sum(free) / 1e9:.0f} GB free. Use an endpoint, or a smaller context."
        )
    while least < most:
        spare = (least + most + 1) // 2
        if roomier := _fill(sizes, free, spare):
            places, least = roomier, spare
        else:
            most = spare - 1
    return places


def _fill(sizes: Mapping[Part, int], free: Sequence[int], spare: int) -> dict[Part, int] | None:
    places, gpu, used = {}, 0, 0
    for part, size in sizes.items():
        while used + size + spare > free[gpu]:
            gpu, used = gpu + 1, 0
            if gpu == len(free):
                return None
        places[part], used = gpu, used + size
    return places
