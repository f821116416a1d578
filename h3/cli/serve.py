"""h3 serve."""

from pathlib import Path
from typing import Annotated

from typer import Option

from h3.checkpoint.model_configs import RELEASED
from h3.cli.flags import Config, Device, Model, ModelFlags, Preset, model_flags
from h3.cli.prompts import Llm, LlmUrl, llm_overrides
from h3.serve.serve_options import ServeOptions

_USUAL = ServeOptions()


@model_flags
def serve(
    machine: ModelFlags,
    model: Model = RELEASED,
    preset: Preset = None,
    config: Config = None,
    gpus: Annotated[int, Option(help="Ranks that share each clip. Without a GPU they are CPU processes.")] = 1,
    device: Device = None,
    outputs: Annotated[Path, Option(envvar="H3_OUTPUTS", help="For clips, uploads and the queue.")] = _USUAL.outputs,
    llm: Llm = None,
    llm_url: LlmUrl = None,
    upscaler: Annotated[Path | None, Option(help="A latent upscaler's file, in place of the published one.")] = None,
    stall_seconds: Annotated[float, Option(help="Workers silent for this long have hung.")] = _USUAL.stall_seconds,
    host: Annotated[str, Option(envvar="H3_HOST", help="Anything but loopback needs a key.")] = _USUAL.host,
    port: Annotated[int, Option(envvar="H3_PORT", help="0 picks a free one.")] = _USUAL.port,
    api_key: Annotated[
        str | None, Option("--api-key", "--password", envvar="H3_API_KEY", help="Guards the UI, the API and files.")
    ] = None,
    media_dir: Annotated[Path | None, Option(help="Clients may name the files in this folder.")] = None,
    fetch_host: Annotated[list[str] | None, Option(help="Clients may name URLs on this host. Repeats.")] = None,
    max_upload_mb: Annotated[int, Option(help="For one file, and for one request.")] = _USUAL.max_upload_mb,
    max_queue: Annotated[int, Option(help="Clips waiting or being made.")] = _USUAL.max_queue,
    max_latents_gb: Annotated[float, Option(help="Disk for kept latents.")] = _USUAL.max_latents_gb,
) -> None:
    """Run the studio and the /v1/videos API on one port."""
    options = ServeOptions(
        model=model,
        preset=preset,
        config=config,
        overrides=machine.overrides() | llm_overrides(llm, llm_url),
        gpus=gpus,
        device=device,
        host=host,
        port=port,
        api_key=api_key,
        outputs=outputs,
        media_dir=media_dir,
        fetch_hosts=tuple(fetch_host or ()),
        max_upload_mb=max_upload_mb,
        max_queue=max_queue,
        max_latents_gb=max_latents_gb,
        upscaler=upscaler,
        stall_seconds=stall_seconds,
    )

    from h3.serve.app import run

    run(options)
