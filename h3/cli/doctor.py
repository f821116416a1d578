"""h3 doctor."""

import json
import logging
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Exit, Option

from h3.cli.flags import Backend, Config, ModelFlags
from h3.cli.process import wake_gpu
from h3.config.presets import load_settings
from h3.errors import InputError

if TYPE_CHECKING:
    from h3.doctor.diagnosis import Diagnosis

_PRESETS = ("exact", "fast", "quick", "turbo", "turbo4")  # the most faithful first. `fastest` depends on the prompt


def doctor(
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    packaging: Annotated[
        Literal["official", "compact"] | None, Option(help="Answer for these files, not for those that suit best.")
    ] = None,
    device: Annotated[str | None, Option(help="cuda:N, for another GPU than the first.")] = None,
    config: Config = None,
    attention: Backend = None,
    max_gpu_memory: Annotated[str | None, Option(help="In GiB. The default is what is free.")] = None,
    max_host_memory: Annotated[str | None, Option(help="In GiB, beside the page cache.")] = None,
) -> None:
    """Say whether this machine will do, which files to get, and how long a clip takes. Needs no weights."""
    if device == "cpu":
        raise InputError("h3 doctor examines a GPU: the released model would take days on a CPU. Leave --device out.")
    overrides = ModelFlags(max_gpu_memory=max_gpu_memory, max_host_memory=max_host_memory).overrides()
    overrides |= {"attention": {"backend": attention}} if attention else {}
    presets = {name: load_settings(name, config, **overrides) for name in _PRESETS}
    print("Examining this machine, which takes up to a minute.", file=sys.stderr)
    logging.getLogger("h3").setLevel(logging.WARNING)  # the trials would log as jobs do
    began = time.perf_counter()
    wake_gpu(device)

    import h3.pipeline  # noqa: F401 (as `h3 generate` does, so that the wait for it is timed)
    from h3.doctor.diagnosis import diagnose

    found = diagnose(presets, device, packaging, began)
    print(json.dumps(found.to_json(), indent=2) if as_json else "\n".join(_report(found)))
    raise Exit(0 if found.will_do else 1)


def _report(found: "Diagnosis") -> Iterator[str]:
    yield from map(str, found.symptoms)
    if found.seconds:
        yield "\nA 5 s clip at 1344x768 is predicted to take, from the second clip on:"
        yield from (f"  {preset:8}{_duration(seconds):>12}" for preset, seconds in found.seconds.items())
    files = f"the {found.packaging.name} files ({found.download_gib:.0f} GiB to download)"
    if found.will_do:
        yield f"\nThis machine will do. Start with {files} and the {found.preset} preset:"
        yield from (f"  {command}" for command in found.commands)
    else:
        yield "\nThis machine will not do as it is. Mend each PROBLEM, and run `h3 doctor` again."
        yield "`--model demo` runs anywhere."


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 600 else f"{seconds / 60:.0f} min"
