"""Still and animated pictures, upright and in sRGB."""

import math
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError

from h3.errors import InputError
from h3.media.colour import picture_rgb
from h3.media.files import DAMAGED, Warn, open_file
from h3.media.jpeg_end import ended_jpeg
from h3.media.picture_bytes import bare_picture
from h3.media.shape import EXIF_TURNS

# Pillow knows more, but some of the others start programs (EPS) or claim videos (MPEG).
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "JPEG2000", "PPM", "PSD", "QOI", "ICO")
_ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")  # the other frames of a JPEG or a TIFF are previews or pages
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"mif1")
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, IndexError, TypeError, RuntimeError, struct.error)


class TooManyPixels(InputError):
    """Pillow refused a picture by its header. A caller whose own limit is lower quotes that instead."""


@contextmanager
def _pillow() -> Iterator[None]:
    """Pillow's decoders report damage with many types of exception, and oddities with warnings."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")
            yield
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise TooManyPixels(f"the picture is over the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels.") from None
    except _DAMAGE as error:
        raise InputError(f"{DAMAGED} ({' '.join(str(error).split())}).") from error


@contextmanager
def open_picture(path: Path) -> Iterator[Image.Image | None]:
    """The file as Pillow opens it, or None if it is something else."""
    with open_file(path) as file:
        head = file.read(32)
        file.seek(0)
        is_heif = head[4:8] == b"ftyp" and head[8:12] in _HEIF_BRANDS and b"avif" not in head
        bare, info = bare_picture(file)
        with _pillow():
            try:
                image = _open_heif(file) if is_heif else Image.open(bare, formats=_FORMATS)
                image.info.update(info)
            except UnidentifiedImageError:
                image = None
        yield image


def is_animation(image: Image.Image) -> bool:
    with _pillow():
        return image.format in _ANIMATED and getattr(image, "is_animated", False)


def read_picture(source: Path | Image.Image, warn: Warn) -> Image.Image:
    """RGB, as a viewer shows it. An object is left unchanged."""
    if isinstance(source, Image.Image):
        with _pillow():
            try:
                source.load()
            except (AssertionError, AttributeError):  # how Pillow fails when it has no file to read from
                raise InputError("the picture's file was closed before its pixels were loaded.") from None
        return _shown(source, warn)
    with open_picture(source) as image, open_file(source) as file:
        if image is None:
            raise InputError(f"{DAMAGED}.")
        with _pillow():
            if is_animation(image) or (image.format == "TIFF" and getattr(image, "is_animated", False)):
                warn("only the first of its frames is used.")
            loaded = _loaded_jpeg(image, file) if image.format == "JPEG" else image
        file.seek(0)
        return _shown(loaded, warn, _colour_tags(image.info.get("cicp", b""), file.read(16_384)))


def animation_frames(image: Image.Image, warn: Warn) -> Iterator[tuple[int, Image.Image]]:
    """(milliseconds on screen, RGB picture) for one pass of an animation."""
    frames = ImageSequence.Iterator(image)
    if image.info.get("default_image"):  # an APNG's stand-in for viewers that cannot animate
        next(frames)
    while True:
        with _pillow():
            frame = next(frames, None)
        if frame is None:
            return
        picture = _shown(frame, warn)
        delay = round(frame.info.get("duration", 0))
        yield delay if delay > 10 else 100, picture  # browsers and FFmpeg slow such frames down alike


def _shown(image: Image.Image, warn: Warn, tags: tuple[int, int] | None = None) -> Image.Image:
    if not image.width or not image.height:
        raise InputError("the picture has no pixels.")
    with _pillow():
        image.load()  # Pillow turns a TIFF here, and finds a PNG's EXIF if that comes after the pixels
        picture, turn = picture_rgb(image, warn, tags), _exif_turn(image)
        return picture.copy() if turn is None else picture.transpose(turn)


def _exif_turn(image: Image.Image) -> Image.Transpose | None:
    """Only the one tag is read. A block too broken to give it means upright, as in a browser."""
    exif = Image.Exif()
    with suppress(*_DAMAGE):
        exif.load(image.info.get("exif", b""))
        return EXIF_TURNS.get(exif.get(ExifTags.Base.Orientation, 1))
    return None


def _loaded_jpeg(image: Image.Image, file: BinaryIO) -> Image.Image:
    try:
        image.load()
        return image
    except OSError:
        file.seek(0)
        if (ended := ended_jpeg(bare_picture(file)[0].read())) is None:
            raise
        ended.info = image.info
        return ended


def _open_heif(file: BinaryIO) -> Image.Image:
    """Phones store a grid of tiles, which FFmpeg's libraries leave to the caller to join."""
    try:
        import pillow_heif
    except ImportError:
        raise InputError("reading HEIC needs `pip install pillow-heif`.") from None
    heif = pillow_heif.open_heif(file)
    if heif.size[0] * heif.size[1] > 2 * (Image.MAX_IMAGE_PIXELS or math.inf):
        raise Image.DecompressionBombError
    return heif.to_pillow()


def _colour_tags(cicp: bytes, head: bytes) -> tuple[int, int] | None:
    """(primaries, transfer) from a PNG's cICP chunk or a HEIF's or AVIF's first colour box, which Pillow drops."""
    if len(cicp) >= 2:
        return cicp[0], cicp[1]
    box = head.partition(b"colr")[2]
    if head[4:8] == b"ftyp" and box.startswith(b"nclx") and len(box) >= 8:
        return box[5], box[7]
    return None
