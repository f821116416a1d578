"""Flags that several commands share."""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from h3.errors import InputError
from h3.request import SAMPLERS, Request

Model = Annotated[str, Option(envvar="H3_MODEL", help='A Hub id, a folder, a DiT file, or "demo".')]
Preset = Annotated[str | None, Option(help="exact (the default), fast, fastest, quick, turbo or turbo4.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings, laid over the preset.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. The default is a GPU if there is one.")]
Backend = Annotated[str | None, Option(help="The attention back end. The default is auto.")]
Linear = Annotated[str | None, Option(help="Linear layers in plain, int8, fp8 or fp8-tensor; or auto.")]
Gpus = Annotated[int, Option(min=1, max=64, help="Start this many ranks on this host, one for each GPU.")]
GUIDE_HELP = "A picture, clip or sound pinned at that time; negative counts from the end. Repeats."


@dataclass(frozen=True)
class PromptFlags:
    """The fields of Request that every kind of order has. None means that the flag was not given."""

    prompt_file: Annotated[Path | None, Option(help="Read the prompt from a UTF-8 file; - is standard input.")] = None
    references: Annotated[list[str] | None, Option("--ref", help="A picture, video or sound. Repeats.")] = None
    sampler: Annotated[str | None, Option(help=f"{', '.join(SAMPLERS)}. The default is the preset's.")] = None
    steps: Annotated[int | None, Option(help="Forward passes. The default is the preset's.")] = None
    seed: Annotated[int | None, Option(help="The default is drawn, and reported.")] = None
    loras: Annotated[list[str] | None, Option("--lora", help="FILE or FILE:SCALE. Repeats.")] = None
    expand: Annotated[bool | None, Option("--expand", help="Rewrite the prompt with a language model first.")] = None

    def given(self, **others: Any) -> dict[str, Any]:
        """The flags that were given, and `others` that were, as fields."""
        fields = {name: value for name, value in (vars(self) | others).items() if value is not None and value != []}
        if path := fields.pop("prompt_file", None):
            if "prompt" in fields:
                raise InputError("Give a prompt or --prompt-file, not both.")
            fields["prompt"] = read_text(path)
        return fields


@dataclass(frozen=True)
class RequestFlags(PromptFlags):
    prompt: Annotated[str | None, Argument(help="What the clip shows and how it sounds.", show_default=False)] = None
    first_frame: Annotated[str | None, Option(help="A picture to start on.")] = None
    last_frame: Annotated[str | None, Option(help="A picture to end on.")] = None
    guides: Annotated[list[str] | None, Option("--guide", help=GUIDE_HELP)] = None
    sound: Annotated[str | None, Option(help="Make the picture to this track, which the MP4 then carries.")] = None
    seconds: Annotated[float | None, Option(help="4 to 15; the default is 5.")] = None
    aspect: Annotated[str | None, Option(help="Such as 9:16. The default follows the keyframe, else 16:9.")] = None
    short_edge: Annotated[int | None, Option(help="In pixels. The default is the model's, 768.")] = None
    width: Annotated[int | None, Option(help="An explicit canvas, in multiples of 32.")] = None
    height: Annotated[int | None, Option(help="Goes with --width.")] = None
    reference_short_edge: Annotated[str | None, Option(help='In pixels (2048), "match" the canvas, or "max".')] = None

    def request(self) -> Request:
        return Request(**self.given())


@dataclass(frozen=True)
class ModelFlags:
    """The `files` and `memory` settings, and `decoder_bits`."""

    weights: Annotated[list[str] | None, Option(help="A file that replaces the part it holds. Repeats.")] = None
    variant: Annotated[str | None, Option(help="fl2va or ref2va, for a DiT file whose name does not say.")] = None
    qkv_order: Annotated[str | None, Option(help="stacked or interleaved, for an unknown DiT file.")] = None
    revision: Annotated[str | None, Option(help="A commit, branch or tag of a model on the Hub.")] = None
    lora_dir: Annotated[str | None, Option(help="A folder in which LoRAs are found by name.")] = None
    lora_qkv_order: Annotated[list[str] | None, Option(help="A LoRA's name, and stacked or interleaved. Repeats.")] = (
        None
    )
    decoder: Annotated[str | None, Option(help="A file with a shallower video decoder.")] = None
    decoder_bits: Annotated[int | None, Option(help="16, or 8 for the video decoder in INT8.")] = None
    max_gpu_memory: Annotated[str | None, Option(help="In GiB, for each GPU. The default is what is free.")] = None
    max_host_memory: Annotated[str | None, Option(help="In GiB, beside the page cache.")] = None

    def overrides(self) -> dict[str, Any]:
        """The flags that were given, for `load_settings`."""
        orders = dict(given.rpartition("=")[::2] for given in self.lora_qkv_order or ())
        if "" in orders:
            raise InputError("--lora-qkv-order takes a LoRA's name and its order, such as ink=stacked.")
        files = {"weights": self.weights or None, "variant": self.variant, "qkv_order": self.qkv_order}
        files["decoder"] = self.decoder
        tables: dict[str, dict[str, Any]] = {
            "files": files | {"loras": self.lora_dir, "revision": self.revision, "lora_qkv_order": orders or None},
            "memory": {"max_gpu": self.max_gpu_memory, "max_host": self.max_host_memory},
        }
        bits = {} if self.decoder_bits is None else {"decoder_bits": self.decoder_bits}
        return {name: {k: v for k, v in table.items() if v is not None} for name, table in tables.items()} | bits


def spread(group: type, command: Callable[..., None]) -> Callable[..., None]:
    """Show typer every field of the dataclass `group` in place of the command's parameter of that type."""
    shared = list(inspect.signature(group).parameters.values())
    own = dict(inspect.signature(command).parameters)
    name = next(name for name, parameter in own.items() if parameter.annotation is group)
    del own[name]
    parameters = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in (*shared, *own.values())]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        flags = group(**{parameter.name: values.pop(parameter.name) for parameter in shared})
        command(**{name: flags}, **values)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


prompt_flags = functools.partial(spread, PromptFlags)
request_flags = functools.partial(spread, RequestFlags)
model_flags = functools.partial(spread, ModelFlags)


def read_text(path: Path) -> str:
    try:
        return (sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()).decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
