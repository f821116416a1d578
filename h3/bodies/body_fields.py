"""The fields that a body may hold, as SGLang 1.0.1 names them: those that h3 reads, ignores and refuses."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from h3.core.checked import Checked
from h3.errors import InputError
from h3.request import MAX_GUIDES, MAX_REFERENCES, Seed, Task

MAX_OUTPUTS = 10

_MOST_FRAMES = 362  # of a clip
_NO_GUIDANCE = "the model is distilled, and has no guidance"
_REFUSED = {
    **dict.fromkeys(("guidance_scale", "guidance_scale_2", "true_cfg_scale", "audio_guidance_scale"), _NO_GUIDANCE),
    "negative_prompt": _NO_GUIDANCE,
    "num_frames": "give target.duration_seconds",
    "fps": "the model makes 24 frames a second",
    "output_path": "a batch names a clip by its id, and the server by its job",
}
_TRAINED = "the level that the model was trained with"
# Fields that are accepted at one value only, with the reason.
_FIXED: dict[str, tuple[float | bool, str]] = {
    "imgvid_cond_noise_aug_for_inference": (0.999, _TRAINED),
    "audio_cond_noise_aug_for_inference": (1.0, _TRAINED),
    "enable_teacache": (False, "since the step cache is turned on by the quality high"),
    "enable_frame_interpolation": (False, "since the model makes 24 frames a second"),
    "enable_upscaling": (False, "since a clip is made at the size of its target"),
}
# None of these changes the clip that SGLang makes with this model.
_IGNORED = (
    *("model", "output_mode", "schema", "generator_device", "allow_dynamic_batching", "preview_interval"),
    *("frame_interpolation_exp", "frame_interpolation_scale", "frame_interpolation_model_path"),
    *("upscaling_scale", "upscaling_model_path"),
    *("profile", "profile_all_stages", "num_profiled_timesteps", "perf_dump_path"),
)
_LORA_SPELLINGS = {
    **dict.fromkeys(("lora_name", "adapter"), "name"),
    **dict.fromkeys(("local_path", "lora_path", "lora_local_path"), "path"),
    **dict.fromkeys(("lora_scale", "strength", "lora_strength"), "scale"),
    "lora_int_id": "int_id",
}


class BodyTarget(Checked):
    short_edge: int | None = None
    aspect_ratio: str = "auto"
    duration_seconds: float | None = None


class BodyCondition(Checked):
    type: Literal["image", "video", "video_audio", "audio"]
    uri: str = Field(min_length=1, repr=False)
    role: Literal["keyframe", "reference"]
    frame_index: int | None = Field(None, ge=-_MOST_FRAMES, lt=_MOST_FRAMES)  # from the end, if negative
    start_time_seconds: float = Field(0, ge=0)


class BodyLora(Checked):
    name: str | None = None
    path: str | None = None
    scale: float = 1.0
    target: Literal["all", "transformer"] = "all"
    int_id: Any = None  # a key in vLLM's cache


class Body(Checked):
    prompt: str
    task: Task
    target: BodyTarget = BodyTarget()
    conditions: tuple[BodyCondition, ...] = Field((), max_length=MAX_REFERENCES + MAX_GUIDES + 2)
    seconds: float | None = None
    width: int | None = None
    height: int | None = None
    num_inference_steps: int | None = Field(None, ge=1, le=1000)
    flow_shift: float | None = Field(None, ge=0.01, le=100)
    audio_flow_shift: float | None = Field(None, ge=0.01, le=100)
    seed: Seed | tuple[Seed, ...] = 42
    n: int | None = Field(None, ge=1, le=MAX_OUTPUTS)
    num_outputs_per_prompt: int | None = Field(None, ge=1, le=MAX_OUTPUTS)
    quality: Literal["exact", "lossless", "high"] | None = None
    reference_resize_mode: Literal["diffusers", "max", "match"] = "diffusers"
    output_quality: Literal["maximum", "high", "medium", "low", "default"] = "default"
    output_compression: int | None = Field(None, ge=0, le=100)
    x264_preset: str | None = None
    # h3's own, which Request checks
    guides: Any = None
    sound: Any = None
    loras: Any = None
    expand: bool = False
    sampler: Any = None


def parse_body(fields: Mapping[str, Any]) -> Body:
    if not isinstance(fields, Mapping):
        raise InputError(f"A request body is a JSON object, not {type(fields).__name__}.")
    given = {name: value for name, value in _given(in_own_names(fields)).items() if name not in _IGNORED}
    for name, reason in _REFUSED.items():
        if name in given:
            raise InputError(f"{name} cannot be set: {reason}.")
    for name, (only, reason) in _FIXED.items():
        if _as(type(only), given.pop(name, only), name) != only:
            raise InputError(f"{name} can only be {str(only).lower()}, {reason}.")
    if isinstance(given.get("target"), Mapping):
        given["target"] = _without_extras(_given(given["target"]))
    if names_canvas(given):  # clients send their usual size beside the target, and SGLang reads only the target
        given = {name: value for name, value in given.items() if name not in ("size", "width", "height")}
    return Body(**given)


def names_canvas(fields: Mapping[str, Any]) -> bool:
    """Whether a body's target says anything of the clip's size or shape."""
    target = fields.get("target")
    return isinstance(target, Mapping) and any(map(target.get, ("short_edge", "aspect_ratio")))


def in_own_names(fields: Mapping[str, Any]) -> dict[str, Any]:
    """`fields` with SGLang's `lora` and `enhance_prompt` turned into h3's `loras` and `expand`."""
    own = dict(fields)
    if (lora := own.pop("lora", None)) is not None:
        if own.get("loras"):
            raise InputError("Give lora or loras, not both.")
        own["loras"] = lora
    if isinstance(loras := own.get("loras"), Mapping | list):  # a job file's reader has already renamed `lora`
        entries = loras if isinstance(loras, list) else [loras]
        own["loras"] = [_lora_text(entry) if isinstance(entry, Mapping) else entry for entry in entries]
    if (enhance := own.pop("enhance_prompt", None)) is not None:
        own["expand"] = _as(bool, enhance, "enhance_prompt") or own.get("expand") or False
    return own


def _lora_text(entry: Mapping[str, Any]) -> str:
    """FILE:SCALE."""
    lora = BodyLora(**{_LORA_SPELLINGS.get(name, name): value for name, value in _given(entry).items()})
    if not (file := lora.path or lora.name):
        raise InputError("lora: give its name or its path.")
    return f"{file}:{lora.scale!r}"


def _without_extras(target: dict[str, Any]) -> dict[str, Any]:
    """SGLang passes over a target's other keys. One that may be meant for a missing key stays, and is refused."""
    missing = BodyTarget.model_fields.keys() - target.keys()
    if missing - {"duration_seconds"}:  # SGLang requires the other two
        return target
    return {
        name: value
        for name, value in target.items()
        if name in BodyTarget.model_fields or get_close_matches(name, missing, cutoff=0.5)
    }


def _given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _as(kind: type, value: Any, name: str) -> Any:
    """`value` as a number or a truth value. A form gives both as text."""
    if type(value) is kind:
        return value
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError:
        raise InputError(
            f"{name}: expected {'true or false' if kind is bool else 'a number'}, not {value!r:.80}."
        ) from None
