"""Whether a job is bad, finished, or still to do. It is asked before any weights load, and again at the job's turn."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from h3.attention import check_attention
from h3.batch.clip_folder import ClipFolder, holds, made_by, stamp
from h3.batch.digest import Digester, recipe_of
from h3.batch.history import History, answers
from h3.batch.job_rows import AnyOrder
from h3.batch.manifest import Entry
from h3.batch.named_jobs import BatchJob
from h3.batch.rehearsal import Rehearsal, rehearse
from h3.changes import Change
from h3.checkpoint.locate import locate
from h3.checkpoint.loras.choose import find_loras
from h3.config.presets import load_settings
from h3.errors import InputError
from h3.expansion import runs_here
from h3.media import check_mp4
from h3.media.files import blame, open_container, open_file
from h3.pipeline import Pipeline
from h3.record import Record
from h3.request import Request
from h3.story import Story


def check_flags(pipeline: Pipeline, defaults: Mapping[str, Any]) -> None:
    """What is wrong for every job is no job's fault."""
    models = pipeline.models
    head_dim = models.configs.dit("transformer").attention_head_dim
    check_attention(pipeline.settings.attention, head_dim=head_dim, dtype=models.dtype, device=models.device)
    locate(models.configs, "vae")  # which looks into every file of --weights
    fields = {name: value for name, value in defaults.items() if name != "takes"}
    find_loras(Request(prompt="Any", **fields).loras, models.configs)


@dataclass(frozen=True)
class Verdict:
    entry: Entry
    digests: tuple[str, ...] = ()  # of a pending job, the one as typed first. A clip with any of them will do
    record: Record | None = None  # as foreseen, of a pending job whose clip another is to change

    @property
    def waits(self) -> bool:
        return self.entry["state"] == "pending" and not self.digests


@dataclass(frozen=True)
class JobChecker:
    """It changes no file."""

    pipeline: Pipeline
    folder: ClipFolder
    digester: Digester

    def __call__(self, job: BatchJob, before: Entry, coming: Mapping[Path, Record | None] | None = None) -> Verdict:
        """`coming` has the clips that the job reads and others have yet to make, with their records if foreseen.

        A job that waits for any can fail already. If it does not, its verdict `waits`, and it is to be asked again.
        """
        past = History.of(before)
        if job.error:
            return Verdict(job.entry | {"state": "failed", "error": job.error} | past.carried)
        assert job.request
        try:
            if coming:
                return Verdict(before, record=self._foresee(job, job.request, coming))
            return self._judge(job, job.request, past)
        except InputError as error:
            failed = {"state": "failed", "seed": job.request.seed, "error": str(error)}
            return Verdict(job.entry | failed | past.carried)

    def _foresee(self, job: BatchJob, order: AnyOrder, coming: Mapping[Path, Record | None]) -> Record | None:
        """All can be checked if only the source is to come. If a reference is too, the other files must just exist."""
        awaited = [file for file in order.files if file in coming]
        if isinstance(order, Change) and awaited == [order.source] and (source := coming[order.source]):
            return self._plan(job, order, source).record
        for file in (file for file in self.digester.files(order) if file not in coming):
            with blame(file.name):
                open_file(file).close()
        return None

    def _judge(self, job: BatchJob, order: AnyOrder, past: History) -> Verdict:
        output, digests = self.folder.clip(job.id), self.digester.typed(job)
        with blame(output):
            standing = _known_clip(output, past)
        past = past.after(standing) if standing else past
        if answers(standing, digests):
            return self._finished(job, standing, digests[0], past)

        check_mp4(output, job.reads)
        plan = self._plan(job, order)
        own = {"digests": [digests[0], self.digester.settled(order, plan)], "recipe": recipe_of(plan.record)}
        digests += own["digests"][1:]
        if answers(standing, digests):
            return self._finished(job, standing, digests[0], past)

        attempt = past.attempt_at(digests)
        if isinstance(order, Story) and order.seed is None:  # with a new seed, one changed shot would remake them all
            attempt = attempt or (*past.attempts, standing)[0]
        entry = job.entry | own | {"state": "pending", "seed": attempt.get("seed", plan.seed)}
        if standing:
            entry["replaces"] = self.folder.kept(standing).relative_to(self.folder.path).as_posix()
        elif output.exists():
            if not past.clips:
                files = self.digester.files(order) + self.digester.files(plan.job.request)
                return self._finished(job, _unlisted_clip(output, entry, plan.seed, files, past), digests[0], past)
            if _shape(output):
                raise InputError(
                    f"{output} has been changed since h3 made it. Move or delete it to make the clip again."
                )
            if answers(past.last_clip, digests):  # it is damaged, and the same take is wanted back
                entry["seed"] = past.last_clip.get("seed", plan.seed)
        return Verdict(entry | past.carried, tuple(digests), plan.record if job.is_changed else None)

    def _finished(self, job: BatchJob, clip: Entry, digest: str, past: History) -> Verdict:
        digests = list(dict.fromkeys([*clip["digests"], digest]))
        return Verdict(self.folder.finished(clip | job.entry | {"digests": digests}, past))

    def _plan(self, job: BatchJob, order: AnyOrder, source: Record | None = None) -> Rehearsal:
        settings = load_settings(self.pipeline.settings, **job.overrides)
        plan = rehearse(order, replace(self.pipeline.stages(), settings=settings), source)
        request = plan.job.request
        prompts = [shot.prompt for shot in order.shots] if isinstance(order, Story) else [request.prompt]
        loads_an_llm = request.expand and any(runs_here(settings.expansion, prompt) for prompt in prompts)
        if self.pipeline.world.replicas > 1 and loads_an_llm:
            raise InputError(
                "A language model in this process would take the other replicas' GPUs. Serve it and give --llm-url, "
                "or leave --ulysses out."
            )
        return plan


