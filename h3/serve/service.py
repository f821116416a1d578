"""What the API and the studio share: one output folder, one queue, one group of ranks."""

import fcntl
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from h3.errors import InputError
from h3.events import Monitor
from h3.expansion import Expander, Expansion
from h3.serve.catalogue import Catalogue
from h3.serve.client_uris import Sources
from h3.serve.clips import Clips
from h3.serve.plan_cache import PlanCache
from h3.serve.serve_options import ServeOptions
from h3.serve.store import Store
from h3.serve.stored_job import StoredJob, StoredOrder
from h3.serve.supervisor import Supervisor
from h3.serve.uploads import Uploads

_SWEEP_SECONDS = 3600


class Service:
    def __init__(self, options: ServeOptions) -> None:
        self.options, folder = options, options.outputs
        with ExitStack() as stack:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                fcntl.flock(stack.enter_context((folder / ".lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"Another server is using {folder}. Stop it, or give --outputs.") from None
            except OSError as error:
                raise InputError(f"Cannot keep outputs in {folder}: {error.strerror}.") from None
            shutil.rmtree(folder / "cache" / "gradio", ignore_errors=True)
            self.uploads = Uploads(folder / "uploads", options.max_upload_bytes)
            self.sources = Sources(self.uploads, options)
            self.catalogue = Catalogue(options, self.uploads)
            self.planner = PlanCache(self.catalogue, options)
            self.clips, self.store = Clips(folder / "clips"), Store(folder / "jobs.sqlite")
            stack.callback(self.store.close)
            self.close = stack.pop_all().close
        self.supervisor = Supervisor(options, self.catalogue, self.store, self.clips)
        self._swept = -float("inf")

    @contextmanager
    def working(self, on_hopeless: Callable[[str], None]) -> Iterator[None]:
        """The ranks take jobs for as long as the block lasts."""
        self.store.requeue(crashed=True)
        self.supervisor.start(on_hopeless)
        try:
            yield
        finally:
            self.supervisor.stop()
            self.store.requeue(crashed=False)

    def submit(
        self,
        fields: dict[str, Any],
        preset: str | None,
        overrides: dict[str, Any] | None = None,
        *,
        takes: int = 1,
        apart: bool = False,
    ) -> list[StoredJob]:
        """Check a request in full and queue it. With `apart` each take is a job, to be kept or deleted alone."""
        self.store.check_room(takes, self.options.max_queue)
        seed = secrets.randbits(32) if fields.get("seed") is None else fields["seed"]
        request = self.catalogue.request(fields | {"seed": seed})
        request.replace(seed=(request.seed or 0) + takes - 1)  # the last take's seed must be valid too
        plan = self.planner.plan(request, self.catalogue.settings(preset, overrides))
        if plan.forecast.refusal:
            raise InputError(plan.forecast.refusal)
        stored = self.catalogue.fields(request)
        jobs = [
            StoredJob(
                StoredOrder(
                    request=stored | {"seed": stored["seed"] + offset},
                    preset=preset or self.catalogue.preset,
                    overrides=overrides or {},
                    takes=1 if apart else takes,
                    model=self.catalogue.model,
                    **{name: plan.facts[name] for name in ("width", "height", "frames", "rows", "steps", "warnings")},
                )
            )
            for offset in range(takes if apart else 1)
        ]
        self.store.add(jobs, self.options.max_queue)
        if time.monotonic() - self._swept > _SWEEP_SECONDS:
            self._swept = time.monotonic()
            self.uploads.sweep(self.store.uploads())
        return jobs

    def delete(self, job_id: str) -> None:
        """A running job stops at its next step."""
        job = self.store.get(job_id)
        self.store.delete(job.id)
        live = self.supervisor.live
        if not live or live.job_id != job.id:  # else the supervisor does it, once the ranks have stopped writing
            self.clips.remove(job.id)

    def expand(self, fields: dict[str, Any]) -> Expansion:
        request, settings = self.catalogue.request(fields | {"seed": secrets.randbits(31)}), self.catalogue.settings()
        if settings.expansion.model and not settings.expansion.url:
            answer = self.supervisor.expand(request, settings)
            return Expansion(answer["prompt"], answer["source"], tuple(answer["warnings"]))
        inputs, expander = self.planner.decode(request), Expander(settings.expansion)
        try:
            return expander.expand(request.prompt, inputs, seed=request.seed or 0, monitor=Monitor())
        finally:
            expander.release()
