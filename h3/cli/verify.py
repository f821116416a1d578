"""h3 verify."""

import platform
from importlib.metadata import PackageNotFoundError, version
from typing import Annotated, Literal

from typer import Exit, Option

from h3.checkpoint.model_configs import RELEASED, dit_part
from h3.cli.flags import Backend, Config, Device, Model, ModelFlags, model_flags
from h3.cli.progress import show_progress
from h3.config.presets import load_settings
from h3.events import Monitor

_LIBRARIES = ("h3-video", "torch", "diffusers", "transformers")


@model_flags
def verify(
    machine: ModelFlags,
    model: Model = RELEASED,
    task: Annotated[Literal["t2va", "fl2va", "ref2va"], Option(help="ref2va checks the other DiT.")] = "t2va",
    config: Config = None,
    attention: Backend = None,
    device: Device = None,
) -> None:
    """Check your weights, and h3 on them against diffusers. Prints a report to paste into a bug."""
    import torch

    from h3.pipeline import Pipeline
    from h3.verify.comparisons import verify_models

    overrides = machine.overrides() | ({"attention": {"backend": attention}} if attention else {})
    pipeline = Pipeline.from_pretrained(model, load_settings(None, config, **overrides), device=device)
    models, parts = pipeline.models, ("text_encoder", dit_part(task), "vae", "audio_vae")
    with show_progress() as on_progress:
        models.open(*parts, monitor=Monitor(on_progress))  # type: ignore[arg-type]

    card = torch.cuda.get_device_name(models.device) if models.device.type == "cuda" else "CPU"
    print(", ".join(f"{name} {_version(name)}" for name in _LIBRARIES))
    print(f"{platform.system()}, Python {platform.python_version()}, {card}")
    print(f"{models.dtype}, {models.kernels.name} kernels")
    print(models.configs.name, *(f"({repo} at {commit})" for repo, commit in models.configs.revisions.items()))
    failures = 0
    with pipeline.stages().on_device():
        for outcome in verify_models(models, pipeline.settings, dit_part(task)):
            print(outcome, flush=True)
            failures += outcome.passed is False
    print(f"{failures} failed." if failures else "Nothing failed.")
    raise Exit(1 if failures else 0)


def _version(distribution: str) -> str:
    try:
        return version(distribution)
    except PackageNotFoundError:  # as when h3 is run from a checkout
        return "not installed"
