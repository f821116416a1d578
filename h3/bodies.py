"""MiniMax's and SGLang's request bodies, as Requests. docs/bodies.md lists the fields."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from h3.config.presets import load_settings
from h3.config.settings import Settings
from h3.core.checked import Checked
from h3.errors import InputError
from h3.media.files import blame
from h3.media.probe import probe
from h3.request import MAX_REFERENCES, MAX_SECONDS, MediaFile, Request, Task

Resolve = Callable[[str], Path]  # a condition's `uri` to a local file, or an InputError

_SEED = 42
_NO_GUIDANCE = "the model is distilled, and has no guidance"
_REFUSED = {
    **dict.fromkeys(("guidance_scale", "guidance_scale_2", "true_cfg_scale", "audio_guidance_scale"), _NO_GUIDANCE),
    "negative_prompt": _NO_GUIDANCE,
    "num_frames": "give target.duration_seconds",
    "fps": "the model makes 24 frames a second",
}
_FIXED = {"imgvid_cond_noise_aug_for_inference": 0.999, "audio_cond_noise_aug_for_inference": 1.0}
_IGNORED = ("model", "output_mode")
_PERCENT = {"maximum": 100, "high": 90, "medium": 55, "low": 35, "default": None}
_EXACT = {"fp8": False, "cache": False, "attention": {"bits": 16, "sparse": False}}


class _Target(Checked):
    short_edge: int | None = None
    aspect_ratio: str = "auto"
    duration_seconds: float | None = None


class _Condition(Checked):
    type: Literal["image", "video", "video_audio", "audio"]
    uri: str = Field(min_length=1, repr=False)
    role: Literal["keyframe", "reference"]
    frame_index: int | None = Field(None, ge=-1, le=0)
    start_time_seconds: float = Field(0, ge=0)


class _Body(Checked):
    prompt: str
    task: Task
    target: _Target = _Target()
    conditions: tuple[_Condition, ...] = Field((), max_length=MAX_REFERENCES)
    seconds: float | None = None
    num_inference_steps: int | None = Field(None, ge=1, le=1000)
    flow_shift: float | None = Field(None, ge=0.01, le=100)
    audio_flow_shift: float | None = Field(None, ge=0.01, le=100)
    seed: int = _SEED
    n: int | None = Field(None, ge=1, le=10)
    num_outputs_per_prompt: int | None = Field(None, ge=1, le=10)
    quality: Literal["exact", "lossless", "high"] | None = None
    reference_resize_mode: Literal["diffusers", "max", "match"] = "diffusers"
    output_quality: Literal["maximum", "high", "medium", "low", "default"] = "default"
    output_compression: int | None = Field(None, ge=0, le=100)
    x264_preset: str | None = None
    loras: Any = None  # this and `expand` are h3's own
    expand: bool = False


@dataclass(frozen=True)
class Order:
    """What one body asks for."""

    requests: tuple[Request, ...]  # one for each output, with consecutive seeds
    overrides: dict[str, Any]  # JSON: `load_settings(base, **overrides)` gives the settings to run them with


def is_body(fields: Mapping[str, Any]) -> bool:
    """Whether `fields` is a request body, as opposed to Request's own fields."""
    return not fields.keys().isdisjoint(("task", "target", "conditions"))


def read_body(fields: Mapping[str, Any], resolve: Resolve) -> Order:
    """Raises InputError. `resolve` is called once for each condition, in order, after all else has been checked."""
    body = _parse(fields)
    overrides = _overrides(body)
    load_settings(Settings(), **overrides)
    seconds = _one_of(body.target.duration_seconds, body.seconds, "target.duration_seconds and seconds")
    count = _one_of(body.n, body.num_outputs_per_prompt, "n and num_outputs_per_prompt") or 1
    request = Request(
        prompt=body.prompt,
        aspect=body.target.aspect_ratio,
        short_edge=body.target.short_edge,
        reference_short_edge="match" if body.reference_resize_mode == "match" else None,
        steps=body.num_inference_steps,
        seed=body.seed,
        loras=body.loras,
        expand=body.expand,
    )
    if seconds is not None:
        request = request.replace(seconds=seconds)
    _check_conditions(body)
    request = request.replace(**_media(body, resolve))
    if seconds is None and (heard := _sound_seconds(request)):
        request = request.replace(seconds=heard)
    return Order(tuple(request.replace(seed=body.seed + output) for output in range(count)), overrides)


