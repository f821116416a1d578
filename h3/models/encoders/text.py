"""The text encoder: the first 50 layers of Qwen3-VL, streamed.

Its 48 GiB and the DiT do not fit one card, so each layer is on the device only while it runs.
"""

import copy
import re
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Qwen3VLConfig, Qwen3VLModel
from transformers.initialization import no_init_weights

from h3.checkpoint.modules import empty, fill, hollow, shapes_of
from h3.checkpoint.tensors import Tensors, Wanted
from h3.errors import CheckpointError
from h3.events import Advance
from h3.models.encoders.tokens import Tokens

LAYERS = 50  # H3 is conditioned on this layer's output, before any final norm


class TextEncoder:
    def __init__(self, config: dict[str, Any], device: torch.device, dtype: torch.dtype) -> None:
        settings = Qwen3VLConfig.from_dict(copy.deepcopy(config))
        if (found := settings.text_config.num_hidden_layers) < LAYERS:
            raise CheckpointError(f"H3 reads layer {LAYERS} of its text encoder, and this one has {found} layers.")
        settings.text_config.num_hidden_layers = LAYERS
        with no_init_weights():  # initialising weights that hold no data yet would still take half a second
            self._model = hollow(lambda: Qwen3VLModel(settings))
        self._model.language_model.norm = nn.Identity()
        self._model.language_model.rotary_emb.to(device)
        self._device, self._dtype = device, dtype

    @property
    def wanted(self) -> Wanted:
        return Wanted(shapes_of(self._model, "model."), _unused)

    def encode(self, tokens: Tokens, tensors: Tensors, advance: Advance) -> Tensor:
        """(text rows, text_dim) on the CPU. Calls `advance(1)` for each layer."""
        model, inputs = self._model, {name: x.to(self._device) for name, x in tokens.model_inputs.items()}

        def enter(prefix: str, module: nn.Module, _: object = None) -> None:
            fill(module, tensors, prefix, self._device, self._dtype)

        def leave(module: nn.Module, *_: object) -> None:
            empty(module)
            advance(1)

        with ExitStack() as stack:
            stack.callback(empty, model)
            enter("model.language_model.embed_tokens.", model.language_model.embed_tokens)
            if (tokens.model_inputs["mm_token_type_ids"] > 0).any():
                enter("model.visual.", model.visual)
            for n, layer in enumerate(model.language_model.layers):
                stack.enter_context(
                    layer.register_forward_pre_hook(partial(enter, f"model.language_model.layers.{n}."))
                )
                stack.enter_context(layer.register_forward_hook(leave))
            model.rope_deltas = None  # transformers would carry one prompt's positions over to the next
            return model(**inputs, use_cache=False).last_hidden_state[0].cpu()


def _unused(name: str) -> bool:
    layer = re.match(r"model\.language_model\.layers\.(\d+)\.", name)
    return int(layer[1]) >= LAYERS if layer else name in ("lm_head.weight", "model.language_model.norm.weight")
