"""The state of one stream, the picture or the sound, while it is sampled."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from h3.core.layout import Grid
from h3.core.schedule import GIVEN_TIME
from h3.errors import InputError, NonFiniteError
from h3.sampling import Sampler, Step
from h3.stages.held import Held, row_shares


@dataclass(eq=False)
class Flow:
    name: Literal["picture", "sound"]
    sigmas: tuple[float, ...]  # the noise level before each step, and a final 0
    x: Tensor  # the noisy latents, float32 on the device: (channels, t, h, w) or (2, latents, channels)
    generator: torch.Generator  # on the CPU, so that a seed means the same on every device and rank
    held: Held | None = None
    estimates: tuple[Tensor, ...] = ()  # the clean latents as predicted at the last two steps, the latest first

    def start_from(self, source: Tensor, mask: Tensor, sigma: float | None, patch: Grid | None = None) -> None:
        """Start from the latents `source`, mixed with the noise in `x` to the level `sigma`, or unmixed if None.

        `mask` is (t, h, w) or (2, latents): 1 makes a cell again, and 0 holds it. `patch`, the cells in one DiT row, is
        given for the picture only.
        """
        noise, source = self.x, source.to(self.x)
        self.x = source.clone() if sigma is None else (1 - sigma) * source + sigma * noise
        if (mask == 1).all():
            return
        rows = share = row_shares(mask, patch)
        if patch:
            for axis, cells in enumerate(patch):
                share = share.repeat_interleave(cells, axis)
            anchor = GIVEN_TIME * source + (1 - GIVEN_TIME) * noise
        else:
            mask, share, anchor = mask[..., None], share[..., None], source
        self.held = Held(source, anchor, mask.to(source), share.to(source), rows.flatten())
        self.move_to(self.x)

    @property
    def shown(self) -> Tensor:
        """What the model is given."""
        return self.held.shown(self.x) if self.held else self.x

    @property
    def result(self) -> Tensor:
        return (self.x.where(self.held.mask > 0, self.held.source) if self.held else self.x).cpu()

    def step(self, index: int, velocity: Tensor, sampler: Sampler) -> None:
        sigma = self.sigmas[index]
        if not velocity.isfinite().all():
            raise NonFiniteError(f"Step {index + 1} of {len(self.sigmas) - 1} gave NaN or infinity in the {self.name}.")
        if self.held:
            estimate = self.held.estimate(self.x, velocity, sigma)
            velocity = velocity.where(self.held.mask == 1, (estimate - self.x) / sigma)
        else:
            estimate = self.x + sigma * velocity
        step = Step(self.name, index, self.sigmas, self.x, velocity, estimate, self.estimates, self._noise)
        self.move_to(sampler(step), "The sampler")
        self.estimates = (estimate, *self.estimates[:1])

    def move_to(self, x: Tensor, giver: str = "on_step") -> None:
        """Set the latents to `x`, except in wholly held rows. `giver` names where `x` came from, for errors."""
        if not isinstance(x, Tensor) or x.shape != self.x.shape:
            got = tuple(x.shape) if isinstance(x, Tensor) else type(x).__name__
            raise InputError(f"{giver} gave {got} for the {self.name}, whose latents are {tuple(self.x.shape)}.")
        if not x.isfinite().all():
            raise NonFiniteError(f"{giver} gave NaN or infinity in the {self.name}.")
        x = x.to(self.x)
        self.x = x.where(self.held.share > 0, self.held.source) if self.held else x

    def _noise(self) -> Tensor:
        return torch.randn(self.x.shape, generator=self.generator).to(self.x)
