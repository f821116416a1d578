"""Whether guides, own sound, retakes, joins and upscaling do on the demo model what they are meant to.

Each figure comes with a control that lacks the feature, over the held-out plots in which the shape travels.
"""

from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from random import Random
from typing import Any

import numpy as np
import torch
from PIL import Image

from h3.bench.held_out import CANVAS, HeldOutCase, each_case
from h3.bench.toy.measure import pans, shape_pixels, track
from h3.bench.toy.render import picture, samples
from h3.bench.toy.scene import HELD_OUT, plots
from h3.bench.toy.words import describe
from h3.checkpoint.model_configs import DEMO
from h3.clip import Clip
from h3.compare.distance import psnr
from h3.core.geometry import FPS, Geometry
from h3.core.timeline import latent_at
from h3.media.shape import stretch
from h3.pipeline import Pipeline
from h3.request import Guide, Sound
from h3.story import Story

_CASES, _DRIFT_CASES, _DRIFT_SECONDS = 24, 12, 60
_SPAN = (2.0, 3.5)
_pipeline = cache(Pipeline.from_pretrained)  # one for each process


def run(model: str = DEMO) -> dict[str, Any]:
    """Each figure is its least, median and most over the plots."""
    travelling = [number for number in range(HELD_OUT) if plots()[1][number].direction != "nowhere"][:_CASES]
    rows = each_case(partial(judge, model, set(travelling[:_DRIFT_CASES])), travelling)
    features = {feature: figures for row in rows for feature, figures in row.items()}
    return {"plots": len(rows)} | {
        feature: {name: _spread([row[feature][name] for row in rows if feature in row]) for name in figures}
        for feature, figures in features.items()
    }


def judge(model: str, drifting: set[int], number: int) -> dict[str, dict[str, Any]]:
    pipeline, case = _pipeline(model), HeldOutCase(number)
    plain, plot = pipeline.generate(case.text), case.scene.plot
    # A shape that hops along its own course passes each place several times, so no picture names one moment of it.
    returns = plot.bounces and plot.direction in ("up", "down")
    checks = {"guide, of a shape that returns" if returns else "guide": guide, "sound": own_sound, "retake": retake}
    checks |= {"join": join, "upscale": upscale} | ({"drift": drift} if number in drifting else {})
    return {name: check(pipeline, case, plain) for name, check in checks.items()}


def guide(pipeline: Pipeline, case: HeldOutCase, plain: Clip) -> dict[str, Any]:
    """The guide shows the scene at its time or a second later, from a start that the prompt does not give."""
    rng = Random(case.text.seed)
    frame, scene = rng.randrange(FPS, 4 * FPS), replace(case.scene, since=rng.choice((0, 1)))
    wanted = picture(scene, CANVAS, frame / FPS)
    guided = pipeline.generate(case.text.replace(guides=[Guide(wanted, frame / FPS)]))
    true = np.stack([np.asarray(picture(scene, CANVAS, number / FPS)) for number in range(len(plain.frames))])
    best = pipeline.decode(pipeline.encode(replace(plain, frames=true, latents=None)))

    def miss(clip: Clip) -> int:
        return abs(int(np.square(clip.frames - np.asarray(wanted, np.float32)).mean((1, 2, 3)).argmin()) - frame)

    centres = track(shape_pixels(np.stack([true[frame], guided.frames[frame]])))[1]
    return {
        "frames between its time and the most like it": miss(guided),
        "within a frame": miss(guided) <= 1,
        "pixels between the shapes' centres at its time": float(np.linalg.norm(centres[1] - centres[0])),
        "PSNR at its time": psnr(guided.frames[frame][None], np.asarray(wanted)[None]),
        "control: frames": miss(plain),
        "control: the true scene through the VAE is within a frame": miss(best) <= 1,
    }


def own_sound(pipeline: Pipeline, case: HeldOutCase, plain: Clip) -> dict[str, Any]:
    """The tone pans from a place and in a direction that the prompt does not give."""
    rng, rate = Random(case.text.seed), Geometry.sample_rate
    plot = replace(case.scene.plot, direction=rng.choice(("left", "right")))
    heard = samples(
        [replace(case.scene, plot=plot, start=(rng.random(), 0.5))],
        len(plain.frames) * rate // FPS,
        torch.device("cpu"),
    )[0].numpy()
    request = case.text.replace(prompt=describe(plot, rng, omit=frozenset({"direction", "pitch"})))

    def miss(clip: Clip) -> float:
        inside = shape_pixels(clip.frames)
        radius = np.median(inside.any(1).sum(1)) / 2
        sides = (track(inside)[1][:, 0] - radius) / (CANVAS.width - 2 * radius)
        return float(np.abs(sides - pans(heard, len(sides))).mean())

    return {
        "the shape's side less the tone's, as a share of its room": miss(
            pipeline.generate(request.replace(sound=Sound(heard, rate)))
        ),
        "control": miss(pipeline.generate(request)),
    }


