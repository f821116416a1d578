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
    _: KW_ONLY
    strength: float = 1.0  # run this share of the steps, from the last back
    sigma: float | None = None  # or run all of the steps, down from this noise level of the picture
    video_mask: Tensor | float = 1.0  # anything that broadcasts to (t, h, w)
    audio_mask: Tensor | float = 1.0  # anything that broadcasts to (2, latents)
    add_noise: bool = True  # False: the source already has the first step's noise in it

    def __post_init__(self) -> None:
        if not isinstance(self.source, Latents):
            raise InputError(f"A LatentState's source must be h3.Latents, not {type(self.source).__name__}.")
        for name, value in (("strength", self.strength), ("sigma", 1.0 if self.sigma is None else self.sigma)):
            if not isinstance(value, Real) or not 0 < float(value) <= 1:
                raise InputError(f"{name} must be above 0 and at most 1, not {value!r:.40}.")
        if self.sigma is not None and self.strength != 1:
            raise InputError("Give a strength or a sigma, not both.")

    def first_step(self, steps: int) -> int:
        return steps - max(1, round(self.strength * steps))


@dataclass(frozen=True, eq=False)
class Step:
    """One stream at one step, as a sampler gets it. The sampler returns the latents at `next_sigma`.

    Tensors are float32 on the model's device: (channels, t, h, w) of picture, or (2, latents, channels) of sound.
    """

    stream: Literal["picture", "sound"]
    index: int
    sigmas: tuple[float, ...]  # this stream's whole schedule
    x: Tensor  # the noisy latents: (1 - sigma) * clean + sigma * noise
    velocity: Tensor  # towards the clean clip
    estimate: Tensor  # the model's guess at the clean clip: x + sigma * velocity
    earlier: tuple[Tensor, ...]  # the estimates of up to two steps before, the latest first
    noise: Callable[[], Tensor]  # draws new noise of x's shape, from the clip's seed

    @property
    def sigma(self) -> float:
        return self.sigmas[self.index]

    @property
    def next_sigma(self) -> float:
        return self.sigmas[self.index + 1]


@dataclass(eq=False)
class Snapshot:
    """The clip after a step. Sampling goes on from whatever `video` and `audio` hold when the callback returns."""

    step: int
    video: Tensor
    audio: Tensor
    video_sigma: float
    audio_sigma: float
    video_estimate: Tensor
    audio_estimate: Tensor


Sampler = Callable[[Step], Tensor]
OnStep = Callable[[Snapshot], object]
OnEstimate = Callable[[int, Tensor], None]  # a step, and its guess at the clean picture's latents
