"""From a stored job to the task that makes one of its takes."""

from typing import Any

from h3.serve.catalogue import CHANGES, Catalogue
from h3.serve.change_sources import ChangeSources
from h3.serve.clips import KINDS, Clips
from h3.serve.rank_messages import GenerateTask, TaskSource
from h3.serve.serve_options import ServeOptions
from h3.serve.stored_job import StoredJob
from h3.story import Story


def take_task(
    job: StoredJob, take: int, *, options: ServeOptions, catalogue: Catalogue, clips: Clips, sources: ChangeSources
) -> GenerateTask:
    kind, fields, source = job.order.kind, job.order.fields_of(take), None
    order: Any
    if kind == "generate":
        order = catalogue.request(fields)
    elif kind == "story":
        order = catalogue.order(Story, fields).replace(folder=options.windows)
    else:
        opened = sources.of_job(job)
        order = catalogue.order(CHANGES[kind], fields).replace(source=opened.video)
        if options.upscaler and fields.get("upscaler") == "auto":
            order = order.replace(upscaler=options.upscaler)
        if opened.facts.record:
            source = TaskSource(record=opened.facts.record, latents=opened.latents)
    files = {name: clips.file(job.id, take, name) for name in KINDS}
    return GenerateTask(request=order, settings=catalogue.settings_of(job.order), files=files, source=source)
