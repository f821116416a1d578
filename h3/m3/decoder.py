"""Generate text: read the prompt in chunks (the prefill), then add tokens in rounds.

In a round, a small draft model, if there is one, guesses the next few tokens, and M3 itself, the target, checks them
all in one pass.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from h3.errors import InputError, NonFiniteError
from h3.kernels.msa.kv_cache import DECODE_ROWS
from h3.m3.draft import Draft, tapped_layers
from h3.m3.loading import load
from h3.m3.target import TargetModel
from h3.m3.token_choice import Sampler

PREFILL_ROWS = 4096


@dataclass(frozen=True)
class Generation:
    """A reply, as token ids."""

    tokens: list[int]
    """The new ones, with the end token if there was one."""
    finished: bool
    """False when the length limit cut it short."""
    rounds: int
    """Passes of the target that gave tokens, the prefill counting as one."""


class Decoder:
    """MiniMax-M3 with a preallocated cache for one sequence at a time."""

    @torch.no_grad()
    def __init__(self, model: Any, draft: Draft | None = None, *, context: int) -> None:
        self.context, self.draft = context, draft
        taps = tapped_layers(model.config.text_config.num_hidden_layers) if draft else []
        self.target = TargetModel(model, context=context, rows=1 + draft.tokens if draft else 1, taps=taps)
        ends = model.generation_config.eos_token_id
        ends = model.config.text_config.eos_token_id if ends is None else ends
        self.end_tokens = set(ends) if isinstance(ends, list) else {ends}

    @classmethod
    def from_pretrained(
        cls,
        model: str,
        *,
        draft: str | None = None,
        draft_tokens: int = 3,
        draft_branches: int = 1,
        context: int = 32768,
    ) -> Self:
        """Load from Hub ids or folders onto the visible GPUs, or else the CPU. `context` counts prompt and reply."""
        if draft_branches != 1:
            raise InputError(f"Tree drafts are not supported: draft_branches must be 1, not {draft_branches}.")
        if not 1 <= draft_tokens < DECODE_ROWS:
            raise InputError(f"draft_tokens must be 1 to {DECODE_ROWS - 1}, not {draft_tokens}.")
        return cls(*load(model, draft, draft_tokens=draft_tokens, context=context), context=context)

    @torch.no_grad()
    def generate(
        self,
        inputs: Mapping[str, Tensor],
        *,
        max_new_tokens: int,
        temperature: float,
        top_p: float = 1.0,
        top_k: int = 0,
        seed: int = 0,
        on_tokens: Callable[[int], None] | None = None,
    ) -> Generation:
        """Continue the processor's `inputs` until an end token, `max_new_tokens` or the end of the context.

        Temperature 0 is greedy. `on_tokens` gets the number of tokens that each round added, and may raise to cancel.
        """
        self._check(inputs)
        if max_new_tokens < 1:
            raise InputError(f"max_new_tokens must be at least 1, not {max_new_tokens}.")
        limit = min(max_new_tokens, self.context - inputs["input_ids"].shape[1])
        sample = Sampler(temperature, top_p, top_k, seed, limit + DECODE_ROWS)
        tokens: list[int] = []
        rounds, finished, source = 0, False, self._rounds(inputs, sample)
        while len(tokens) < limit and not finished:
            new = next(source)[: limit - len(tokens)]
            end = next((place for place, token in enumerate(new) if token in self.end_tokens), None)
            if end is not None:
                new, finished = new[: end + 1], True
            tokens += new
            rounds += 1
            if on_tokens:
                on_tokens(len(new))
        return Generation(tokens, finished, rounds)

    def _check(self, inputs: Mapping[str, Tensor]) -> None:
        prompt, vocabulary = inputs["input_ids"], self.target.config.vocab_size
        if prompt.ndim != 2 or len(prompt) != 1 or not prompt.numel():
            raise InputError(f"input_ids must be one prompt, of shape (1, tokens), not {tuple(prompt.shape)}.")
        if prompt.shape[1] >= self.context:
            raise InputError(f"The prompt's {prompt.shape[1]} tokens leave no room in a context of {self.context}.")
        if prompt.min() < 0 or prompt.max() >= vocabulary:
            raise InputError(f"The prompt has tokens outside the model's vocabulary of {vocabulary}.")
        if "attention_mask" in inputs and not inputs["attention_mask"].all():
            raise InputError("The prompt is padded, which would move M3's attention blocks. Tokenize it unpadded.")

    def _rounds(self, inputs: Mapping[str, Tensor], sample: Sampler) -> Iterator[list[int]]:
        """Yield each round's tokens, without end.

        A token is drawn from the target's logits at every row, and the draws are kept up to and including the first
        that differs from the draft's guess. As the draft is deterministic, this samples exactly as the target alone
        would. Rejected rows stay in the caches until the next round overwrites them.
        """
        logits, features = self._prefill(inputs)
        start, produced = inputs["input_ids"].shape[1] - 1, 0  # `start` is the position of the first row of `logits`
        guesses = logits.new_empty(0, dtype=torch.long)
        while True:
            drawn = sample(logits, produced)
            agreed = (drawn[:-1] == guesses).cumprod(0).sum(0, keepdim=True)
            finite = logits[0].isfinite().all()[None]
            *tokens, last, valid = torch.cat([drawn, agreed, finite]).tolist()  # the round's one wait for the GPU
            if not valid:
                raise NonFiniteError(f"M3 gave NaN or infinity after {produced} tokens.")
            yield tokens[: last + 1]
            if self.draft:
                guesses = self.draft.propose(features, drawn, start, last).to(drawn.device)
            start, produced = start + last + 1, produced + last + 1
            logits, features = self.target.step(torch.cat([drawn[last : last + 1], guesses]), start)

    def _prefill(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Fill the caches, and return the logits and tapped features of the prompt's last row."""
        embedded, prompt = self.target.embed(inputs), inputs["input_ids"][0]
        for start in range(0, len(prompt), PREFILL_ROWS):
            x, features = self.target.prefill(embedded[start : start + PREFILL_ROWS], start)
            following = prompt[start + 1 : start + 1 + PREFILL_ROWS]
            if self.draft and len(following):
                self.draft.prefill([feature[: len(following)] for feature in features], following, start)
        return self.target.logits(x[-1:]), [feature[-1:] for feature in features]
