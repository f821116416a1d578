"""From a clip back to the form that makes it. A dropped MP4 is a client's file: its paths are only looked up."""

from pathlib import Path
from typing import Any

from h3.checkpoint.loras.choose import split_scale
from h3.config.settings import Settings
from h3.errors import InputError
from h3.record import Record, settings_json
from h3.request import MAX_SECONDS, MediaFile, Request
from h3.serve.catalogue import KEYFRAMES
from h3.serve.service import Service
from h3.serve.ui.form import SHAPES, SHORTEST_SECONDS, Form

_NOT_THE_CLIP = ("steps", "mp4", "files", "dtype", "kernels")


def form_of_job(service: Service, job_id: str, take: int) -> tuple[Form, list[str]]:
    """The form, and notes on whatever it could not take over."""
    order, catalogue = service.store.get(job_id).order, service.catalogue
    fields = order.request | {"seed": order.request["seed"] + take}
    if fields["expand"] and (clip := service.clips.file(job_id, take)).exists():
        fields["prompt"] = Record.read(clip).expanded_prompt or fields["prompt"]
    notes = ["It was made through the API with settings that the form lacks."] * bool(order.overrides)
    preset = order.preset if order.preset in catalogue.presets else catalogue.preset
    request = catalogue.with_media(fields, lambda uri: Path(uri.partition(":")[2]))
    return _form(service, request, preset, f"{order.width}x{order.height}", notes), notes


def form_of_mp4(service: Service, uri: str) -> tuple[Form, list[str]]:
    path, catalogue = service.uploads.path(uri), service.catalogue
    if (kind := service.uploads.describe(path)["kind"]) != "video":
        raise InputError(f"{path.name} is a {kind}, and settings come only from an MP4 that h3 made.")
    try:
        record = Record.read(path)
        request = record.to_request()
        made_with = _essence(Settings(**record.settings))
    except InputError as error:
        raise InputError(str(error).replace(str(path), path.name)) from None
    notes = []
    if Path(str(record.model)).name != Path(catalogue.model).name:
        notes.append(f"It was made with {record.model!s:.200}, and this server runs {catalogue.model}.")
    alike = [name for name in catalogue.presets if _alike(made_with, _essence(catalogue.settings(name)))]
    if not alike:
        notes.append("No preset here has its settings, so the clip will differ.")
    preset = catalogue.preset if catalogue.preset in alike or not alike else alike[0]
    if request.steps == catalogue.settings(preset).steps:
        request = request.replace(steps=None)
    return _form(service, request, preset, f"{record.width}x{record.height}", notes), notes


def _essence(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in settings_json(settings).items() if name not in _NOT_THE_CLIP}


def _alike(made_with: dict[str, Any], preset: dict[str, Any]) -> bool:
    """A record holds what ran, where a preset may leave the choice to the card or to a LoRA."""
    open_ended = {"fp8"} if preset["fp8"] == "auto" else set()
    if made_with["turbo"]:
        open_ended |= {"video_shift", "audio_shift", "turbo"}
    return all(made_with[name] == value for name, value in preset.items() if name not in open_ended)


def _form(service: Service, request: Request, preset: str, canvas: str, notes: list[str]) -> Form:
    def upload(path: Any) -> dict[str, Any] | None:
        try:
            return service.uploads.describe(service.uploads.path("/".join(path.parts[-2:])))
        except InputError:
            notes.append(f"{path.name:.120} is not on this server: add it again.")
            return None

    known, loras = service.catalogue.loras(), {}
    for file, scale in map(split_scale, request.loras):
        names = [name for name in known if name == file] or [n for n in known if Path(n).name == Path(file).name]
        if names:
            loras[names[0]] = scale
        else:
            notes.append(f"This server has no LoRA called {Path(file).name:.120}.")
    files = [(upload(entry.path), entry) for entry in request.references if isinstance(entry, MediaFile)]
    listed = request.width is None and request.aspect in SHAPES
    return Form(
        mode={"t2va": "Text", "fl2va": "Keyframes", "ref2va": "References"}[request.task],
        keyframes={name: upload(path) for name in KEYFRAMES if (path := getattr(request, name))},
        references=[file | {"use": entry.use, "start": entry.start} for file, entry in files if file],
        prompt=request.prompt,
        seconds=min(max(request.seconds, SHORTEST_SECONDS), MAX_SECONDS),
        aspect=request.aspect if listed else "auto",
        preset=preset,
        seed=_text(request.seed),
        loras=loras,
        steps=_text(request.steps),
        size=_text(request.short_edge) if listed else canvas,
        reference_size=_text(request.reference_short_edge),
    )


def _text(value: object) -> str:
    return "" if value is None else str(value)
