"""Run one request under several settings."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from h3.clip import Clip
from h3.compare.distance import Distance
from h3.config.settings import Settings
from h3.errors import InputError
from h3.events import Progress
from h3.pipeline import Pipeline
from h3.request import Request, draw_seed

_TIMED = ("denoise", "decode")  # the other stages' times depend on what earlier runs left loaded
_WARM_UP_STEPS = 2  # one dense and one sparse, so that every kernel is compiled before the timed run


@dataclass(frozen=True, eq=False)
class Trial:
    name: str
    clip: Clip
    distance: Distance  # from the first trial

    @property
    def seconds(self) -> float:
        return sum(self.clip.timings[stage] for stage in _TIMED)


def run_trials(
    pipeline: Pipeline,
    request: Request,
    variants: Mapping[str, Settings],
    folder: Path,
    on_progress: Callable[[Progress], None] | None = None,
) -> Iterator[Trial]:
    """Write `folder`/NAME.mp4 for each variant. All have the same seed and, if it is expanded, the same prompt."""
    own = pipeline.settings
    for name, settings in variants.items():
        try:
            pipeline.models.check(settings)
        except InputError as error:
            raise InputError(f"{name} cannot join this comparison. {error}") from None
        replace(pipeline.stages(), settings=settings).check(request)

    request = request.replace(seed=draw_seed()) if request.seed is None else request
    reference = None
    try:
        for name, settings in variants.items():
            pipeline.settings = settings
            draft = pipeline.generate(request.replace(steps=_WARM_UP_STEPS), on_progress=on_progress)
            request = request.replace(prompt=draft.record.expanded_prompt or request.prompt, expand=False)
            clip = pipeline.generate(request, output=folder / f"{name}.mp4", on_progress=on_progress)
            reference = reference or clip
            yield Trial(name, clip, Distance.between(clip, reference))
    finally:
        pipeline.settings = own
