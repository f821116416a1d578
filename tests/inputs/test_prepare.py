import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from h3 import InputError, Sound, Video
from h3.core.geometry import Geometry
from tests.media.samples import BLUE, RED, counted, counting, flat, load, near, noise, prepare, save, tone, write

RELEASED = Geometry()
PICTURE = Image.new("RGB", (64, 64))


def clip(seconds, sound=None):
    return Video(np.zeros((round(seconds * 24), 64, 64, 3), np.uint8), sound=sound)


def voice(seconds):
    return Sound(tone(440, seconds, 32_000), 32_000)


@pytest.mark.parametrize(
    ("fields", "canvas", "frames"),
    [
        ({}, "1344x768", 124),
        ({"seconds": 4, "aspect": "9:16"}, "768x1344", 107),
        ({"seconds": 15, "aspect": "1:1", "short_edge": 512}, "512x512", 362),
        ({"width": 1280, "height": 704}, "1280x704", 124),
        ({"first_frame": Image.new("RGB", (1920, 1080))}, "1344x768", 124),
        ({"last_frame": Image.new("RGB", (300, 400))}, "768x1024", 124),
    ],
)
def test_ordinary_requests_have_no_warnings(fields, canvas, frames):
    inputs = prepare(RELEASED, **fields)
    assert (str(inputs.canvas), inputs.frames, inputs.warnings) == (canvas, frames, ())


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"width": 1280, "height": 720}, "multiples of 32, not 1280x720. The nearest are 1280x704 and 1280x736"),
        ({"width": 8, "height": 8}, "The nearest is 32x32"),
        ({"width": 2048, "height": 256}, "8:1, is outside"),
        ({"width": 4096, "height": 4096}, "over the limit"),
        ({"short_edge": 4000}, "over the limit"),
        ({"first_frame": Image.new("RGB", (10, 50))}, "the first frame: its shape, 1:5, .* give an aspect"),
        ({"references": Image.new("RGB", (50, 10))}, "reference 1: its shape, 5:1"),
        ({"references": Video(noise(30, 10, 50))}, "reference 1: its shape, 5:1"),
    ],
)
def test_sizes_that_are_refused(fields, message):
    with pytest.raises(InputError, match=message):
        prepare(RELEASED, **fields)


def test_drafts_and_large_canvases_run_with_a_warning():
    assert "draft" in prepare(seconds=1).warnings[0]
    assert "larger than the model" in prepare(RELEASED, width=1920, height=1088).warnings[0]


@pytest.mark.parametrize("aspect", ["auto", "9:16"])
def test_one_picture_at_both_ends_is_the_same_at_both(aspect):
    image = Image.fromarray(noise(90, 160))
    inputs = prepare(RELEASED, first_frame=image, last_frame=image, aspect=aspect)
    assert [(item.role, item.visual_label) for item in inputs.items] == [
        ("first", "<Picture 1>"),
        ("last", "<Picture 2>"),
    ]
    assert np.array_equal(inputs.items[0].frames, inputs.items[1].frames)
    assert ["cropped" in line for line in inputs.warnings] == ([] if aspect == "auto" else [True, True])


