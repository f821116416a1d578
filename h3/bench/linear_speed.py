"""8-bit linear layers at Std: one block's products, and whole forwards from an INT8 ConvRot file.

"Portable" is without the CUDA kernels for Hopper, as on any other card.
"""

import tempfile
from pathlib import Path
from typing import Any

import torch

from h3.bench.convrot_file import ConvRotTensors
from h3.bench.full_size import dit_tensors
from h3.bench.gpu_timing import relative_error, reset_peak, seconds
from h3.bench.timed import time_ours
from h3.bench.workloads import Workload, standard_layout
from h3.checkpoint.model_configs import DitConfig
from h3.checkpoint.tensors import Tensors
from h3.config.linear_settings import Arithmetic
from h3.config.presets import load_settings
from h3.kernels.block import BlockKernels, choose_kernels
from h3.kernels.product import choose_product
from h3.models.dit import names
from h3.models.dit.linear import StoredLinear

_STEPS, _STEP = 4, 2  # a sparse one, under `fast`
_BLOCKS = 12  # in a row, for long enough that the card slows as it does in a forward
# For each comparison, the settings that its forwards share, and then their linear layers.
_FORWARDS: dict[str, tuple[dict[str, Any], tuple[Arithmetic, ...]]] = {
    "exact": ({"preset": "exact"}, ("int8",)),
    "exact, portable": ({"preset": "exact", "kernels": "triton", "attention": {"backend": "cudnn"}}, ("int8", "fp8")),
    "fast, portable": ({"preset": "fast", "kernels": "triton", "attention": {"backend": "triton"}}, ("int8",)),
}


def run() -> dict[str, Any]:
    config, device = DitConfig(), torch.device("cuda", torch.cuda.current_device())
    work = Workload.of(standard_layout(), config, device, _STEPS)
    with tempfile.TemporaryDirectory() as folder:
        tensors = ConvRotTensors(config, dit_tensors(config), Path(folder) / "convrot.safetensors")
        return {
            "a block's products, with quantising": products(config, work.layout.rows, device),
            "a forward from a ConvRot file": {name: forwards(config, tensors, work, name) for name in _FORWARDS},
        }


def products(config: DitConfig, rows: int, device: torch.device) -> dict[str, Any]:
    """Each input is quantised in a pass of its own here. In a forward, most are by the kernel that makes them."""
    tensors, prefix = dit_tensors(config), names.block_prefix(0)
    weights = [tuple(tensors.read(f"{prefix}{name}.weight") for name in layer) for layer in names.BLOCK_LAYERS.values()]
    widths = [names.block_shapes(config)[f"{layer[0]}.weight"][1] for layer in names.BLOCK_LAYERS.values()]
    generator = torch.Generator(device).manual_seed(0)
    inputs = [torch.randn(rows, width, generator=generator, device=device, dtype=torch.bfloat16) for width in widths]

    def timed(arithmetic: Arithmetic, kernels: BlockKernels) -> tuple[float, torch.Tensor]:
        product = choose_product(arithmetic, kernels)
        layers = [StoredLinear(weight, torch.bfloat16, product, kernels.quantise).ready() for weight in weights]

        def blocks() -> None:
            for layer, x in [*zip(layers, inputs, strict=True)] * _BLOCKS:
                layer(kernels.quantise(x, layer.takes))

        return seconds(blocks, repeats=1) / _BLOCKS, layers[-1](kernels.quantise(inputs[-1], layers[-1].takes))

    best, portable = choose_kernels("auto", device), choose_kernels("triton", device)
    kinds: list[Arithmetic] = (
        ["int8", "fp8", "fp8-tensor"] if torch.cuda.get_device_capability() >= (8, 9) else ["int8"]
    )
    cases = {f"{kind}, portable": (kind, portable) for kind in kinds}
    cases |= {f"{kind}, Hopper": (kind, best) for kind in kinds[:2] if best.hopper}
    plain, exact = timed("plain", portable)
    figures = {"bfloat16": {"ms": 1e3 * plain}}
    for name, case in cases.items():
        took, result = timed(*case)
        figures[name] = {"ms": 1e3 * took, "speed-up": plain / took, "relative error": relative_error(result, exact)}
    reset_peak()
    return figures


def forwards(config: DitConfig, tensors: Tensors, work: Workload, comparison: str) -> dict[str, Any]:
    """Against `plain` linear layers, which unpack the file's weights and multiply in bfloat16."""
    shared, kinds = _FORWARDS[comparison]
    plain = time_ours(config, tensors, work, load_settings(**shared, linear="plain"), repeats=1, step=_STEP)
    figures: dict[str, Any] = {"attention": plain.figures["attention"], "plain": {"seconds": plain.figures["seconds"]}}
    for kind in kinds if torch.cuda.get_device_capability() >= (8, 9) else kinds[:1]:
        timed = time_ours(config, tensors, work, load_settings(**shared, linear=kind), repeats=1, step=_STEP)
        figures[kind] = {
            "seconds": timed.figures["seconds"],
            "speed-up": plain.figures["seconds"] / timed.figures["seconds"],
            "relative error": relative_error(timed.video, plain.video),
        }
    return figures
