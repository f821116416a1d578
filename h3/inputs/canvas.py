"""The clip's size, and the keyframes put onto it."""

import math

import numpy as np
from PIL.Image import Image

from h3.core.geometry import MAX_ASPECT, Geometry, Size
from h3.errors import InputError
from h3.inputs.notes import Notes
from h3.inputs.types import Item, Role
from h3.media.files import blame, printable
from h3.media.picture import read_picture
from h3.media.probe import probe
from h3.media.shape import cover, stretch
from h3.request import Request, aspect_ratio
from h3.request_media import Picture

MAX_CANVAS_PIXELS = 2048 * 2048  # 15 s of this is over 400,000 rows: hours of attention for each clip
_UNSEEN_STRETCH = 0.04  # the most that rounding a full-size canvas changes its shape


def checked_aspect(aspect: float, advice: str = "Crop it.") -> float:
    if not 1 / MAX_ASPECT <= aspect <= MAX_ASPECT:
        shape = f"{aspect:.3g}:1" if aspect > 1 else f"1:{1 / aspect:.3g}"
        raise InputError(
            f"its shape, {shape}, is outside the model's range, 1:{MAX_ASPECT} to {MAX_ASPECT}:1. {advice}"
        )
    return aspect


def canvas_and_keyframes(request: Request, geometry: Geometry, frames: int, notes: Notes) -> tuple[Size, list[Item]]:
    given: dict[Role, Picture | None] = {"first": request.first_frame, "last": request.last_frame}
    pictures = [(role, *_read(role, source, notes)) for role, source in given.items() if source is not None]
    followed = None
    if request.width and request.height:
        canvas = _explicit(Size(request.width, request.height), geometry)
    elif request.aspect != "auto":
        canvas = geometry.canvas(aspect_ratio(request.aspect), request.short_edge)
    elif pictures:
        _, name, image = pictures[0]
        with notes.about(name):
            followed = checked_aspect(image.width / image.height, "Crop it, or give an aspect.")
        canvas = geometry.canvas(followed, request.short_edge)
    else:
        canvas = geometry.canvas(16 / 9, request.short_edge)
    _check_area(canvas, geometry, notes)
    # Ref2VA's prompts have no place for keyframes, so there they are guides, which the text encoder is not shown.
    return canvas, [
        Item(
            "guide" if request.references else role,
            name,
            fit_picture(name, image, canvas, followed, notes),
            frame=0 if role == "first" else frames - 1,
        )
        for role, name, image in pictures
    ]


def _read(role: Role, source: Picture, notes: Notes) -> tuple[str, Image]:
    name = f"the {role} frame" if isinstance(source, Image) else printable(source.name or source)
    with notes.about(name) as warn:
        if not isinstance(source, Image) and (kind := probe(source).kind) in ("video", "sound"):
            raise InputError(f"the {role} frame must be a picture, and this is a {kind}. Give it as a reference.")
        return name, read_picture(source, warn)


def _explicit(size: Size, geometry: Geometry) -> Size:
    step = geometry.multiple
    with blame(f"The canvas {size}"):
        checked_aspect(size.width / size.height, "Choose a squarer one.")
    if size.width % step or size.height % step:
        below, above = (
            Size(*(max(1, to_whole(side / step)) * step for side in (size.width, size.height)))
            for to_whole in (math.floor, math.ceil)
        )
        nearest = f"is {below}" if below == above else f"are {below} and {above}"
        raise InputError(f"Width and height must be multiples of {step}, not {size}. The nearest {nearest}.")
    return size


def _check_area(canvas: Size, geometry: Geometry, notes: Notes) -> None:
    area, usual = canvas.width * canvas.height, geometry.canvas(16 / 9)
    if area > (limit := max(MAX_CANVAS_PIXELS, 2 * geometry.max_pixels)):
        raise InputError(f"The canvas {canvas} is over the limit of {limit:,} pixels. The model was made for {usual}.")
    if (canvas.width - geometry.multiple) * (canvas.height - geometry.multiple) > geometry.max_pixels:
        notes.add(f"The canvas {canvas} is larger than the model was made for ({usual}): slower, and maybe worse.")


def fit_picture(name: str, image: Image, canvas: Size, followed: float | None, notes: Notes) -> np.ndarray:
    """uint8 (1, H, W, 3). `followed` is the aspect that the canvas was taken from, if any."""
    aspect = image.width / image.height
    excess = aspect / (canvas.width / canvas.height)
    if aspect == followed and abs(excess - 1) <= _UNSEEN_STRETCH:
        # The canvas is this picture's shape, rounded. Like the model's own pipeline, keep all of it.
        return np.array(stretch(image, canvas)[None])
    lost, side = (1 - 1 / excess, "width") if excess > 1 else (1 - excess, "height")
    if lost * getattr(canvas, side) >= 0.5:
        notes.add(f"{name}: {image.width}x{image.height} was cropped to fit {canvas}, losing {lost:.1%} of its {side}.")
    return np.array(cover(image, canvas)[None])
