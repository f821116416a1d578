"""From a clip back to the form that makes it. A dropped MP4 is a client's file: its paths are only looked up."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from h3.checkpoint.loras.choose import split_scale
from h3.config.settings import Settings
from h3.errors import InputError
from h3.record import Record, settings_json
from h3.request import MAX_SECONDS, Guide, MediaFile, Request
from h3.serve.catalogue import KEYFRAMES
from h3.serve.service import Service
from h3.serve.ui.faults import plan_around_faults
from h3.serve.ui.form import SHAPES, SHORTEST_SECONDS, Form, FormFile
from h3.serve.ui.typed_fields import as_typed
from h3.serve.uploads import chunks

# The form has the first two, and the rest are the server's own.
_NOT_COMPARED = ("steps", "sampler", "mp4", "files", "dtype", "kernels")
_CHANGED = "It was not made in one go, so these settings make another clip."


def form_of_job(service: Service, job_id: str, take: int) -> tuple[Form, list[str]]:
    """The form, and notes on whatever it could not take over."""
    order, catalogue = service.store.get(job_id).order, service.catalogue
    fields = order.request | {"seed": order.request["seed"] + take}
    preset = order.preset if order.preset in catalogue.presets else catalogue.preset
    notes = ["It was made through the API with settings that the form lacks."] * bool(order.overrides)
    # A preset's name may mean other settings by now. The clip's own record says what ran.
    record = Record.read(clip) if (clip := service.clips.file(job_id, take)).exists() else None
    if record:
        preset, notes = _preset_for(service, record, preset)
        fields["prompt"] = record.expanded_prompt or fields["prompt"]
    if order.kind == "story":  # its own prompt lists all the shots, and what goes on from it is the last
        fields["prompt"] = order.details["fields"]["shots"][-1]["prompt"]
    notes += [_CHANGED] * (order.kind != "generate")
    request = catalogue.with_media(fields, lambda uri: Path(uri.partition(":")[2]))
    form = form_of_request(service, request, preset, f"{order.width}x{order.height}", notes)
    return _sampled_alike(service, form, record) if record else form, notes


def form_of_mp4(service: Service, uri: str) -> tuple[Form, list[str]]:
    path = service.uploads.path(uri)
    if (kind := service.uploads.describe(path)["kind"]) != "video":
        raise InputError(f"{path.name} is a {kind}, and settings come only from an MP4 that h3 made.")
    try:
        record = Record.read(path)
        preset, notes = _preset_for(service, record, service.catalogue.preset)
        request = record.to_request()
    except InputError as error:
        raise InputError(str(error).replace(str(path), path.name)) from None
    form = form_of_request(service, request, preset, f"{record.width}x{record.height}", notes)
    return _sampled_alike(service, form, record), notes + [_CHANGED] * bool(record.edits)


def form_after(service: Service, job_id: str, take: int) -> tuple[Form, list[str]]:
    """The clip's own form, for a clip of the same size that starts where it ends."""
    form, notes = form_of_job(service, job_id, take)
    notes = [note for note in notes if note != _CHANGED]
    if not (path := service.clips.file(job_id, take, "last_frame")).is_file():
        raise InputError("This clip's files have been removed from the server's disk.")
    with path.open("rb") as file:
        first = _form_file(service, service.uploads.add(chunks(file), "last frame.png"))
    order = service.store.get(job_id).order
    followed = service.catalogue.geometry.canvas(order.width / order.height)
    size = "" if (followed.width, followed.height) == (order.width, order.height) else f"{order.width}x{order.height}"
    if form.references:
        notes.append("The form takes keyframes or references, and not both, so its references are left out.")
    form = replace(form, guides=[], sound=None)  # they belong to the clip's own time
    return replace(form, mode="Keyframes", keyframes={"first_frame": first}, aspect="auto", size=size), notes


