"""The sizes that a model works in: canvases, frame counts and their latent counterparts."""

import math
from dataclasses import dataclass

from h3.errors import InputError

FPS = 24
AUDIO_LATENTS_PER_SECOND = 40
MAX_ASPECT = 4  # the long side over the short one


@dataclass(frozen=True)
class Size:
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


@dataclass(frozen=True)
class Geometry:
    """Read from a checkpoint's configs. The defaults are the released model's."""

    short_edge: int = 768
    max_pixels: int = 768 * 1344
    reference_short_edge: int = 2048
    latent_scale: int = 16  # pixels along a side of one latent cell
    patch: tuple[int, int, int] = (1, 2, 2)  # latent cells (time, height, width) in one DiT row
    chunk_frames: int = 17  # the video VAE turns this many frames ...
    chunk_latents: int = 5  # ... into this many latent frames
    sample_rate: int = 32_000
    audio_hop: int = 800  # samples in one audio latent

    @property
    def multiple(self) -> int:
        """Every side of a canvas or a reference is a multiple of this."""
        return self.latent_scale * math.lcm(*self.patch[1:])

    def snap(self, width: float, height: float) -> Size:
        """The nearest size that the model can take."""
        return Size(*(max(1, round(side / self.multiple)) * self.multiple for side in (width, height)))

    def canvas(self, aspect: float, short_edge: int | None = None) -> Size:
        """The canvas for a width-to-height ratio. The cap on its area scales with the short edge."""
        if not 1 / MAX_ASPECT <= aspect <= MAX_ASPECT:
            raise InputError(
                f"The shape {aspect:.3g}:1 is outside the model's range, 1:{MAX_ASPECT} to {MAX_ASPECT}:1."
            )
        edge = short_edge or self.short_edge
        width, height = (edge * aspect, edge) if aspect >= 1 else (edge, edge / aspect)
        shrink = min(1.0, math.sqrt(self.max_pixels * (edge / self.short_edge) ** 2 / (width * height)))
        return self.snap(width * shrink, height * shrink)

    def frames(self, seconds: float) -> int:
        """The frame count for a duration, raised to 17n + 5 with n at least 1."""
        chunks = max(1, math.ceil((round(seconds * FPS) - self.chunk_latents) / self.chunk_frames))
        return chunks * self.chunk_frames + self.chunk_latents

    def latent_frames(self, frames: int) -> int:
        """Latent frames for 17n + 5 frames: 5n + 2."""
        return (frames - self.chunk_latents) // self.chunk_frames * self.chunk_latents + 2

    def audio_latents(self, frames: int) -> int:
        """Audio latents in each of the two channels of a clip."""
        return round(frames / FPS * AUDIO_LATENTS_PER_SECOND)

    def cells(self, size: Size, frames: int) -> tuple[int, int, int]:
        """A clip's latent cells along (time, height, width)."""
        return self.latent_frames(frames), size.height // self.latent_scale, size.width // self.latent_scale

    def grid(self, size: Size, latent_frames: int = 1) -> tuple[int, int, int]:
        """DiT rows along (time, height, width)."""
        cells = (latent_frames, size.height // self.latent_scale, size.width // self.latent_scale)
        return cells[0] // self.patch[0], cells[1] // self.patch[1], cells[2] // self.patch[2]