def retake(pipeline: Pipeline, case: HeldOutCase, plain: Clip) -> dict[str, Any]:
    edited, near = (pipeline.edit(plain, during=_SPAN, seed=1000, context=context) for context in (None, 0.5))
    assert edited.latents and plain.latents
    first, end = (round(seconds * FPS) for seconds in edited.record.edits[-1]["picture"])
    same = (edited.latents.video == plain.latents.video).flatten(2).all(2).all(0).tolist()
    heard = (edited.latents.audio == plain.latents.audio).all(2).all(0).tolist()
    made = range(latent_at(first, Geometry()), latent_at(end, Geometry()))
    return {
        "latents are equal just outside the span": same == [n not in made for n in range(len(same))]
        and heard == [not 40 * _SPAN[0] <= n < 40 * _SPAN[1] for n in range(len(heard))],
        "frames are equal outside it": all(
            np.array_equal(edited.frames[part], plain.frames[part]) for part in (slice(first), slice(end, None))
        ),
        "the larger step in the picture at its ends": max(_steps(edited, frame)[0] for frame in (first, end)),
        "the same with context = 0.5": max(_steps(near, frame)[0] for frame in (first, end)),
    }


def join(pipeline: Pipeline, case: HeldOutCase, plain: Clip) -> dict[str, Any]:
    longer, end = pipeline.extend(plain, seconds=3.5, seed=1000), len(plain.frames)
    picture_step, loudness_step = _steps(longer, end)
    cut = _steps(replace(plain, frames=np.concatenate([plain.frames] * 2), audio=np.tile(plain.audio, 2)), end)
    return {
        "step in the picture": picture_step,
        "step in loudness": loudness_step,
        "both at most 2": max(picture_step, loudness_step) <= 2,
        "the largest step in loudness within two frames": max(_steps(longer, end + n)[1] for n in range(-2, 3)),
        "control: the picture at a cut": cut[0],
        "control: both at most 2, two chunks before the join": max(_steps(longer, end - 34)) <= 2,
    }


def upscale(pipeline: Pipeline, case: HeldOutCase, plain: Clip) -> dict[str, Any]:
    """The take starts from a keyframe that the upscale is not given, so only its latents say where the shape is."""
    rng = Random(case.text.seed)
    keyframe = picture(replace(case.scene, start=(rng.random(), rng.random())), CANVAS)
    take = pipeline.generate(case.text.replace(first_frame=keyframe))
    large = pipeline.upscale(take, short_edge=2 * CANVAS.height)
    small = np.stack([stretch(Image.fromarray(frame), CANVAS) for frame in large.frames])

    def apart(frames: np.ndarray) -> float:
        return float(
            np.linalg.norm(track(shape_pixels(frames))[1] - track(shape_pixels(take.frames))[1], axis=1).mean()
        )

    return {
        "PSNR, made small again": psnr(small, take.frames),
        "pixels between the shapes' centres": apart(small),
        "the same sound": np.array_equal(large.audio, take.audio),
        "control: PSNR of another take": psnr(plain.frames, take.frames),
        "control: pixels": apart(plain.frames),
    }


def drift(pipeline: Pipeline, case: HeldOutCase, plain: Clip) -> dict[str, Any]:
    """The last second of one long shot against its first, in levels of 255."""
    film = pipeline.story(Story(shots=[{"prompt": case.text.prompt, "seconds": _DRIFT_SECONDS}], seed=case.text.seed))
    ends = film.frames[:FPS], film.frames[-FPS:]
    shapes = [np.median(end[shape_pixels(end)], 0) for end in ends]
    grounds = [np.median(end, (0, 1, 2)) for end in ends]
    loudness = [
        np.sqrt(np.square(part).mean())
        for part in (film.audio[:, : film.sample_rate], film.audio[:, -film.sample_rate :])
    ]
    return {
        "the shape's colour": float(np.abs(shapes[1] - shapes[0]).max()),
        "the ground's": float(np.abs(grounds[1] - grounds[0]).max()),
        "loudness, dB": float(20 * np.log10(loudness[1] / loudness[0])),
    }


def _steps(clip: Clip, frame: int) -> tuple[float, float]:
    """The change in the picture and in loudness from the frame before, each over its root mean square in the clip."""
    pictures = np.abs(np.diff(clip.frames.astype(np.float32), axis=0)).mean((1, 2, 3))
    edges = np.arange(len(clip.frames) + 1) * clip.sample_rate // FPS
    loudness = np.abs(np.diff([np.sqrt(np.square(clip.audio[:, a:b]).mean()) for a, b in pairwise(edges)]))
    picture_step, loudness_step = (
        float(steps[frame - 1] / np.sqrt(np.square(np.delete(steps, frame - 1)).mean()))
        for steps in (pictures, loudness)
    )
    return picture_step, loudness_step


def _spread(values: list[Any]) -> Any:
    if isinstance(values[0], bool):
        return f"{sum(values)} of {len(values)}"
    return [round(float(value), 3) for value in np.quantile(values, (0, 0.5, 1))]
