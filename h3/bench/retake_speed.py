"""A retake's forwards beside a plain clip's: Std under `turbo4`, at full size with random weights."""

from functools import partial
from typing import Any

from h3.bench.editing_speed import first_take, timed_change


def run() -> dict[str, Any]:
    with first_take() as (pipeline, request, source):
        timed, retake = partial(timed_change, source), partial(pipeline.edit, source, during=(2, 3.5), seed=1)
        plain, whole = timed(partial(pipeline.generate, request)), timed(retake)
        return {
            "a plain clip": plain,
            "a retake of 2 to 3.5 s": whole,
            "the same with context = 0.5": timed(partial(retake, context=0.5)),
            "a retake's forwards over a plain clip's": sum(whole["steps, s"]) / sum(plain["steps, s"]),
        }
