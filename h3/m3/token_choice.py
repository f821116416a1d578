"""Choosing tokens from logits."""

import math

import torch
from torch import Tensor

from h3.errors import InputError


class Sampler:
    """Draws the n-th new token with the n-th random number, so a seed gives the same text with or without a draft."""

    def __init__(self, temperature: float, top_p: float, top_k: int, seed: int, length: int) -> None:
        if not 0 <= temperature < math.inf:
            raise InputError(f"temperature must be 0 or more, not {temperature}.")
        if not 0 < top_p <= 1:
            raise InputError(f"top_p must be above 0 and at most 1, not {top_p}.")
        if top_k < 0:
            raise InputError(f"top_k must be 0 (off) or more, not {top_k}.")
        self.temperature, self.top_p, self.top_k = temperature, top_p, top_k
        self._uniforms = torch.rand(length, generator=torch.Generator().manual_seed(seed % 2**64), dtype=torch.float64)

    def __call__(self, logits: Tensor, first: int) -> Tensor:
        """A token for each row of `logits`, whose first row decides new token number `first`."""
        if self.temperature == 0:
            return logits.argmax(1)
        ranked, tokens = logits.topk(min(self.top_k or logits.shape[1], logits.shape[1]))
        shares = ((ranked - ranked[:, :1]).double() / self.temperature).softmax(1)
        cumulative = shares.cumsum(1)
        kept = (shares * (cumulative - shares < self.top_p)).sum(1, keepdim=True)
        drawn = self._uniforms[first : first + len(logits), None].to(logits.device) * kept
        return tokens.gather(1, (cumulative[:, :-1] <= drawn).sum(1, keepdim=True))[:, 0]