def _unlisted_clip(output: Path, entry: Entry, asked_seed: int | None, inputs: list[Path], past: History) -> Entry:
    """An MP4 that the manifest does not know is the job's clip if its record says so. Any other is left alone."""
    with suppress(InputError, OSError):
        record, made = Record.read(output), output.stat().st_mtime_ns
        seed = record.request.get("seed")
        # A record names its inputs but does not hash them, so they must not have changed since.
        changes = (max(file.stat().st_mtime_ns, file.stat().st_ctime_ns) for file in inputs)
        same = recipe_of(record) == entry["recipe"] and isinstance(seed, int) and asked_seed in (None, seed)
        in_doubt = any(made_by(attempt, record) for attempt in past.attempts)  # or `_known_clip` had taken it
        if same and not in_doubt and all(change < made for change in changes) and _is_whole(output, record):
            return entry | {"state": "done", "seed": seed, "warnings": record.warnings} | stamp(output)
    raise InputError(
        f"Its clip would replace {output}, which is not in the manifest and may not be this job's clip. "
        "Move that file, or give the job another id."
    )


def _known_clip(output: Path, past: History) -> Entry:
    """The entry of the clip under a job's name. Empty if there is no file, or none that h3 left there."""
    if not output.is_file():
        return {}
    if clip := next((clip for clip in past.clips if holds(output, clip)), None):
        return clip if "sha256" in clip and clip.get("modified") == output.stat().st_mtime_ns else clip | stamp(output)
    # An attempt may have been killed just after it wrote its clip, or been finished by `h3 decode`.
    with suppress(InputError):
        record = Record.read(output)
        attempt = next((attempt for attempt in past.attempts if made_by(attempt, record)), {})
        # Runs that differ only in an input's content write the same record, and then it settles nothing.
        alike = (each for each in (*past.attempts, *past.clips) if made_by(each, record))
        if attempt and all(answers(each, attempt.get("digests", ())) for each in alike) and _is_whole(output, record):
            return attempt | {"state": "done", "warnings": record.warnings} | stamp(output)
    return {}


def _is_whole(path: Path, record: Record) -> bool:
    return _shape(path) == (record.width, record.height, record.frames)


def _shape(path: Path) -> tuple[int, int, int] | None:
    """Width, height and frames. None for a file that is cut off, or is no video."""
    with suppress(InputError, IndexError), blame(path), open_container(path) as container:
        video = container.streams.video[0]
        return video.width, video.height, video.frames
    return None
