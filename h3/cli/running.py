"""What the commands that make a clip share: the choice of model and settings, the ranks, and the closing line."""

import logging
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from h3.checkpoint.model_configs import RELEASED, check_model_name
from h3.cli.flags import Backend, Config, Device, Gpus, Linear, Preset, spread
from h3.cli.process import wake_gpu
from h3.cli.progress import show_progress
from h3.cli.prompts import Llm, LlmUrl, llm_overrides
from h3.config.presets import load_settings
from h3.config.settings import Settings
from h3.core.paths import typed_path

if TYPE_CHECKING:
    from h3.clip import Clip
    from h3.parallel import World
    from h3.record import Record

log = logging.getLogger(__name__)

# Given the pipeline and `on_progress`, gives each finished clip with its file. It must pickle, for the other ranks.
Work = Callable[..., Iterable[tuple["Clip", Path | str]]]

_MODEL_HELP = f'A Hub id, a folder, or "demo". The default is a source clip\'s own, else {RELEASED}.'
_KEEP_HELP = "Leave NAME.latents.safetensors beside the clip, to edit or export it later without loss."


@dataclass(frozen=True)
class RunFlags:
    keep_latents: Annotated[bool, Option("--keep-latents", help=_KEEP_HELP)] = False
    model: Annotated[str | None, Option(envvar="H3_MODEL", help=_MODEL_HELP)] = None
    preset: Preset = None
    config: Config = None
    attention: Backend = None
    linear: Linear = None
    device: Device = None
    gpus: Gpus = 1
    llm: Llm = None
    llm_url: LlmUrl = None

    def settings(self, record: "Record | None", overrides: dict[str, Any]) -> Settings:
        """A clip's own settings stand wherever no flag gives others."""
        overrides = overrides | llm_overrides(self.llm, self.llm_url)
        overrides |= {"attention": {"backend": self.attention}} if self.attention else {}
        overrides |= {"linear": self.linear} if self.linear else {}
        return (record.to_settings if record else load_settings)(self.preset, self.config, **overrides)

    def start(self, work: Work, settings: Settings, record: "Record | None" = None, source: object = None) -> None:
        model = self.model or (record.model if record else RELEASED)
        if record and model != record.model and str(typed_path(model).resolve()) != record.model:
            log.warning("%s was made with %s, and --model or H3_MODEL names %s.", source, record.model, model)
        check_model_name(model)
        if self.gpus == 1:
            tidy_up_when_terminated()
            wake_gpu(self.device)

        from h3.parallel.launch import launch

        launch(partial(_on_rank, work, model, settings), gpus=self.gpus, device=self.device)


run_flags = partial(spread, RunFlags)


def _on_rank(work: Work, model: str, settings: Settings, world: "World") -> None:
    from h3.pipeline import Pipeline

    pipeline = Pipeline.from_pretrained(model, settings, world=world)
    with nullcontext() if world.rank else show_progress() as on_progress:
        lines = [closing_line(clip, path) for clip, path in work(pipeline, on_progress=on_progress)]
    if world.rank == 0:
        print(*lines, sep="\n")


def check_readable(files: Iterable[Path]) -> None:
    """The commonest slip, refused before the seconds that torch takes to import."""
    from h3.media.files import blame, open_file

    for path in files:
        with blame(path):
            open_file(path).close()


def one_order(order: Any, output: Path | str, keep_latents: bool) -> Work:
    return partial(_run, order, output, keep_latents)


def _run(order: Any, output: Path | str, keep: bool, pipeline: Any, **options: Any) -> list[tuple["Clip", Path | str]]:
    return [(pipeline.run(order, output=output, keep_latents=keep, **options), output)]


def tidy_up_when_terminated() -> None:
    """Unwinding removes the half-written MP4. Several ranks cannot do this: they may be waiting in a collective."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def closing_line(clip: "Clip", output: Path | str) -> str:
    record, last = clip.record, clip.record.edits[-1] if clip.record.edits else {}
    parts = [f"{record.width}x{record.height}", f"{clip.seconds:.2f} s"]
    parts += [f"seed {clip.seed}"] if clip.seed is not None else []
    parts += [
        f"new {name} {last[name][0]:.2f}-{last[name][1]:.2f} s" for name in ("picture", "sound") if last.get(name)
    ]
    parts += [f"from sigma {last['sigma']:.3f}"] if "sigma" in last else []
    return f"{output}: {', '.join(parts)}"
