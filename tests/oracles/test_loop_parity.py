"""h3's latents against those of vllm-omni's loop over diffusers' DiT, from the same conditioning and noise."""

import sys

import pytest
import torch

import h3
from h3.core.schedule import GIVEN_TIME, Schedule
from h3.stages.conditioning import Conditioner
from h3.stages.stages import Stages
from tests.support.clips import open_model
from tests.support.samples import frames, picture, stereo
from tests.support.vllm_omni import plan_continuation_windows, their_loop
from tests.support.vllm_omni_source import their_code

SEED, STEPS = 5, 3
KEYFRAMES = {"first_frame": picture(64, 32), "last_frame": picture(64, 32, seed=1)}
REFERENCES = (
    picture(64, 64),
    h3.Video(frames(60, 64, 32, seed=1), sound=h3.Sound(stereo(80_000), 32_000)),
    h3.Sound(stereo(70_000, 300, 900), 32_000),
)
GUIDES = (
    h3.Guide(picture(64, 32, seed=2), at=9 / 24),
    h3.Guide(h3.Video(frames(5, 64, 32), sound=h3.Sound(stereo(7_000), 32_000)), at=-0.4),
    h3.Guide(h3.Sound(stereo(40_000, 500, 800), 32_000), at=1 / 6),
)


@pytest.fixture(scope="module")
def pipeline(wide_checkpoint):
    return open_model(wide_checkpoint)


@pytest.fixture
def sample(pipeline, monkeypatch):
    """Gives h3's latents for a request, and the arguments of `their_loop` for the same clip."""
    encode, seen = Conditioner.__call__, []
    monkeypatch.setattr(Conditioner, "__call__", lambda *args, **how: seen.append(encode(*args, **how)) or seen[-1])

    def run(state=None, **fields):
        request = h3.Request(prompt="A fox.", seconds=0.9, width=64, height=32, seed=SEED, **{"steps": STEPS} | fields)
        latents = pipeline.sample(request, state)
        return latents, their_arguments(seen[-1], latents)

    return run


def their_arguments(conditioning, latents):
    """Noise is drawn in h3's order: for each given picture, then the target's picture, then its sound."""
    generator, schedule = (
        torch.Generator().manual_seed(SEED),
        Schedule.shifted(latents.record.request["steps"], 12.0, 3.0),
    )
    references, guides = [], []
    for item in conditioning.media:
        video = item.video
        if video is not None:
            video = GIVEN_TIME * video + (1 - GIVEN_TIME) * torch.randn(video.shape, generator=generator)
        if item.given.role in ("first", "last"):
            guides.append((0 if item.given.role == "first" else -1, video, None))
        elif item.given.role == "guide":
            guides.append((item.given.frame, video, item.audio))
        else:
            references.append((video, item.audio))
    return {
        "text": conditioning.text,
        "text_kinds": conditioning.text_kinds,
        "video_noise": torch.randn(latents.video.shape, generator=generator),
        "audio_noise": torch.randn(latents.audio.shape, generator=generator),
        "video_sigmas": schedule.video,
        "audio_sigmas": schedule.audio,
        "references": references,
        "guides": guides,
    }


def gaps(latents, theirs):
    """The largest difference in the picture, and in the sound."""
    video, audio = theirs
    assert (latents.video.shape, latents.audio.shape) == (video.shape, audio.shape)
    return (latents.video - video).abs().max(), (latents.audio - audio).abs().max()


@pytest.mark.parametrize(
    ("part", "fields"),
    [
        ("transformer", {}),
        ("transformer", KEYFRAMES),
        ("transformer_ref", {"references": REFERENCES}),
        ("transformer", {"guides": GUIDES}),
        ("transformer_ref", {"guides": GUIDES, "references": REFERENCES, **KEYFRAMES}),
    ],
    ids=["text", "keyframes", "references", "guides", "all at once"],
)
def test_euler_matches(sample, diffusers_dits, part, fields):
    latents, arguments = sample(**fields)
    assert max(gaps(latents, their_loop(diffusers_dits[part], **arguments))) <= 1e-4


def test_res_multistep_matches(sample, diffusers_dits):
    latents, arguments = sample(sampler="res_multistep", steps=6)
    assert max(gaps(latents, their_loop(diffusers_dits["transformer"], sampler="res_multistep", **arguments))) <= 1e-4


def test_a_driving_sound_matches(sample, diffusers_dits):
    latents, arguments = sample(sound=h3.Sound(stereo(40_000), 32_000))
    assert (
        max(gaps(latents, their_loop(diffusers_dits["transformer"], driving_sound=latents.audio, **arguments))) <= 1e-4
    )