def _parse(fields: Mapping[str, Any]) -> _Body:
    if not isinstance(fields, Mapping):
        raise InputError(f"A request body is a JSON object, not {type(fields).__name__}.")
    given = {name: value for name, value in fields.items() if value is not None and name not in _IGNORED}
    for name, reason in _REFUSED.items():
        if name in given:
            raise InputError(f"{name} cannot be set: {reason}.")
    for name, value in _FIXED.items():
        if given.pop(name, value) != value:
            raise InputError(f"{name} can only be {value}, the level that the model was trained with.")
    return _Body(**given)


def _one_of(first: Any, second: Any, names: str) -> Any:
    if None not in (first, second) and first != second:
        raise InputError(f"{names} disagree: {first:g} and {second:g}.")
    return second if first is None else first


def _overrides(body: _Body) -> dict[str, Any]:
    percent = _PERCENT[body.output_quality] if body.output_compression is None else body.output_compression
    mp4 = {"crf": None if percent is None else max(1, round(51 * (1 - percent / 100))), "preset": body.x264_preset}
    chosen = {
        "video_shift": body.flow_shift,
        "audio_shift": body.audio_flow_shift,
        "mp4": {name: value for name, value in mp4.items() if value is not None} or None,
        **({} if body.quality is None else {"cache": {}} if body.quality == "high" else _EXACT),
    }
    return {name: value for name, value in chosen.items() if value is not None}


def _check_conditions(body: _Body) -> None:
    conditions = body.conditions
    role = {"t2va": None, "fl2va": "keyframe", "ref2va": "reference"}[body.task]
    if {condition.role for condition in conditions} != ({role} if role else set()):
        needs = f"one or more conditions, all with the role {role}" if role else "no conditions"
        raise InputError(f"The task {body.task} takes {needs}.")
    indexes = [condition.frame_index for condition in conditions]
    if role == "reference" and set(indexes) != {None}:
        raise InputError("conditions: a reference has no frame_index.")
    if role == "keyframe":
        if None in indexes or len(set(indexes)) < len(indexes):
            raise InputError("conditions: keyframes need the frame_index 0, or -1, or one of each.")
        if any(condition.type != "image" or condition.start_time_seconds for condition in conditions):
            raise InputError("conditions: a keyframe has the type image, and no start_time_seconds.")


def _media(body: _Body, resolve: Resolve) -> dict[str, Any]:
    media: dict[str, Any] = {"references": []}
    for number, condition in enumerate(body.conditions):
        with blame(f"conditions[{number}]"):
            path = resolve(condition.uri)
        if condition.role == "keyframe":
            media["first_frame" if condition.frame_index == 0 else "last_frame"] = path
        else:
            # The type "video" keeps its sound track: MiniMax's own example cites it as <Audio 1>.
            use: Literal["sound", "all"] = "sound" if condition.type == "audio" else "all"
            media["references"].append(MediaFile(path=path, start=condition.start_time_seconds, use=use))
    return media


def _sound_seconds(request: Request) -> float | None:
    """The length of the first reference that has sound."""
    for reference in request.references:
        if isinstance(reference, MediaFile):
            with blame(reference.path.name):
                found = probe(reference.path)
            if found.has_sound and found.seconds and found.seconds > reference.start:
                return min(found.seconds - reference.start, MAX_SECONDS)
    return None
