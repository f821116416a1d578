"""From a body to the requests and settings that it asks for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from h3.bodies.body_fields import MAX_OUTPUTS, Body, parse_body
from h3.bodies.media_fields import map_media
from h3.config.presets import load_settings
from h3.config.settings import Settings
from h3.core.geometry import FPS
from h3.errors import InputError
from h3.media.files import blame
from h3.media.probe import probe
from h3.request import MAX_SECONDS, Guide, MediaFile, Request

Resolve = Callable[[str], Path]  # a condition's `uri` to a local file, or an InputError

_PERCENT = {"maximum": 100, "high": 90, "medium": 55, "low": 35, "default": None}
_EXACT = {"fp8": False, "decoder_bits": 16, "cache": False, "attention": {"bits": 16, "sparse": False}}


@dataclass(frozen=True)
class Order:
    """What one body asks for."""

    requests: tuple[Request, ...]  # one for each output; they differ only in their seeds
    overrides: dict[str, Any]  # JSON: `load_settings(base, **overrides)` gives the settings to run them with


def is_body(fields: Mapping[str, Any]) -> bool:
    """Whether `fields` is a request body, as opposed to Request's own fields."""
    return not fields.keys().isdisjoint(("task", "target", "conditions"))


def read_body(fields: Mapping[str, Any], resolve: Resolve) -> Order:
    """Raises InputError. `resolve` is called once for each file, conditions first, after all else has been checked."""
    body = parse_body(fields)
    overrides = _overrides(body)
    load_settings(Settings(), **overrides)
    _check_conditions(body)
    seconds = body.seconds if body.target.duration_seconds is None else body.target.duration_seconds
    optional = {"seconds": seconds, "sampler": body.sampler}
    request = Request(
        prompt=body.prompt,
        aspect=body.target.aspect_ratio,
        short_edge=body.target.short_edge,
        width=body.width,
        height=body.height,
        reference_short_edge=None if body.reference_resize_mode == "diffusers" else body.reference_resize_mode,
        steps=body.num_inference_steps,
        loras=body.loras,
        expand=body.expand,
        **{name: value for name, value in optional.items() if value is not None},
        **_media(body, lambda uri: Path("unread")),  # stand-ins, so that nothing is fetched for a bad request
    )
    requests = [request.replace(seed=seed) for seed in _seeds(body)]
    media = _media(body, resolve)
    if seconds is None and (heard := _sound_seconds(request.replace(**media))):
        media["seconds"] = heard
    return Order(tuple(request.replace(**media) for request in requests), overrides)


def _seeds(body: Body) -> list[int]:
    """One for each output."""
    count = body.num_outputs_per_prompt or body.n
    if body.n not in (None, 1, count):  # clients send 1 when their user has said nothing
        raise InputError(f"n and num_outputs_per_prompt disagree: {body.n} and {count}.")
    if isinstance(body.seed, int):
        return [body.seed + output for output in range(count or 1)]
    if not 1 <= len(body.seed) <= MAX_OUTPUTS or count not in (None, len(body.seed)):
        wanted = count or f"1 to {MAX_OUTPUTS}"
        raise InputError(f"seed: a list has one seed for each output, so {wanted}, not {len(body.seed)}.")
    return list(body.seed)


def _overrides(body: Body) -> dict[str, Any]:
    percent = _PERCENT[body.output_quality] if body.output_compression is None else body.output_compression
    mp4 = {"crf": None if percent is None else max(1, round(51 * (1 - percent / 100))), "preset": body.x264_preset}
    chosen = {
        "video_shift": body.flow_shift,
        "audio_shift": body.audio_flow_shift,
        "mp4": {name: value for name, value in mp4.items() if value is not None} or None,
        **({} if body.quality is None else {"cache": {}} if body.quality == "high" else _EXACT),
    }
    return {name: value for name, value in chosen.items() if value is not None}


def _check_conditions(body: Body) -> None:
    keyframes = [condition for condition in body.conditions if condition.role == "keyframe"]
    references = [condition for condition in body.conditions if condition.role == "reference"]
    if body.task != ("ref2va" if references else "fl2va" if keyframes else "t2va"):
        needs = {
            "t2va": "no conditions",
            "fl2va": "one or more conditions, all with the role keyframe",
            "ref2va": "one or more conditions with the role reference",
        }
        raise InputError(f"The task {body.task} takes {needs[body.task]}.")
    if any(condition.frame_index is not None for condition in references):
        raise InputError("conditions: a reference has no frame_index.")
    if any(condition.frame_index is None for condition in keyframes):
        raise InputError("conditions: a keyframe needs a frame_index.")
    indexes = [condition.frame_index for condition in keyframes if condition.type != "audio"]
    if len(set(indexes)) < len(indexes):
        raise InputError("conditions: pictures need different values of frame_index, one of each.")
    if any(condition.type == "image" and condition.start_time_seconds for condition in keyframes):
        raise InputError("conditions: a keyframe of the type image has no start_time_seconds.")


def _media(body: Body, resolve: Resolve) -> dict[str, Any]:
    def checked(uri: Any) -> Path:
        if not isinstance(uri, str):
            raise InputError(f"A uri is text, not {type(uri).__name__}.")
        return resolve(uri)

    media: dict[str, Any] = {"references": [], "guides": []}
    for number, condition in enumerate(body.conditions):
        with blame(f"conditions[{number}]"):
            path = resolve(condition.uri)
        # The type "video" keeps its sound track: MiniMax's own example cites it as <Audio 1>.
        use: Literal["sound", "all"] = "sound" if condition.type == "audio" else "all"
        file = MediaFile(path=path, start=condition.start_time_seconds, use=use)
        if condition.frame_index is None:
            media["references"].append(file)
        elif condition.type == "image" and condition.frame_index in (0, -1):
            media["last_frame" if condition.frame_index else "first_frame"] = path
        else:
            media["guides"].append(Guide(file, condition.frame_index / FPS))
    own = map_media({"guides": body.guides or [], "sound": body.sound}, checked)
    media["guides"] += own["guides"]
    # A batch's automatic ids count the fields that are set, so those that say nothing are left out.
    return {name: value for name, value in (own | media).items() if value or name == "references"}


def _sound_seconds(request: Request) -> float | None:
    """The length of the first reference that has sound."""
    for reference in request.references:
        if isinstance(reference, MediaFile):
            with blame(reference.path.name):
                found = probe(reference.path)
            if found.has_sound and found.seconds and found.seconds > reference.start:
                return min(found.seconds - reference.start, MAX_SECONDS)
    return None