def masks(kind, source):
    """Cells of the picture and latents of the sound, each from 0 to 1."""
    generator, shapes = torch.Generator().manual_seed(0), (source.video.shape[1:], source.audio.shape[:2])
    if kind == "span":
        video, audio = map(torch.zeros, shapes)
        video[2:5], audio[:, 8:22] = 1, 1
        return video, audio
    if kind == "sound only":
        return torch.zeros(shapes[0]), torch.ones(shapes[1])
    # Cells differ within a patch, and 0.3 is no multiple of 1/256.
    levels = torch.tensor([0.0, 0, 0, 0, 1] if kind == "cells" else [0, 0, 0, 0, 0.3, 0.5, 1])
    return tuple(levels[torch.randint(len(levels), shape, generator=generator)] for shape in shapes)


@pytest.mark.parametrize(
    ("kind", "strength", "sampler"),
    [
        ("span", None, "euler"),
        ("sound only", None, "euler"),
        ("cells", None, "res_multistep"),
        ("soft", None, "euler"),
        ("soft", 0.6, "res_multistep"),
        (None, 0.5, "euler"),
        (None, 0.01, "euler"),
    ],
)
def test_held_rows_masks_and_strength_match(sample, diffusers_dits, kind, strength, sampler):
    source, _ = sample(steps=1)
    source = h3.Latents(source.video.flip(0), source.audio.flip(2), source.record)
    held = dict(zip(("video_mask", "audio_mask"), masks(kind, source), strict=True)) if kind else {}
    latents, arguments = sample(h3.LatentState(source, strength=strength or 1, **held), sampler=sampler, steps=5)
    arguments |= {"video_source": source.video, "audio_source": source.audio, "strength": strength, "sampler": sampler}
    assert max(gaps(latents, their_loop(diffusers_dits["transformer"], **arguments, **held))) <= 1e-4


def test_a_continuation_window_matches(pipeline, diffusers_dits, monkeypatch):
    """The window starts at frame 17, so it shares 37 latents of sound."""
    sample, encode, seen = Stages.sample, Conditioner.__call__, {}
    take = pipeline.sample(h3.Request(prompt="A fox.", seconds=39 / 24, width=64, height=32, steps=1))
    monkeypatch.setattr(Conditioner, "__call__", lambda *args, **how: seen.setdefault("given", encode(*args, **how)))
    monkeypatch.setattr(Stages, "sample", lambda *args: seen.setdefault("window", sample(*args)))
    film, window = pipeline.extend(take, seconds=0.5, seed=SEED, steps=STEPS).latents, seen["window"]
    arguments = their_arguments(seen["given"], window)
    ((_, video, audio),) = arguments.pop("guides")
    torch.testing.assert_close((video, audio), (take.video[:, -7:], take.audio[:, -37:]), atol=0.02, rtol=0)
    assert max(gaps(window, their_loop(diffusers_dits["transformer"], tail=(video, audio), **arguments))) <= 1e-4
    assert torch.equal(film.video, torch.cat([take.video, window.video[:, 7:]], 1))
    assert torch.equal(film.audio, torch.cat([take.audio, window.audio[:, 37:]], 1))


def test_a_keyframe_one_frame_early_breaks_parity(sample, diffusers_dits):
    latents, arguments = sample(**KEYFRAMES)
    first, (_, last, _) = arguments["guides"]
    theirs = their_loop(diffusers_dits["transformer"], **arguments | {"guides": [first, (-2, last, None)]})
    assert min(gaps(latents, theirs)) > 1e-3


def test_every_option_reaches_their_loop(sample, diffusers_dits):
    latents, arguments = sample()
    video, audio = latents.video.flip(0), latents.audio.flip(2)

    def run(**options):
        sources = {"video_source": video, "audio_source": audio}
        return their_loop(diffusers_dits["transformer"], **arguments | sources | options)

    assert max(gaps(latents, run(strength=1.0))) <= 1e-4
    assert min(gaps(latents, run(strength=0.5))) > 0.1
    assert min(gaps(latents, run(sampler="res_multistep"))) > 1e-3
    assert min(gaps(latents, run(time_offset=10.0))) > 1e-3
    torch.testing.assert_close(run(longest_text=len(arguments["text"]) + 10), run(time_offset=10.0))

    mask = torch.ones(video.shape[1:])
    mask[:2] = 0
    held, _ = run(video_mask=mask)
    assert torch.equal(held[:, :2], video[:, :2])
    assert (held - video)[:, 2:].abs().mean() > 0.1
    torch.testing.assert_close(run(driving_sound=audio), run(audio_mask=torch.zeros(audio.shape[:2])))

    tail = video[:, :2], audio[:, :8]  # a tail differs from a guide at frame 0 only in the order of its rows
    torch.testing.assert_close(run(tail=tail, time_offset=5.0), run(guides=[(0, *tail)], time_offset=5.0))
    assert min(gaps(latents, run(tail=tail))) > 1e-3


def test_their_windows_count_sound_from_the_start_of_the_film():
    windows = plan_continuation_windows(379, 141, 22)
    assert [(w.start, w.end) for w in windows] == [(0, 141), (119, 260), (238, 379)]
    assert [(w.audio_start, w.audio_end) for w in windows] == [(0, 235), (198, 433), (397, 632)]


def test_no_stub_stays_imported():
    their_code()
    assert not [name for name in sys.modules if name.startswith("vllm")]
