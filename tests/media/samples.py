"""Sample files, made when the tests run, and the measurements that the tests share."""

import struct
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
from PIL import Image, ImageCms

import h3
from h3.core.geometry import Geometry
from h3.inputs import prepare_inputs

SMALL = Geometry(short_edge=64, max_pixels=64 * 128, reference_short_edge=64)
RED, GREEN, BLUE, GREY = (255, 0, 0), (40, 200, 60), (0, 0, 200), (128, 128, 128)


def profile(red, green, blue):
    """sRGB's ICC profile with other primaries (XYZ, D50) and another name."""
    data = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for tag, xyz in ((b"rXYZ", red), (b"gXYZ", green), (b"bXYZ", blue)):
        (offset,) = struct.unpack_from(">I", data, data.index(tag) + 4)
        struct.pack_into(">3i", data, offset + 8, *(round(value * 65536) for value in xyz))
    return bytes(data).replace("sRGB".encode("utf-16-be"), "Wide".encode("utf-16-be"))


DISPLAY_P3 = profile((0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841))


def prepare(geometry=SMALL, prompt="A clip.", **fields):
    return prepare_inputs(h3.Request(prompt=prompt, **fields), geometry)


def load(reference, **fields):
    """One reference as the model gets it, and the warnings as one string."""
    inputs = prepare(references=[reference, Image.new("RGB", (64, 64))], **fields)
    return inputs.items[0], "\n".join(inputs.warnings)


def flat(colour, width=96, height=64):
    return np.full((height, width, len(colour)), colour, np.uint8)


def marked(width=96, height=64):
    """Blue, with the top left quarter red: no turn or mirroring leaves both its shape and its mark."""
    picture = flat(BLUE, width, height)
    picture[: height // 2, : width // 2] = RED
    return picture


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (*shape, 3), np.uint8)


def counting(count):
    """Frame i is the grey 4 i."""
    return [flat((4 * index,) * 3) for index in range(count)]


def counted(frames):
    return np.rint(frames[:, 8, 8, 1] / 4).astype(int).tolist()


def flash(count, at):
    return [flat((255 * (index == at),) * 3) for index in range(count)]


def click(seconds, at, rate):
    samples = np.zeros((2, round(seconds * rate)), np.float32)
    offsets = np.arange(-rate // 1000, rate // 1000)
    samples[:, round(at * rate) + offsets] = 0.8 * np.exp(-((offsets / rate * 4000) ** 2))
    return samples


def tone(hertz, seconds, rate):
    return (0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def pitch(channel, rate=32_000):
    return np.abs(np.fft.rfft(channel, 4 * rate)).argmax() / 4


def near(pixels, colour, levels=3):
    return np.abs(np.asarray(pixels, int) - colour).max() <= levels


def red_corner(frame):
    corners = {"top left": (4, 4), "top right": (4, -5), "bottom left": (-5, 4), "bottom right": (-5, -5)}
    (name,) = [name for name, at in corners.items() if frame[at][0] > 200]
    return name


def save(path, picture, **options):
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(path, **options)
    return path


def write(path, frames=(), sound=None, *, container=None, muxer=None, video=None, audio=None, piped=False):
    """A video, a sound or both. `video` and `audio` are keywords for the two functions below."""
    with (
        path.open("wb") as file,
        av.open(
            SimpleNamespace(write=file.write) if piped else file, "w", format=container, container_options=muxer or {}
        ) as output,
    ):
        tracks = [_video_track(output, frames, **video or {})] if len(frames) else []
        tracks += [] if sound is None else [_sound_track(output, np.atleast_2d(sound), **audio or {})]
        for packet in sorted((packet for track in tracks for packet in track), key=lambda p: p.dts * p.time_base):
            output.mux(packet)
    return path


def _video_track(output, frames, codec="libx264", fps=24, pixels="yuv420p", times=None, options=None, **settings):
    lossless = {"qp": "1", "preset": "ultrafast"} if codec == "libx264" else {}
    stream = output.add_stream(codec, fps, options=lossless | (options or {}))
    if isinstance(frames[0], np.ndarray):
        source = "rgba" if frames[0].shape[2] == 4 else "rgb24"
        frames = [av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format=source) for frame in frames]
    context = stream.codec_context
    context.width, context.height, context.pix_fmt, context.thread_count = frames[0].width, frames[0].height, pixels, 1
    context.time_base = Fraction(1, 1000) if times else 1 / Fraction(fps)
    if matrix := settings.pop("matrix", None):
        stream.set_display_matrix(matrix)
    for name, value in settings.items():
        setattr(context, name, value)
    packets = []
    for index, frame in enumerate(frames):
        frame = frame.reformat(format=pixels)
        frame.pts, frame.time_base = round(1000 * times[index]) if times else index, context.time_base
        packets += context.encode(frame)
    return _owned(packets + context.encode(None), stream)


def _sound_track(output, samples, codec="aac", rate=32_000, layout=None, delay=0, gap=0):
    """`gap` seconds are missing after the first half."""
    layout = layout or ("mono", "stereo")[len(samples) - 1]
    stream = output.add_stream(codec, rate, layout=layout)
    half, packets = samples.shape[1] // 2, []
    for part, at in ((samples[:, :half], delay * rate), (samples[:, half:], (delay + gap) * rate + half)):
        frame = av.AudioFrame.from_ndarray(part.T.reshape(1, -1).copy(), format="flt", layout=layout)
        frame.sample_rate, frame.pts, frame.time_base = rate, round(at), Fraction(1, rate)
        packets += stream.codec_context.encode(frame)
    return _owned(packets + stream.codec_context.encode(None), stream)


def _owned(packets, stream):
    for packet in packets:
        packet.stream = stream
    return packets
