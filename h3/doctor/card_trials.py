"""Time small parts of the full-size model on random weights, through the code that a job runs."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from h3.bench.full_files import write_turbo
from h3.bench.full_size import FullSize, our_forward
from h3.bench.seeded import SeededTensors
from h3.bench.workloads import Workload
from h3.checkpoint.encodings import Encoding
from h3.checkpoint.loras.adapters import Adapters
from h3.checkpoint.loras.lora import read_lora
from h3.checkpoint.model_configs import DitConfig, ModelConfigs, Part
from h3.checkpoint.packed import Packed, Weight
from h3.checkpoint.tensors import move
from h3.core.layout import Kind, build_layout
from h3.doctor.forecast import BlockSeconds
from h3.events import Monitor
from h3.models.dit import names
from h3.models.dit.load import Loader
from h3.models.offload.split import Split
from h3.planning.job import Job
from h3.stages.residency import Models

_SECONDS = 0.5  # each trial is repeated for this long, so that the card's clocks settle as they do in a job
_ROTATION = 256  # of ComfyUI's int8 files
_DECODER_LAYERS = (1, 3)  # the difference between them is what layers cost; the rest is tiling and blending


def time_block(job: Job, models: Models, *, int8: bool) -> BlockSeconds:
    """One block at the job's size, with its arithmetic, attention, chunks and turbo LoRA."""
    needs, settings = job.needs, job.settings
    if sparse := settings.attention.sparse:  # of the trial's two steps, the first is dense and the second sparse
        sparse = sparse.replace(warmup=0.5, dense_layers=0, dense_last_layers=0)
        settings = settings.replace(attention=settings.attention.replace(sparse=sparse))
    grid = job.geometry.grid(needs.canvas, job.geometry.latent_frames(needs.frames))
    kinds, sound = torch.full((needs.text_rows,), Kind.TEXT), job.geometry.audio_latents(needs.frames)
    work = Workload.of(build_layout(kinds, (), grid, sound), needs.config, models.device, steps=2)

    def forwards(layers: int, *steps: int) -> list[float]:
        # AdaLN and the refiner run once a job, so they are shrunk or left out.
        config = replace(needs.config, num_layers=layers, num_refiner_layers=0, time_embed_dim=16)
        placement = replace(job.placement, split=Split(layers, chunks=job.placement.split.chunks))
        shallow = replace(job, needs=replace(needs, config=config), fit=placement)
        tensors = (_Int8Blocks if int8 else SeededTensors)(names.wanted(config).shapes, models.device, models.dtype)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            adapters = _turbo(Path(folder), config) if job.settings.turbo and layers else Adapters()
            loader = Loader(tensors, models.device, models.dtype, models.kernels, adapters)
            forward = our_forward(models.dit(shallow, loader, Monitor()), work, settings)
            times = [_seconds(partial(forward, step), models.device) for step in steps]
            del forward, loader, adapters  # Windows cannot delete the LoRA's file while it is mapped
            models.release()
        return times

    (ends,) = forwards(0, 0)
    times = forwards(1, 0, 1) if sparse else forwards(1, 0) * 2
    return BlockSeconds(dense=times[0] - ends, sparse=times[1] - ends, ends=ends)


def time_decode(job: Job, device: torch.device, configs: ModelConfigs | None = None) -> float:
    """Seconds for the video decoder to make all the job's frames, scaled up from one chunk through a few layers."""
    configs, geometry, times = configs or FullSize(), job.geometry, []
    vae, (frames, *cells) = configs.part("vae"), geometry.cells(job.needs.canvas, job.needs.frames)
    chunks, tail = divmod(frames, geometry.chunk_latents)
    latents = torch.randn(vae["latent_channels"], geometry.chunk_latents + tail, *cells)
    for layers in _DECODER_LAYERS:
        models = Models(_ShallowDecoder(configs, layers), device, job.settings)
        models.make_room("decode", job.placement.room("decode"), enforce=False, gpus=1)
        models.video_vae.set_decoder_bits(job.settings.decoder_bits)
        tensors = SeededTensors(models.wanted("vae").shapes, device)
        times.append(_seconds(partial(_decode, models, latents, tensors), device))
        models.release()
    layer = (times[1] - times[0]) / (_DECODER_LAYERS[1] - _DECODER_LAYERS[0])
    return chunks * (times[0] + layer * (vae["decoder_num_layers"] - _DECODER_LAYERS[0]))


def _decode(models: Models, latents: torch.Tensor, tensors: SeededTensors) -> None:
    list(models.video_vae.decode(latents, tensors))


def time_upload(device: torch.device) -> float:
    """Bytes a second from ordinary host memory to the device, as weights go."""
    weights = torch.ones(1 << 30, dtype=torch.uint8)  # too large for any CPU's cache
    return weights.nbytes / _seconds(lambda: move(weights, device), device)


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    """The mean time of `work`, after a first call that compiles it."""
    wait = torch.get_device_module(device).synchronize
    work()
    wait()
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < _SECONDS:
        work()
        wait()
        calls += 1
    return (time.perf_counter() - start) / calls


def _turbo(folder: Path, config: DitConfig) -> Adapters:
    lora = read_lora(write_turbo(folder, config), names.wanted(config).shapes, config.num_attention_heads, "fl2va")
    return Adapters([(lora, 1.0)])


class _Int8Blocks(SeededTensors):
    """The blocks' matrices come as int8 ConvRot, as from the compact DiT's file."""

    def read(self, name: str) -> Weight:  # type: ignore[override]
        weight = super().read(name)
        if not (name.startswith(names.block_prefix(0)) and weight.ndim == 2) or "adaln" in name:
            return weight
        scale = weight.abs().amax(1, keepdim=True).float() / 127
        values = weight.div_(scale).round_().clamp_(-127, 127).to(torch.int8)
        return Packed(Encoding("scaled", "I8", tuple(weight.shape), _ROTATION), {"values": values, "scale": scale})


class _ShallowDecoder(ModelConfigs):
    def __init__(self, whole: ModelConfigs, layers: int) -> None:
        super().__init__(whole.name, whole.folder)
        self._whole, self._layers = whole, layers

    def part(self, part: Part) -> dict[str, Any]:
        return self._whole.part(part) | ({"decoder_num_layers": self._layers} if part == "vae" else {})
