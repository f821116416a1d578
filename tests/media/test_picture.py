import struct

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from h3 import InputError
from tests.media.samples import (
    DISPLAY_P3,
    GREEN,
    GREY,
    RED,
    counted,
    counting,
    flat,
    load,
    marked,
    near,
    noise,
    red_corner,
    save,
)

ORIENTATIONS = {
    1: "top left",
    2: "top right",
    3: "bottom right",
    4: "bottom left",
    5: "top left",
    6: "top right",
    7: "bottom right",
    8: "bottom left",
}


def shown(source):
    item, warnings = load(source)
    assert item.role == "picture"
    return item.frames[0], warnings


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "avif"])
def test_every_exif_orientation_is_undone_in_files_and_objects(tmp_path, suffix):
    for orientation, corner in ORIENTATIONS.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        path = save(tmp_path / f"a.{suffix}", marked(), exif=exif.tobytes(), speed=10)
        with Image.open(path) as image:
            for source in (path, image, image):  # the object twice: reading must not change it
                frame, _ = shown(source)
                assert (frame.shape[:2], red_corner(frame)) == ((96, 64) if orientation > 4 else (64, 96), corner)


def test_a_tiled_and_turned_heic_is_read_whole(tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    exif = Image.Exif()
    exif[0x0112] = 6
    heif = pillow_heif.from_pillow(Image.fromarray(marked(192, 128)))
    heif.save(tmp_path / "a.heic", exif=exif.tobytes(), tile_size=64, enc_params={"preset": "ultrafast"})
    assert b"grid" in (tmp_path / "a.heic").read_bytes()
    frame, _ = shown(tmp_path / "a.heic")
    assert (frame.shape[:2], red_corner(frame)) == ((96, 64), "top right")


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("RGB", "bmp"), ("RGB", "jp2"), ("P", "png"), ("P", "gif"), ("CMYK", "jpg"), ("CMYK", "tiff"), ("RGBA", "png")],
)
def test_colour_modes_give_the_colour_without_a_warning(tmp_path, mode, suffix):
    image = Image.fromarray(flat(GREEN)).convert(mode, palette=Image.Palette.ADAPTIVE)
    frame, warnings = shown(save(tmp_path / f"a.{suffix}", image))
    assert near(frame, GREEN, 2)
    assert not warnings


@pytest.mark.parametrize("mode", ["YCbCr", "HSV", "LAB", "RGBX", "RGBa", "PA"])
def test_modes_that_only_objects_have(mode):
    image = Image.fromarray(flat((180, 120, 90)))
    ycbcr = Image.new("YCbCr", image.size, (135, 103, 160))  # by JPEG's formula; Pillow's own conversion rounds down
    via = {"RGBa": image.convert("RGBA"), "PA": image.quantize(), "YCbCr": ycbcr}.get(mode, image)
    assert near(shown(via.convert(mode))[0], (180, 120, 90), 2)


@pytest.mark.parametrize(
    ("value", "dtype", "suffix"),
    [
        (25_700, "<u2", "png"),
        (25_700, ">u2", "tiff"),
        (25_700, "i4", "tiff"),
        (100 / 255, "f4", "tiff"),
        (100, "f4", "tiff"),
    ],
)
def test_deep_greys_are_scaled_not_clipped(tmp_path, value, dtype, suffix):
    assert near(shown(save(tmp_path / f"a.{suffix}", np.full((64, 96), value, dtype)))[0], 100, 0)


def test_a_float_picture_with_nan_is_refused():
    with pytest.raises(InputError, match=r"reference 1: .*NaN"):
        load(Image.fromarray(np.full((64, 64), np.nan, "f4")))


@pytest.mark.parametrize("kind", ["RGBA", "LA", "palette", "colour key", "16-bit key", "webp"])
def test_what_is_transparent_shows_the_background(tmp_path, kind):
    rgba = flat((0, 255, 0, 0))
    rgba[:32] = (255, 255, 255, 255)
    image, options = Image.fromarray(rgba), {}
    if kind == "LA":
        image = image.convert("LA")
    elif kind == "palette":
        image = image.quantize()
    elif kind == "colour key":
        image, options = image.convert("RGB"), {"transparency": (0, 255, 0)}
    elif kind == "16-bit key":
        image, options = Image.fromarray(np.where(rgba[..., 3], 65535, 999).astype("u2")), {"transparency": 999}
    frame, warnings = shown(save(tmp_path / ("a.webp" if kind == "webp" else "a.png"), image, lossless=True, **options))
    assert near(frame[:32], 255, 0)
    assert near(frame[32:], GREY, 0)
    assert "grey background (128, 128, 128)" in warnings


def test_half_transparency_blends():
    assert near(shown(Image.fromarray(flat((*RED, 128))))[0], (192, 64, 64), 1)


def test_display_p3_is_converted_whether_told_by_profile_or_by_tags(tmp_path):
    tags = PngImagePlugin.PngInfo()
    tags.add(b"cICP", bytes([12, 13, 0, 1]))
    stored = flat((187, 105, 62))  # sRGB's (200, 100, 50)
    assert near(shown(save(tmp_path / "a.png", stored, icc_profile=DISPLAY_P3))[0], (200, 100, 50), 2)
    assert near(shown(save(tmp_path / "b.png", stored, pnginfo=tags))[0], (200, 100, 50), 3)


def test_an_hdr_still_is_tone_mapped(tmp_path):
    data = save(tmp_path / "a.avif", flat((100, 100, 100)), speed=10).read_bytes()
    at = data.index(b"colrnclx") + 8
    (tmp_path / "a.avif").write_bytes(data[:at] + struct.pack(">2H", 9, 16) + data[at + 4 :])
    frame, warnings = shown(tmp_path / "a.avif")
    assert near(frame, 115)  # PQ 100/255 is 30 nits, and white is 203
    assert "HDR (PQ)" in warnings


def test_an_srgb_profile_changes_nothing_and_a_broken_one_is_named(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for data, warns in ((srgb, False), (b"not a profile", True)):
        frame, warnings = shown(save(tmp_path / "a.png", noise(64, 96), icc_profile=data))
        assert np.array_equal(frame, noise(64, 96))
        assert ("colour profile" in warnings) == warns


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_an_animation_is_a_video_with_its_own_timing(tmp_path, suffix):
    first, *rest = map(Image.fromarray, counting(3))
    options = {"save_all": True, "append_images": rest, "duration": [500, 1000, 250], "lossless": True}
    path = save(tmp_path / f"a.{suffix}", first, **options)
    assert counted(load(path)[0].frames) == [0] * 12 + [1] * 24 + [2] * 6
    assert counted(load({"path": path, "start": 0.75})[0].frames) == [1] * 18 + [2] * 6


def test_a_phone_jpeg_with_a_second_picture_inside_is_a_still(tmp_path):
    extra = [Image.fromarray(flat(RED))]
    frame, warnings = shown(save(tmp_path / "a.jpg", flat(GREEN), format="MPO", save_all=True, append_images=extra))
    assert near(frame, GREEN)
    assert not warnings


def test_objects_that_cannot_be_read_are_refused(tmp_path):
    path = save(tmp_path / "a.png", noise(64, 64))
    with Image.open(path) as closed:
        pass
    with pytest.raises(InputError, match="closed"):
        load(closed)
    path.write_bytes(path.read_bytes()[:2000])
    with Image.open(path) as image, pytest.raises(InputError, match="cut off"):
        load(image)
    with pytest.raises(InputError, match="no pixels"):
        load(Image.new("RGB", (0, 5)))
