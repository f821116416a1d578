"""The tokenizer, and a text encoder that learns to carry the plot in every row.

Its vision tower is left blind: it gives one fixed row for any patch, and pictures reach the DiT through the VAE alone.
"""

import copy
from collections.abc import Sequence
from dataclasses import astuple
from functools import cache
from pathlib import Path
from random import Random

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, rms_norm
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    Qwen2Tokenizer,
    Qwen2VLImageProcessor,
    Qwen3VLConfig,
    Qwen3VLForConditionalGeneration,
    Qwen3VLProcessor,
    Qwen3VLVideoProcessor,
)

from h3.bench.toy.scene import COLOURS, DIRECTIONS, PITCHES, SHAPES
from h3.core.geometry import Size
from h3.core.layout import Kind
from h3.models.encoders.qwen_config import LAYERS
from h3.models.encoders.tokens import Tokeniser
from scripts.train_demo.examples import Example, Roles, blank_items, draw_example, draw_scene
from scripts.train_demo.loop import fit
from scripts.train_demo.plan import LANGUAGE, VISION, Plan

_MARKERS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
_CHOICES = (SHAPES, tuple(COLOURS), tuple(DIRECTIONS), (False, True), tuple(PITCHES))  # a Plot's fields
_BATCH = 64


class Reader:
    """Batches of examples to the rows that h3's text encoder gives for each."""

    def __init__(self, model: Qwen3VLForConditionalGeneration, processor: Path) -> None:
        self._model, self._tokeniser = model.model, Tokeniser(processor)
        self._opening = cache(self._open)
        self.language = copy.copy(model.model.language_model)  # the same weights, cut where H3 reads them
        self.language._modules = dict(self.language._modules)
        self.language.layers, self.language.norm = self.language.layers[:LAYERS], nn.Identity()

    def __call__(self, examples: Sequence[Example], canvas: Size) -> tuple[Tensor, list[Tensor]]:
        """Rows (examples, the longest, text_dim), and the kinds of each example's own rows."""
        ids, positions, kinds = [], [], []
        for example in examples:
            opening, places, opening_kinds = self._opening(example.roles, canvas)
            words = torch.tensor(self._tokeniser.encode(example.prompt))
            ids.append(torch.cat([opening, words]))
            positions.append(torch.cat([places[:-1], places[-1] + torch.arange(len(words))[:, None]]))
            kinds.append(torch.cat([opening_kinds, torch.full_like(words, Kind.TEXT)]))
        padded_ids, padded = (pad_sequence(x, batch_first=True).to(self._model.device) for x in (ids, positions))
        rows = self.language(input_ids=padded_ids, position_ids=padded.permute(2, 0, 1), use_cache=False)
        return rows.last_hidden_state, kinds

    def _open(self, roles: Roles, canvas: Size) -> tuple[Tensor, Tensor, Tensor]:
        """The ids and kinds of what comes before the prompt. The positions also hold the prompt's first."""
        tokens = self._tokeniser(".", blank_items(roles, canvas))
        return tokens.ids[:-1], tokens.positions, tokens.kinds[:-1]


def train(plan: Plan) -> Qwen3VLForConditionalGeneration:
    tokenizer = _write_processor(plan)
    config = Qwen3VLConfig(
        text_config=copy.deepcopy(LANGUAGE) | {"vocab_size": len(tokenizer)},
        vision_config=VISION,
        **{name: tokenizer.convert_tokens_to_ids(marker) for name, marker in _MARKERS.items()},
    )
    model = Qwen3VLForConditionalGeneration(config).to(plan.device)
    reader, embedding = Reader(model, plan.model / "processor"), model.get_input_embeddings().weight
    nn.init.normal_(embedding)
    probe = nn.Linear(embedding.shape[1], sum(map(len, _CHOICES)), device=plan.device)

    def loss(rng: Random, progress: float) -> Tensor:
        """Every row guesses the whole plot, so it holds whatever has been said up to there."""
        bucket = rng.choice(plan.buckets)
        examples = [draw_example(*draw_scene(rng), bucket.frames, rng) for _ in range(_BATCH)]
        # A batch is padded to its longest prompt, so the long templates wait for the last steps.
        examples = [example for example in examples if progress > 0.7 or len(example.prompt) < 200]
        rows, kinds = reader(examples, bucket.canvas)
        guesses = probe(rms_norm(rows, rows.shape[-1:])).split(list(map(len, _CHOICES)), -1)
        truths = torch.tensor([list(map(tuple.index, _CHOICES, astuple(e.scene.plot))) for e in examples])
        # Later rows count for more, and each prompt for the same.
        weights = pad_sequence([torch.arange(1.0, len(own) + 1) for own in kinds], batch_first=True).to(plan.device)
        errors = sum(
            cross_entropy(guess.mT, truth[:, None].expand_as(weights), reduction="none")
            for guess, truth in zip(guesses, truths.to(plan.device).T, strict=True)
        )
        return ((errors * weights).sum(1) / weights.sum(1)).mean()

    fit(plan, "text", nn.ModuleList([reader.language, probe]), loss, lr=1.5e-2)
    visual = model.model.visual.requires_grad_(False)
    for merger in (visual.merger, *visual.deepstack_merger_list):
        merger.linear_fc2.weight.zero_()
        merger.linear_fc2.bias.zero_()
    visual.merger.linear_fc2.bias.copy_(embedding[config.image_token_id].detach())
    return model.half()


def _write_processor(plan: Plan) -> Qwen2Tokenizer:
    """Byte pairs, merged until each of the world's words is one token. Any other text falls apart into bytes."""
    rng = plan.seeded("words")
    frames = [bucket.frames for bucket in plan.buckets]
    corpus = [draw_example(*draw_scene(rng), rng.choice(frames), rng, strays=False).prompt for _ in range(20_000)]
    blank = Qwen2Tokenizer(extra_special_tokens=[*_MARKERS.values(), "<d>", "</d>"])
    tokenizer = blank.train_new_from_iterator(corpus, vocab_size=2048, show_progress=False)
    patches = {"patch_size": 16, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    patches |= {"size": {"shortest_edge": 1024, "longest_edge": 2**24}}
    Qwen3VLProcessor(Qwen2VLImageProcessor(**patches), tokenizer, Qwen3VLVideoProcessor(**patches)).save_pretrained(
        plan.model / "processor"
    )
    return tokenizer
