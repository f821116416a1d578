"""Turning, scaling and cropping pictures."""

import numpy as np
from av import VideoFrame
from PIL import Image

from h3.core.geometry import Size

_T = Image.Transpose
_TURNS = {  # by (the axes swap, x then runs backwards, y then runs backwards)
    (False, True, False): _T.FLIP_LEFT_RIGHT,
    (False, False, True): _T.FLIP_TOP_BOTTOM,
    (False, True, True): _T.ROTATE_180,
    (True, False, False): _T.TRANSPOSE,
    (True, True, False): _T.ROTATE_270,
    (True, False, True): _T.ROTATE_90,
    (True, True, True): _T.TRANSVERSE,
}
EXIF_TURNS = {  # by the value of the Orientation tag
    2: _T.FLIP_LEFT_RIGHT,
    3: _T.ROTATE_180,
    4: _T.FLIP_TOP_BOTTOM,
    5: _T.TRANSPOSE,
    6: _T.ROTATE_270,
    7: _T.TRANSVERSE,
    8: _T.ROTATE_90,
}
SIDEWAYS = frozenset(turn for (swap, _, _), turn in _TURNS.items() if swap)


def display_turn(frame: VideoFrame) -> Image.Transpose | None:
    """The quarter turn or mirroring nearest to the frame's display matrix."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return None
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # x' = ax + cy, y' = bx + dy
    return _TURNS.get((True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0))


def stretch(image: Image.Image, size: Size) -> np.ndarray:
    """uint8 (H, W, 3). Pillow's Lanczos is the filter that the model's own pipeline uses."""
    return np.asarray(image.resize((size.width, size.height), Image.Resampling.LANCZOS))


def cover(image: Image.Image, size: Size, aspect: float | None = None) -> np.ndarray:
    """uint8 (H, W, 3): the middle of the picture, scaled to fill `size`.

    `aspect` is its width over its height on screen, for pixels that are not square.
    """
    shown = image.width if aspect is None else image.height * aspect
    scale = max(size.width / shown, size.height / image.height)
    width, height = max(size.width, round(shown * scale)), max(size.height, round(image.height * scale))
    left, top = (width - size.width) // 2, (height - size.height) // 2
    if width * height <= 16 * size.width * size.height:
        return stretch(image, Size(width, height))[top : top + size.height, left : left + size.width]
    # A strip, enlarged whole, would take gigabytes.
    x, y = image.width / width, image.height / height
    box = left * x, top * y, min(image.width, (left + size.width) * x), min(image.height, (top + size.height) * y)
    return np.asarray(image.resize((size.width, size.height), Image.Resampling.LANCZOS, box))
