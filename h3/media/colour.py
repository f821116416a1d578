"""Any picture or decoded frame to 8-bit RGB, as an ordinary screen shows it."""

import io

import numpy as np
from av import VideoFrame
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image, ImageCms

from h3.errors import InputError
from h3.media.files import Warn

BACKGROUND = (128, 128, 128)  # black and white artwork both stay visible on it
# FFmpeg's quick conversion between YUV and RGB rounds down, which darkens a clip a little each time that it is read.
_EXACT = Interpolation.ACCURATE_RND | Interpolation.BITEXACT | Interpolation.FULL_CHR_H_INT
EXACT_ROUNDING = Interpolation.BICUBIC | _EXACT

# Code points of ITU-T H.273.
_UNTAGGED, BT709, _BT601, _BT2020 = 2, 1, 6, 9
_HDR = {16: "PQ", 18: "HLG"}
_TO_BT709 = {  # linear RGB, by primaries: BT.2020 and Display P3
    9: ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187)),
    12: ((1.2249, -0.2249, 0.0), (-0.0421, 1.0421, 0.0), (-0.0196, -0.0786, 1.0983)),
}
_WHITE_NITS = 203  # BT.2408: where SDR white lies in an HDR signal
_KNEE = 0.75  # of SDR white; brighter light is squeezed into what is left
_GAMMA = 2.4


def picture_rgb(image: Image.Image, warn: Warn, tags: tuple[int, int] | None = None) -> Image.Image:
    """Undo bit depth, palette, colour profile and transparency. `tags` are the file's (primaries, transfer)."""
    profile = image.info.get("icc_profile")
    if image.mode == "F" or image.mode.startswith("I"):
        image = _eight_bits(image, warn)
    if image.mode in ("La", "RGBa"):
        image = image.convert(image.mode.upper())
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if alpha is not None and image.mode == "P":
        image = image.convert("RGBA")
    if image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("L" if image.mode in ("1", "LA") else "RGB")
    if tags and (tags[0] in _TO_BT709 or tags[1] in _HDR):
        image = _to_sdr(np.asarray(image.convert("RGB")), 255, *tags, warn)
    elif profile:
        image = _to_srgb(image, profile, warn)
    return _flatten(image if image.mode == "RGB" else image.convert("RGB"), alpha, warn)


def frame_rgb(frame: VideoFrame, warn: Warn, enough: int | None = None) -> Image.Image:
    """Undo matrix, range, HDR, gamut and transparency. A short side of `enough` pixels may be all that comes back."""
    layout = frame.format
    if frame.colorspace in (0, _UNTAGGED, 3) and not layout.is_rgb and not layout.name.startswith("yuvj"):
        wide = frame.color_primaries == _BT2020 or frame.color_trc in _HDR
        frame.colorspace = _BT2020 if wide else BT709 if frame.width >= 1280 or frame.height > 576 else _BT601
    convert = VideoReformatter().reformat
    if frame.color_trc in _HDR or frame.color_primaries in _TO_BT709:
        scale = min(1.0, enough / min(frame.width, frame.height)) if enough else 1.0
        size = round(frame.width * scale), round(frame.height * scale)
        signal = convert(frame, *size, "rgb48le", interpolation=Interpolation.LANCZOS | _EXACT, threads=1).to_ndarray()
        image = _to_sdr(signal, 255 << 8, frame.color_primaries, frame.color_trc, warn)  # swscale's 16-bit white
    else:
        image = Image.fromarray(convert(frame, format="rgb24", interpolation=EXACT_ROUNDING, threads=1).to_ndarray())
    if not layout.has_palette and not any(component.is_alpha for component in layout.components):
        return image
    alpha = convert(frame, *image.size, "rgba", threads=1).to_ndarray()[..., 3]
    return _flatten(image, Image.fromarray(alpha), warn)


def _flatten(image: Image.Image, alpha: Image.Image | None, warn: Warn) -> Image.Image:
    if alpha is None or alpha.getextrema()[0] == 255:
        return image
    warn(f"transparent parts were put on a grey background {BACKGROUND}.")
    return Image.composite(image, Image.new("RGB", image.size, BACKGROUND), alpha)


def _eight_bits(image: Image.Image, warn: Warn) -> Image.Image:
    values = np.asarray(image)
    if not np.isfinite(values).all():
        raise InputError("the picture holds NaN or infinity.")
    white = 65535.0
    if not image.mode.startswith("I;16"):
        # These modes state no white level. Floats may overshoot theirs a little.
        levels = (1.0, 255.0, 65535.0) if image.mode == "F" else (255.0, 65535.0)
        peak, slack = float(values.max()), 2 if image.mode == "F" else 1
        white = next((level for level in levels if peak <= level * slack), peak)
        warn(f"its 32-bit values were read with {white:g} as white.")
    grey = Image.fromarray(np.rint(np.clip(values / np.float32(white), 0, 1) * 255).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _to_srgb(image: Image.Image, profile: bytes, warn: Warn) -> Image.Image:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith(("sRGB IEC", "sRGB built-in")):
            return image  # converting would only add rounding
        return ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    except (ImageCms.PyCMSError, OSError):
        warn("its colour profile is damaged or does not fit the picture, and was ignored.")
        return image


def _to_sdr(signal: np.ndarray, white: int, primaries: int, transfer: int, warn: Warn) -> Image.Image:
    """Integers (H, W, 3) to 8-bit BT.709, in bands that keep the floats few."""
    if transfer in _HDR:
        warn(f"HDR ({_HDR[transfer]}) was tone-mapped to SDR.")
    bands = (np.minimum(signal[top : top + 64] / np.float32(white), 1) for top in range(0, len(signal), 64))
    return Image.fromarray(np.concatenate([_band_to_sdr(band, primaries, transfer) for band in bands]))


def _band_to_sdr(value: np.ndarray, primaries: int, transfer: int) -> np.ndarray:
    """The curves are those of BT.2100, for a 1,000-nit screen."""
    if _HDR.get(transfer) == "PQ":
        power = value ** (1 / 78.84375)
        light = (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
        light *= 10_000 / _WHITE_NITS
    elif _HDR.get(transfer) == "HLG":
        scene = np.where(value <= 0.5, value**2 / 3, (np.exp((value - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        light = scene**1.2 * (1000 / _WHITE_NITS)  # the screen's gamma on each channel, as FFmpeg's zscale has it
    else:
        light = value**_GAMMA
    if primaries != BT709:
        light = np.maximum(light @ np.array(_TO_BT709.get(primaries, _TO_BT709[_BT2020]), np.float32).T, 0)
    if transfer in _HDR:
        # One gain for the three channels keeps the hue of a highlight.
        peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
        over = (peak - _KNEE) / (1 - _KNEE)
        light *= ((_KNEE + (1 - _KNEE) * over / (1 + over)) / peak)[..., None]
    return np.rint(np.minimum(light, 1) ** (1 / _GAMMA) * 255).astype(np.uint8)