def _preset_for(service: Service, record: Record, usual: str) -> tuple[str, list[str]]:
    """A preset that makes the recorded clip, `usual` if it does, and notes if none can."""
    catalogue, made_with, notes = service.catalogue, _essence(Settings(**record.settings)), []
    if Path(str(record.model)).name != Path(catalogue.model).name:
        notes.append(f"It was made with {record.model!s:.200}, and this server runs {catalogue.model}.")
    changed = {name: _differences(made_with, _essence(catalogue.settings(name))) for name in catalogue.presets}
    preset = next((name for name in (usual, *changed) if not changed[name]), usual)
    if changed[preset]:
        notes.append(f"No preset here has its settings ({', '.join(changed[preset])}), so the clip will differ.")
    return preset, notes


def _sampled_alike(service: Service, form: Form, record: Record) -> Form:
    """With the sampler and the steps that ran, where leaving them to the preset would now give others."""
    ran = Settings(**record.settings)
    if not form.sampler and ran.sampler != service.catalogue.settings(form.preset).sampler:
        form = replace(form, sampler=ran.sampler)
    plan, steps = plan_around_faults(service, replace(form, steps=""))[0], record.request.get("steps") or ran.steps
    return replace(form, steps="" if plan and plan.facts["steps"] == steps else str(steps))


def _essence(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in settings_json(settings).items() if name not in _NOT_COMPARED}


def _differences(made_with: dict[str, Any], preset: dict[str, Any]) -> list[str]:
    """A record holds what ran, where a preset may leave the choice to the card or to a LoRA."""
    open_ended = {"fp8", "linear"} if "auto" in (preset["fp8"], preset["linear"]) else set()
    if made_with["turbo"]:
        open_ended |= {"video_shift", "audio_shift", "turbo"}
    either = preset | made_with  # some settings are stored only when they are not at their default
    return [name for name in either if name not in open_ended and made_with.get(name) != preset.get(name)]


def form_of_request(service: Service, request: Request, preset: str, canvas: str, notes: list[str]) -> Form:
    known, loras = service.catalogue.loras(), {}
    for file, scale in map(split_scale, request.loras):
        names = [name for name in known if name == file] or [n for n in known if Path(n).name == Path(file).name]
        if names:
            loras[names[0]] = as_typed(scale)
        else:
            notes.append(f"This server has no LoRA called {Path(file).name:.120}.")
    if request.references and (request.first_frame or request.last_frame):
        notes.append("The form takes keyframes or references, and not both, so its keyframes are left out.")
    listed = request.width is None and request.aspect in SHAPES
    return Form(
        mode={"t2va": "Text", "fl2va": "Keyframes", "ref2va": "References"}[request.task],
        keyframes={name: _form_file(service, path) for name in KEYFRAMES if (path := getattr(request, name))},
        references=form_files(service, request.references),
        guides=form_files(service, request.guides),
        sound=next(iter(form_files(service, [request.sound])), None),
        prompt=request.prompt,
        seconds=as_typed(min(max(request.seconds, SHORTEST_SECONDS), MAX_SECONDS)),
        aspect=request.aspect if listed else "auto",
        preset=preset,
        seed=as_typed(request.seed),
        loras=loras,
        steps=as_typed(request.steps),
        sampler=as_typed(request.sampler),
        size=as_typed(request.short_edge) if listed else canvas,
        reference_size=as_typed(request.reference_short_edge),
    )


def form_files(service: Service, media: Iterable[object]) -> list[FormFile]:
    """Of references, guides or tracks. What was given in memory has no file."""
    timed = [(item.source, item.at) if isinstance(item, Guide) else (item, 0) for item in media]
    return [
        replace(_form_file(service, file.path), use=file.use, start=as_typed(file.start), at=as_typed(at))
        for file, at in timed
        if isinstance(file, MediaFile)
    ]


def _form_file(service: Service, path: Path) -> FormFile:
    """A file that is not among the uploads keeps its place in the form, so that the others keep their labels."""
    try:
        found = service.uploads.describe(service.uploads.path("/".join(path.parts[-2:])))
    except InputError:
        return FormFile("", path.name[:120], "missing")
    return FormFile(found["id"], found["filename"], found["kind"], found["has_sound"])
