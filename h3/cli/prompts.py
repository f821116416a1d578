"""h3 expand and h3 check-prompt."""

import json
import logging
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from h3.checkpoint.model_configs import RELEASED, offline_geometry
from h3.cli.flags import Config, Model, RequestFlags, read_text, request_flags
from h3.cli.progress import show_progress
from h3.config.presets import load_settings
from h3.errors import InputError
from h3.events import Monitor
from h3.prompt import Context, check
from h3.request import Request, draw_seed

log = logging.getLogger(__name__)

Llm = Annotated[str | None, Option(help="The chat model that expands prompts: a Hub id, a folder or a served name.")]
LlmUrl = Annotated[str | None, Option(help="The OpenAI-compatible endpoint that serves it. Without one it runs here.")]
_Json = Annotated[bool, Option("--json", help="Print JSON.")]


def llm_overrides(llm: str | None, llm_url: str | None) -> dict[str, Any]:
    """The two flags, as `load_settings` takes them."""
    given: dict[str, str | None] = {} if llm is None else {"model": llm}
    if llm_url is not None:
        given |= {"url": llm_url, "key_variable": None}  # a config file's key is for that file's url
    return {"expansion": given} if given else {}


@request_flags
def expand(
    flags: RequestFlags,
    output: Annotated[Path | None, Option("--output", "-o", help="Write to this file instead of printing.")] = None,
    llm: Llm = None,
    llm_url: LlmUrl = None,
    config: Config = None,
    model: Model = RELEASED,
    as_json: _Json = False,
) -> None:
    """Rewrite a few words as the structured prompt that H3 was trained on."""
    from h3.expansion import Expander
    from h3.inputs import prepare_inputs
    from h3.media import check_output, replacing

    request, settings = flags.request(), load_settings(None, config, **llm_overrides(llm, llm_url))
    if output:
        check_output(output)
    inputs = prepare_inputs(request, offline_geometry(model))
    seed = draw_seed() if request.seed is None else request.seed
    with show_progress() as on_progress:
        expansion = Expander(settings.expansion).expand(request.prompt, inputs, seed=seed, monitor=Monitor(on_progress))
    warnings = [*inputs.warnings, *expansion.warnings]
    for warning in warnings:
        log.warning(warning)
    text = (
        json.dumps(asdict(expansion) | {"warnings": warnings, "seed": seed}, indent=2) if as_json else expansion.prompt
    )
    if output:
        with replacing(output) as partial:
            partial.write_text(f"{text}\n", encoding="utf-8")
    else:
        _print(text)


def check_prompt(
    file: Annotated[Path, Argument(help="A UTF-8 file; - is standard input.")],
    seconds: Annotated[float | None, Option(help="Check times against a clip of this length.")] = None,
    first_frame: Annotated[str | None, Option(help="Check the mode and labels against this picture ...")] = None,
    last_frame: Annotated[str | None, Option(help="... or this one ...")] = None,
    references: Annotated[list[str] | None, Option("--ref", help="... or these references. Repeats.")] = None,
    as_json: _Json = False,
) -> None:
    """Check a structured prompt. Exits 1 if it has errors, and 0 if it has only warnings."""
    from h3.core.geometry import FPS, Geometry
    from h3.expansion import prompt_context
    from h3.inputs import prepare_inputs

    text = read_text(file).replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise InputError(f"{file} is empty.")
    request = Request(prompt=text, first_frame=first_frame, last_frame=last_frame, references=references)
    request = request if seconds is None else request.replace(seconds=seconds)
    known = Context() if request.task == "t2va" else prompt_context(prepare_inputs(request, Geometry()))
    length = None if seconds is None else Geometry().frames(seconds) / FPS
    findings = check(text, Context(known.mode, length, known.labels))  # not the request's prompt: blank lines count
    errors = sum(finding.severity == "error" for finding in findings)
    if as_json:
        _print(json.dumps([asdict(finding) for finding in findings], indent=2))
    else:
        for finding in findings:
            _print(f"{file}:{finding}")
        _print(f"{file}: {_count(errors, 'error')}, {_count(len(findings) - errors, 'warning')}")
    if errors:
        raise Exit(1)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _print(line: str) -> None:
    """In UTF-8 whatever the locale, because that is how a prompt is read back."""
    sys.stdout.buffer.write(f"{line}\n".encode(errors="surrogateescape"))
