"""What inputs cost in rows of the packed sequence, worked out without the model."""

import math

from h3.core.geometry import FPS, Geometry, Size
from h3.inputs.types import Item

# The released text encoder's view. Another one changes only the estimate of text rows.
_TOKEN_SIDE = 32  # pixels along a side of one vision token
_PICTURE_PIXELS = (65_536, 16_777_216)  # it scales a picture into this range ...
_VIDEO_PIXELS = (4_096, 25_165_824)  # ... and a video's sampled frames, taken together, into this one
_STRIDE = FPS // 2  # it reads two frames a second, in pairs
_LABEL_TOKENS = 6  # "<Picture 1>: " or "<0.2 seconds>"


def shortest_video(geometry: Geometry) -> int:
    """The fewest frames that both the video encoder and the text encoder take."""
    return geometry.frames((_STRIDE + 1) / FPS)


def encoded_frames(frames: int, geometry: Geometry) -> int:
    """How many of a video's frames the video encoder takes: the most that is 17n + 5."""
    return frames - (frames - geometry.chunk_latents) % geometry.chunk_frames


def picture_rows(size: Size, geometry: Geometry) -> int:
    """A picture is in the sequence twice: as latents, and as the text encoder sees it."""
    return math.prod(geometry.grid(size)) + _vision_tokens(size, 1, _PICTURE_PIXELS)


def latent_rows(item: Item, geometry: Geometry) -> int:
    if item.role == "track":  # it takes the place of the clip's own sound
        return 0
    if ready := item.latents:
        return ready.video[0].size // math.prod(geometry.patch) + math.prod(ready.audio.shape[:2])
    rows = 0 if item.samples is None else 2 * math.ceil(item.samples.shape[1] / geometry.audio_hop)
    if item.frames is not None:
        count, height, width, _ = item.frames.shape
        latents = geometry.latent_frames(encoded_frames(count, geometry)) if count > 1 else 1
        rows += math.prod(geometry.grid(Size(width, height), latents))
    return rows


def text_rows(item: Item) -> int:
    """An estimate of the item's labels and vision tokens."""
    rows = 0 if item.samples is None else _LABEL_TOKENS
    if item.frames is None:
        return rows
    count, height, width, _ = item.frames.shape
    if item.role != "video":
        return rows + _LABEL_TOKENS + 2 + _vision_tokens(Size(width, height), 1, _PICTURE_PIXELS)
    sampled = math.ceil(count / _STRIDE)
    block = _LABEL_TOKENS + 2 + _vision_tokens(Size(width, height), sampled, _VIDEO_PIXELS)
    return rows + _LABEL_TOKENS + math.ceil(sampled / 2) * block


def prompt_rows(prompt: str) -> int:
    """An estimate: English takes a token for about four characters, Chinese and Japanese for about one and a half."""
    return math.ceil(len(prompt.encode()) / 4.2)


def _vision_tokens(size: Size, frames: int, pixels: tuple[int, int]) -> int:
    area = frames * size.width * size.height
    scale = math.sqrt(min(max(area, pixels[0]), pixels[1]) / area)
    to_whole = math.ceil if scale > 1 else math.floor
    return math.prod(max(1, to_whole(side * scale / _TOKEN_SIDE)) for side in (size.width, size.height))
