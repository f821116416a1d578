"""What one training step is given."""

from dataclasses import dataclass

from torch import Tensor

PADDING = -1  # in place of a slot


@dataclass(frozen=True)
class Batch:
    """Clean rows in the order of these fields, with padding after the text and among the given rows."""

    text: Tensor  # (examples, rows, text_dim)
    given: Tensor  # (examples, rows, channels * 4)
    given_audio: Tensor  # (examples, rows, channels)
    audio: Tensor  # (examples, rows, channels)
    video: Tensor  # (examples, rows, channels * 4)
    slots: Tensor  # int64 (examples, all rows): each row's slot of the AdaLN tables
    positions: Tensor  # (examples, all rows, 3)

    def generated(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Of values for all rows, such as `slots`, those that belong to the sound and to the picture."""
        _, audio, video = values.tensor_split([-self.audio.shape[1] - self.video.shape[1], -self.video.shape[1]], 1)
        return audio, video