@pytest.mark.parametrize("width", [192, 30_000])
def test_a_keyframe_of_another_shape_keeps_its_middle_unsquashed(width):
    picture = flat(RED, width, 64)
    picture[:, width // 2 - 36 : width // 2 + 36] = BLUE
    inputs = prepare(first_frame=Image.fromarray(picture), width=64, height=64)
    assert near(inputs.items[0].frames, BLUE, 0)
    assert f"losing {1 - 64 / width:.1%} of its width" in inputs.warnings[0]


def test_a_keyframe_must_be_a_picture(tmp_path):
    with pytest.raises(InputError, match=r"a\.mp4: the last frame must be a picture, and this is a video"):
        prepare(last_frame=write(tmp_path / "a.mp4", counting(3)))
    gif = save(tmp_path / "a.gif", flat(RED), save_all=True, append_images=[Image.fromarray(flat(BLUE))])
    inputs = prepare(first_frame=gif)
    assert near(inputs.items[0].frames, RED, 0) and "only the first" in inputs.warnings[0]


def test_a_sound_track_takes_the_next_audio_number():
    inputs = prepare(references=[voice(2), clip(2, voice(2)), PICTURE, clip(2), voice(2)])
    assert inputs.labels == ["<Audio 1>", "<Audio 2>", "<Video 1>", "<Picture 1>", "<Video 2>", "<Audio 3>"]


def test_labels_that_no_input_has():
    (warning,) = prepare(
        prompt="<Picture 1>, <Subject 4>, <video 1>, <Image 1>, <Video 1>", references=PICTURE
    ).warnings
    assert warning == "The prompt cites <Video 1>, <Image 1>, which no input has. The labels are <Picture 1>."


def test_use_picks_the_streams(tmp_path):
    both = write(tmp_path / "both.mp4", counting(24), tone(440, 1, 32_000))
    labels = {
        use: prepare(references=[{"path": both, "use": use}, PICTURE]).labels[:-1] for use in ("all", "video", "sound")
    }
    assert labels == {"all": ["<Audio 1>", "<Video 1>"], "video": ["<Video 1>"], "sound": ["<Audio 1>"]}
    mute, still = write(tmp_path / "mute.mp4", counting(3)), save(tmp_path / "a.png", flat(RED))
    for reference, cause in [
        ({"path": mute, "use": "sound"}, "has none"),
        ({"path": still, "use": "video"}, "is a picture"),
        ({"path": still, "start": 1}, "still picture"),
    ]:
        with pytest.raises(InputError, match=cause):
            load(reference)


def test_a_track_that_ends_before_the_start_is_left_out(tmp_path):
    item, warnings = load({"path": write(tmp_path / "a.mp4", counting(60), tone(440, 0.5, 32_000)), "start": 1})
    assert (item.samples, item.audio_label) == (None, None)
    assert "left out" in warnings


@pytest.mark.parametrize(
    ("references", "message"),
    [
        ([PICTURE] * 10, "at most 9 pictures"),
        ([clip(2)] * 4, "at most 3 videos"),
        ([PICTURE] + [voice(2)] * 4, "at most 3 sounds"),
        ([voice(2)] * 2, "cannot be the only"),
        ([clip(8)] * 2, "videos come to 16.0 s"),
        ([PICTURE, voice(8), voice(30)], "sounds come to 18.0 s"),
    ],
)
def test_the_model_cards_limits(references, message):
    with pytest.raises(InputError, match=message):
        prepare(references=references, seconds=10)


def test_long_references_are_cut_to_the_clip():
    inputs = prepare(references=[clip(20, voice(20))] * 3 + [voice(60)] * 3 + [PICTURE] * 6)
    assert [len(item.frames) for item in inputs.items[:3]] == [124] * 3
    assert [item.samples.shape[1] for item in inputs.items[:6]] == [165_333] * 6
    assert sum("cut to the clip's length" in line for line in inputs.warnings) == 9


@pytest.mark.parametrize(
    ("count", "kept", "said"),
    [
        (1, 22, ["it lasts 0.04 s", "padded from 1 to 22"]),
        (22, 22, ["it lasts 0.92 s"]),
        (56, 56, []),
        (60, 60, ["the last 4 of its 60 frames are cut"]),
    ],
)
def test_short_videos(count, kept, said):
    item, warnings = load(Video(np.stack(counting(count))))
    assert counted(item.frames) == [min(index, count - 1) for index in range(kept)]
    assert len(warnings.splitlines()) == len(said) and all(words in warnings for words in said)


def test_short_and_silent_sounds_warn():
    assert "it lasts 0.50 s" in load(voice(0.5))[1]
    assert "silent" in load(Sound(np.zeros(96_000), 32_000))[1]


@pytest.mark.parametrize(
    ("edge", "shape", "warns"), [(None, (2048, 3648), True), (512, (512, 896), False), ("match", (768, 1344), False)]
)
def test_reference_short_edge(edge, shape, warns):
    inputs = prepare(RELEASED, references=Image.new("RGB", (160, 90)), reference_short_edge=edge)
    assert inputs.items[0].frames.shape[1:3] == shape
    assert ["costs 14,592 rows" in line for line in inputs.warnings] == [True] * warns


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (Video(np.zeros((30, 64, 64, 3))), "uint8"),
        (Video(np.zeros((30, 3, 64, 64), np.uint8)), r"\(T, H, W, 3\)"),
        (Video([PICTURE]), "not a list"),
        (Video(noise(0, 64, 64)), "needs frames"),
        (Video(noise(2, 8, 8), fps=0), "fps"),
        (Video(noise(2, 8, 8), fps=float("nan")), "fps"),
        (Video(noise(2, 8, 8), fps=1000), "shorter than one frame"),
        (Video(noise(2, 8, 8), sound=np.zeros(9)), "h3.Sound"),
        (Sound(np.zeros(9000, np.int16), 32_000), "float"),
        (Sound(np.zeros((9000, 2)), 32_000), "Transpose"),
        (Sound(np.zeros((2, 0)), 32_000), "empty"),
        (Sound(np.zeros(9000), 44.1), "rate"),
        (Sound(np.zeros(9000), "32000"), "rate"),
    ],
)
def test_objects_are_checked_like_files(reference, message):
    with pytest.raises(InputError, match=f"^reference 1: .*{message}"):
        load(reference)


@given(st.sampled_from([4, 8, 16]), st.integers(8, 32), st.integers(8, 32), st.integers(1, 60), st.floats(5, 40))
def test_any_geometry_gets_sizes_that_it_can_take(scale, width, height, count, fps):
    geometry = Geometry(40, 40 * 60, 50, latent_scale=scale, chunk_frames=9, chunk_latents=3, sample_rate=16_000)
    references = [Image.new("RGB", (width, height)), Video(noise(count, height, width), fps, voice(1))]
    inputs = prepare(geometry, references=references, seconds=1)
    assert inputs.frames == 30
    assert all(side % (2 * scale) == 0 for item in inputs.items for side in item.frames.shape[1:3])
    assert 21 <= len(inputs.items[1].frames) <= 30
    assert inputs.items[1].samples.shape == (2, 16_000)
