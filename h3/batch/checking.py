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
from h3.batch.manifest import Entry
from h3.batch.named_jobs import BatchJob
from h3.checkpoint.locate import locate
from h3.checkpoint.loras.choose import find_loras
from h3.config.presets import load_settings
from h3.errors import InputError
from h3.expansion import runs_here
from h3.media import check_mp4
from h3.media.files import blame, open_container
from h3.pipeline import Pipeline
from h3.planning.job import Job
from h3.record import Record
from h3.request import Request


def check_flags(pipeline: Pipeline, defaults: Mapping[str, Any]) -> None:
    """What is wrong for every job is no job's fault."""
    models = pipeline.models
    head_dim = models.configs.dit("transformer").attention_head_dim
    check_attention(pipeline.settings.attention, head_dim=head_dim, dtype=models.dtype, device=models.device)
    locate(models.configs, "vae")  # which looks into every file of --weights
    find_loras(Request(prompt="Any", **defaults).loras, models.configs)


@dataclass(frozen=True)
class Verdict:
    entry: Entry
    digests: tuple[str, ...] = ()  # of a pending job, the one as typed first. A clip with any of them will do


@dataclass(frozen=True)
class JobChecker:
    """It changes no file."""

    pipeline: Pipeline
    folder: ClipFolder
    digester: Digester

    def __call__(self, job: BatchJob, before: Entry) -> Verdict:
        past = History.of(before)
        if job.error:
            return Verdict(job.entry | {"state": "failed", "error": job.error} | past.carried)
        assert job.request
        try:
            return self._judge(job, job.request, past)
        except InputError as error:
            failed = {"state": "failed", "seed": job.request.seed, "error": str(error)}
            return Verdict(job.entry | failed | past.carried)

    def _judge(self, job: BatchJob, request: Request, past: History) -> Verdict:
        output, digests = self.folder.clip(job.id), self.digester.typed(job)
        with blame(output):
            standing = _known_clip(output, past)
        past = past.after(standing) if standing else past
        if answers(standing, digests):
            return self._finished(job, standing, digests[0], past)

        check_mp4(output, job.reads)
        plan = self._plan(job, request)
        own = {"digests": [digests[0], self.digester.settled(plan)], "recipe": self.digester.recipe(plan)}
        digests += own["digests"][1:]
        if answers(standing, digests):
            return self._finished(job, standing, digests[0], past)

        entry = job.entry | own | {"state": "pending", "seed": past.attempt_at(digests).get("seed", request.seed)}
        if standing:
            entry["replaces"] = self.folder.kept(standing).relative_to(self.folder.path).as_posix()
        elif output.exists():
            if not past.clips:
                return self._finished(job, self._unlisted_clip(output, entry, request, past), digests[0], past)
            if _shape(output):
                raise InputError(
                    f"{output} has been changed since h3 made it. Move or delete it to make the clip again."
                )
            if answers(past.last_clip, digests):  # it is damaged, and the same take is wanted back
                entry["seed"] = past.last_clip.get("seed", request.seed)
        return Verdict(entry | past.carried, tuple(digests))

    def _finished(self, job: BatchJob, clip: Entry, digest: str, past: History) -> Verdict:
        digests = list(dict.fromkeys([*clip["digests"], digest]))
        return Verdict(self.folder.finished(clip | job.entry | {"digests": digests}, past))

    def _plan(self, job: BatchJob, request: Request) -> Job:
        settings = load_settings(self.pipeline.settings, **job.overrides)
        if self.pipeline.world.replicas > 1 and request.expand and runs_here(settings.expansion, request.prompt):
            raise InputError(
                "A language model in this process would take the other replicas' GPUs. Serve it and give --llm-url, "
                "or leave --ulysses out."
            )
        return replace(self.pipeline.stages(), settings=settings).check(request)

    def _unlisted_clip(self, output: Path, entry: Entry, request: Request, past: History) -> Entry:
        """An MP4 that the manifest does not know is the job's clip if its record says so. Any other is left alone."""
        with suppress(InputError, OSError):
            record, made = Record.read(output), output.stat().st_mtime_ns
            seed = record.request.get("seed")
            # A record names its inputs but does not hash them, so they must not have changed since.
            changes = (max(file.stat().st_mtime_ns, file.stat().st_ctime_ns) for file in self.digester.files(request))
            same = recipe_of(record) == entry["recipe"] and isinstance(seed, int) and request.seed in (None, seed)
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
