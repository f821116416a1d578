"""Reading the model and the draft from safetensors. Everything that can be refused is, before any weight is read."""

import json
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from transformers import LlamaConfig, MiniMaxM3SparseForConditionalGeneration, MiniMaxM3VLConfig
from transformers.utils import cached_file

from h3.errors import CheckpointError, InputError
from h3.m3.draft import Draft, tensor_shapes
from h3.m3.layer_spread import device_map, free_memory
from h3.m3.support import check_draft, check_target

log = logging.getLogger(__name__)


class M3(MiniMaxM3SparseForConditionalGeneration):
    """The checkpoint has the router and its bias in fp32. transformers would round both, and so change experts."""

    _keep_in_fp32_modules_strict = ("mlp.gate.weight", "e_score_correction_bias")


def load(model: str, draft: str | None, *, draft_tokens: int, context: int) -> tuple[Any, Draft | None]:
    free = free_memory()
    on_gpu = "cpu" not in free
    config = _target_config(model, context, on_gpu)
    dtype = config.dtype or config.text_config.dtype or torch.bfloat16
    draft_bytes = 0
    if draft is not None:
        draft_config, draft_file = _checked_draft(draft, config.text_config, on_gpu)
        cache = 2 * draft_config.num_key_value_heads * draft_config.head_dim * context
        draft_bytes = (cache + sum(map(math.prod, tensor_shapes(draft_config).values()))) * dtype.itemsize
    with torch.device("meta"):
        skeleton = M3(config).to(dtype)
    places = device_map(skeleton, free, context=context, draft_bytes=draft_bytes)
    log.info("Loading %s in %s on %s", model, dtype, ", ".join(dict.fromkeys(places.values())))

    with _reading(model):
        target, report = M3.from_pretrained(
            model,
            config=config,
            dtype=dtype,
            device_map=places,
            use_safetensors=True,
            use_kernels=False,  # on a GPU the default downloads code from the Hub, and fails offline
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise CheckpointError(f"{model} lacks {len(missing)} of M3's tensors, such as {missing[0]}.")
    target.requires_grad_(False)
    if draft is None:
        return target, None
    tensors = {name: tensor.to(target.lm_head.weight) for name, tensor in load_file(draft_file).items()}
    return target, Draft(draft_config, tensors, context=context, tokens=draft_tokens)


def _target_config(model: str, context: int, on_gpu: bool) -> Any:
    stored = _stored_config(model)
    if stored.get("model_type") != MiniMaxM3VLConfig.model_type:
        raise InputError(f"{model} is not MiniMax-M3: its model_type is {stored.get('model_type')!r}.")
    with _reading(model):
        config = MiniMaxM3VLConfig.from_dict(deepcopy(stored))
    check_target(config, stored, context, on_gpu)
    return config


def _checked_draft(draft: str, text: Any, on_gpu: bool) -> tuple[Any, str]:
    """The draft's config and its file of weights, whose header is compared with that config."""
    with _reading(draft):
        config = LlamaConfig.from_dict(_stored_config(draft))
    check_draft(config, text, on_gpu)
    with _reading(draft):
        file = _fetch(draft, "model.safetensors")
        with safe_open(file, "pt") as header:
            found = {name: tuple(header.get_slice(name).get_shape()) for name in header.keys()}  # noqa: SIM118
    expected = tensor_shapes(config)
    for name in sorted(found | expected):
        if found.get(name) != expected.get(name):
            raise CheckpointError(
                f"{draft}: {name} should be {expected.get(name, 'absent')}, but is {found.get(name, 'absent')}."
            )
    return config, file


def _stored_config(source: str) -> dict[str, Any]:
    with _reading(source):
        return json.loads(Path(_fetch(source, "config.json")).read_bytes())


def _fetch(source: str, name: str) -> str:
    file = cached_file(source, name)
    if file is None:
        raise FileNotFoundError(f"it has no {name}")
    return file


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except (OSError, json.JSONDecodeError, SafetensorError, StrictDataclassError) as error:
        raise CheckpointError(f"Cannot read {source}: {str(error).splitlines()[0].rstrip(':')}") from error
