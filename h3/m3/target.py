"""M3's forward pass, as one stage for each device that holds layers."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from h3.errors import InputError
from h3.m3.layers import M3Layer, gain, kernels_for, rotation
from h3.m3.step_graph import Replay


class Stage:
    """Consecutive layers on one device. `taps` are those whose input the draft reads."""

    def __init__(self, layers: dict[int, M3Layer], taps: Sequence[int], frequencies: Tensor, dummy: Tensor) -> None:
        self.layers, self.taps = layers, taps
        self.device = next(iter(layers.values())).device
        self.frequencies = frequencies.to(self.device, torch.float32)
        self.step = Replay(self._forward, dummy.to(self.device), torch.tensor([0], device=self.device))

    def prefill(self, x: Tensor, start: int) -> Sequence[Tensor]:
        with torch.cuda.device_of(self.frequencies):
            return self._forward(x.to(self.device), torch.tensor([start], device=self.device))

    def _forward(self, x: Tensor, start: Tensor) -> Sequence[Tensor]:
        cos, sin = rotation(start, len(x), self.frequencies)
        tapped = []
        for number, layer in self.layers.items():
            tapped += [x] * self.taps.count(number)
            x = layer(x, start, cos, sin)
        return x, *tapped


class TargetModel:
    """M3 itself, with its caches.

    A decode step always has `rows` rows. `taps` are the layers whose inputs the draft reads, in rising order; those
    inputs are the "tapped features".
    """

    def __init__(self, model: Any, *, context: int, rows: int, taps: Sequence[int] = ()) -> None:
        self.model, self.config = model, model.config.text_config
        text = model.model.language_model
        self.embedding, self.head = text.embed_tokens.weight, model.lm_head.weight
        self.final_gain = gain(text.norm).to(self.head.device)
        layers = [M3Layer(module, self.config, context) for module in text.layers]
        self.stages = [
            Stage(dict(run), taps, text.rotary_emb.inv_freq, self.embedding[:rows])
            for _, run in groupby(enumerate(layers), key=lambda numbered: numbered[1].device)
        ]

    def embed(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """The prompt's rows (tokens, hidden), with pictures and video frames in their places."""
        tokens = inputs["input_ids"][0].to(self.embedding.device)
        x = self.embedding[tokens]
        for kind, pixels, marker in [
            ("image", "pixel_values", self.model.config.image_token_id),
            ("video", "pixel_values_videos", self.model.config.video_token_id),
        ]:
            if inputs.get(pixels) is None:
                continue
            device, places = self.model.model.vision_tower.device, tokens == marker
            seen = self.model.get_image_features(inputs[pixels].to(device), inputs[f"{kind}_grid_thw"].to(device))
            features = torch.cat(seen.pooler_output)
            if len(features) != places.sum():
                raise InputError(f"The prompt has {int(places.sum())} {kind} tokens, but needs {len(features)}.")
            x[places] = features.to(x)
        return x

    def prefill(self, x: Tensor, start: int) -> tuple[Tensor, list[Tensor]]:
        """The last layer's output and the tapped features, for any number of embedded rows."""
        features = []
        for stage in self.stages:
            x, *tapped = stage.prefill(x, start)
            features += tapped
        return x, features

    def step(self, tokens: Tensor, start: int) -> tuple[Tensor, list[Tensor]]:
        """The logits and the tapped features of `rows` tokens."""
        x, features = self.embedding[tokens.to(self.embedding.device)], []
        for stage in self.stages:
            x, *tapped = stage.step(x, start)
            features += tapped
        return self.logits(x), features

    def logits(self, x: Tensor) -> Tensor:
        with torch.cuda.device_of(self.head):
            normed = kernels_for(self.head.device).norm(
                x.to(self.head.device), self.final_gain, self.config.rms_norm_eps
            )
        return F.linear(normed, self.head).float()
