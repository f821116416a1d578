"""What a user hands to the sampling loop, and what the loop hands back. docs/sampling.md has examples."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Literal

from torch import Tensor

from h3.errors import InputError
from h3.latents import Latents


@dataclass(frozen=True, eq=False)
class LatentState:
    """Where sampling starts, in place of pure noise. In a mask, 1 makes a cell again and 0 holds it as it is."""

    source: Latents
    """The clip to start from."""
    _: KW_ONLY
    strength: float = 1.0
    """Run this share of the steps, from the last back."""
    sigma: float | None = None
    """Or run all of the steps, down from this noise level of the picture."""
    video_mask: Tensor | float = 1.0
    """Anything that broadcasts to the video latents' (t, h, w)."""
    audio_mask: Tensor | float = 1.0
    """Anything that broadcasts to the audio latents' (2, latents)."""
    add_noise: bool = True
    """False if the source already has the first step's noise in it."""

    def __post_init__(self) -> None:
        if not isinstance(self.source, Latents):
            raise InputError(f"A LatentState's source must be h3.Latents, not {type(self.source).__name__}.")
        for name, value in (("strength", self.strength), ("sigma", 1.0 if self.sigma is None else self.sigma)):
            if not isinstance(value, Real) or not 0 < float(value) <= 1:
                raise InputError(f"{name} must be above 0 and at most 1, not {value!r:.40}.")
        if self.sigma is not None and self.strength != 1:
            raise InputError("Give a strength or a sigma, not both.")

    def first_step(self, steps: int) -> int:
        """Where `strength` starts in a schedule of `steps`. At least one step runs."""
        return steps - max(1, round(self.strength * steps))


@dataclass(frozen=True, eq=False)
class Step:
    """One stream at one step, as a sampler gets it. The sampler returns the latents at `next_sigma`.

    Tensors are float32 on the model's device: (channels, t, h, w) of picture, or (2, latents, channels) of sound.
    """

    stream: Literal["picture", "sound"]
    """Which of the two this is. Each step takes the picture first."""
    index: int
    """The step's place in `sigmas`."""
    sigmas: tuple[float, ...]
    """This stream's whole schedule of noise levels, down to 0."""
    x: Tensor
    """The noisy latents: (1 - sigma) * clean + sigma * noise."""
    velocity: Tensor
    """The model's output, which points towards the clean clip."""
    estimate: Tensor
    """The model's guess at the clean clip: x + sigma * velocity."""
    earlier: tuple[Tensor, ...]
    """The estimates of up to two steps before, the latest first."""
    noise: Callable[[], Tensor]
    """Draws new noise of x's shape, from the clip's seed."""

    @property
    def sigma(self) -> float:
        """The noise level of `x`."""
        return self.sigmas[self.index]

    @property
    def next_sigma(self) -> float:
        """The noise level to reach. It is 0 in the last step."""
        return self.sigmas[self.index + 1]


@dataclass(eq=False)
class Snapshot:
    """The clip after a step. Sampling goes on from whatever `video` and `audio` hold when the callback returns."""

    step: int
    """The step that has just ended, from 0."""
    video: Tensor
    """The noisy picture, (channels, t, h, w)."""
    audio: Tensor
    """The noisy sound, (2, latents, channels)."""
    video_sigma: float
    """The noise level that is left in `video`."""
    audio_sigma: float
    """The noise level that is left in `audio`."""
    video_estimate: Tensor
    """The model's guess at the clean picture, in this step."""
    audio_estimate: Tensor
    """Its guess at the clean sound."""


Sampler = Callable[[Step], Tensor]
OnStep = Callable[[Snapshot], object]
OnEstimate = Callable[[int, Tensor], None]  # a step, and its guess at the clean picture's latents
