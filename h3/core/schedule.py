"""The two noise schedules: picture and sound pass through the same steps at different noise levels."""

from dataclasses import dataclass

import torch

# The model's time, 1 - sigma, for keyframes and visual references: they carry a trace of noise, as in training.
GIVEN_TIME = 0.999


def shift_sigmas(even: torch.Tensor, shift: float) -> torch.Tensor:
    """A shift above 1 bends noise levels towards high noise. 1 / shift bends them back."""
    return shift * even / (1 + (shift - 1) * even)


@dataclass(frozen=True)
class Schedule:
    """Noise levels from 1 down to 0, one more than there are steps. The model's time is 1 - sigma."""

    video: tuple[float, ...]
    audio: tuple[float, ...]

    @classmethod
    def shifted(
        cls, steps: int, video_shift: float, audio_shift: float, *, first: float = 1.0, most: float = 1.0
    ) -> "Schedule":
        """`steps` + 1 evenly spaced noise levels down to 0, bent by each stream's shift.

        `first` is the picture's first sigma after the shift. `most` is an upper limit on the levels before it.
        """
        start = float(shift_sigmas(torch.tensor(first, dtype=torch.float64), 1 / video_shift))
        even = torch.linspace(start, 0, steps + 1, dtype=torch.float32).clamp(max=most)
        video, audio = (tuple(shift_sigmas(even, shift).tolist()) for shift in (video_shift, audio_shift))
        return cls(video, audio)

    @property
    def steps(self) -> int:
        return len(self.video) - 1
