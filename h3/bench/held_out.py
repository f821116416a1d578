"""The demo's held-out plots as requests, and a way to work through them side by side."""

import multiprocessing
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from random import Random
from typing import TypeVar

import torch

from h3.bench.toy.render import picture, portrait
from h3.bench.toy.scene import HELD_OUT, Scene, plots, stage
from h3.bench.toy.words import describe
from h3.core.geometry import Size
from h3.request import Request

Result = TypeVar("Result")

CANVAS = Size(160, 96)
_LOOKS = frozenset({"shape", "colour"})


class HeldOutCase:
    """One plot, asked for in each way. A request with a picture leaves the shape's looks to it."""

    def __init__(self, number: int) -> None:
        rng, plot = Random(number), plots()[1][number]
        self.scene: Scene = stage(plot, rng)
        self.text = Request(prompt=describe(plot, rng), seed=number)
        self.keyframe = picture(self.scene, CANVAS)
        self.from_keyframe = self.text.replace(prompt=describe(plot, rng, omit=_LOOKS), first_frame=self.keyframe)
        size, ground = Size(128, 128), (0.5, 0.5, 0.5) if number % 2 else self.scene.ground
        self.reference = picture(portrait(replace(self.scene, ground=ground), size), size)
        prompt = describe(plot, rng, omit=_LOOKS, cite=True)
        self.from_reference = self.text.replace(prompt=prompt, references=[self.reference])


def each_case(work: Callable[[int], Result], cases: Iterable[int] = range(HELD_OUT)) -> list[Result]:
    """So small a model leaves a GPU waiting for Python, so every core gets a process."""
    processes, context = min(16, os.cpu_count() or 1), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(processes, context, torch.set_num_threads, (1,)) as pool:
        return list(pool.map(work, cases))
