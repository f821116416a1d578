"""Choose the attention for a job."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec

import torch

from h3.attention import library, own
from h3.attention.base import Attention, AttentionTarget, Dense
from h3.attention.cudnn_fp8 import cudnn_fp8
from h3.attention.sage import sage
from h3.attention.sparse import Sparse
from h3.config.attention_settings import AttentionSettings
from h3.core.layout import Layout
from h3.errors import InputError

log = logging.getLogger(__name__)

_OWN = {"hopper": own.hopper_kernels, "triton": own.triton_kernels}
# Major compute capabilities on which cuDNN in bf16 is preferred to our Triton kernel in 8 bits.
_DATA_CENTRE = (10, 11)
_LIBRARIES = {
    "flash": library.flash,
    "cudnn": library.cudnn,
    "cudnn-fp8": cudnn_fp8,
    "sage": sage,
    "sdpa": library.sdpa,
}


def check_attention(settings: AttentionSettings, *, head_dim: int, dtype: torch.dtype, device: torch.device) -> None:
    """Raise InputError if these settings cannot run here. Called before any weights load."""
    choose_dense(settings, AttentionTarget.of(head_dim, dtype, device))


def plan_attention(
    settings: AttentionSettings,
    layout: Layout,
    *,
    steps: int,
    head_dim: int,
    dtype: torch.dtype,
    device: torch.device,
    layers: int = 50,  # of the DiT; the released one has 50
) -> Attention:
    """Choose the back end for one job, and plan its sparsity. Call the result with Q, K and V in each layer."""
    target = AttentionTarget.of(head_dim, dtype, device)
    dense, sparse, kernels = choose_dense(settings, target), settings.sparse, _kernels(settings, target)
    attention: Attention
    if sparse is None:
        attention = dense
    elif layout.rows < sparse.min_rows:
        attention = replace(dense, name=f"{dense.name} (dense: {layout.rows} rows are fewer than {sparse.min_rows})")
    elif not sparse.sparse_steps(steps):
        attention = replace(dense, name=f"{dense.name} (dense: every step is warm-up)")
    elif not sparse.sparse_layers(layers):
        attention = replace(dense, name=f"{dense.name} (dense: no layer is left to be sparse)")
    elif kernels is None:
        attention = replace(dense, name=f"{dense.name} (dense: no sparse kernel runs here)")
    else:
        attention = Sparse.plan(sparse, layout, steps, dense, kernels, device, layers=layers)
    log.info("Attention: %s", attention.name)
    for warning in shortfalls(settings, target):
        log.warning(warning)
    return attention


def choose_dense(settings: AttentionSettings, target: AttentionTarget) -> Dense:
    if settings.backend in _LIBRARIES:
        return _LIBRARIES[settings.backend](target)
    kernels = _kernels(settings, target)
    if kernels and (settings.backend in _OWN or kernels.family == "hopper"):
        return kernels.dense()
    choices: list[Callable[[AttentionTarget], Dense]] = []
    if settings.bits == 8:
        choices.append(cudnn_fp8)
        if kernels and (kernels.family == "torch" or target.capability[0] not in _DATA_CENTRE):
            choices.append(lambda target: kernels.dense())
    choices += [library.cudnn, library.flash] if target.capability >= (9, 0) else [library.flash, library.cudnn]
    choices.append(lambda target: own.triton_kernels(target, 16).dense())
    for choice in choices:
        with suppress(InputError):
            return choice(target)
    return library.sdpa(target)


def shortfalls(settings: AttentionSettings, target: AttentionTarget) -> list[str]:
    """Why attention on this card will be far slower than its settings suggest, with the remedies."""
    if target.on_cpu:
        return []
    found, kernels, dense = [], _kernels(settings, target), choose_dense(settings, target)
    in_16_bits = settings.bits == 8 and settings.backend == "auto" and dense.name != "cudnn-fp8"
    wanted = " and ".join(["8-bit"] * in_16_bits + ["sparse"] * bool(settings.sparse))
    if wanted and kernels is None:
        remedy = "an NVIDIA GPU from Ampere (RTX 30) on"
        if target.capability >= (8, 0) and find_spec("triton") is None:
            remedy = "Triton: pip install triton, or on Windows triton-windows"
        found.append(f"Running without {wanted} attention, which is slower. Its kernels need {remedy}.")
    elif wanted and kernels and kernels.family == "torch":
        found.append(
            f"Running {wanted} attention as float32 reference code, which is far slower than dense attention. Its "
            "kernels need bfloat16 and a head size of 32, 64 or 128."
        )
    if dense.name == "sdpa" and not target.fused:
        found.append("torch has no fused attention for this card, so memory grows with the square of the clip's size.")
    return found


def _kernels(settings: AttentionSettings, target: AttentionTarget) -> own.Kernels | None:
    """Our kernels for these settings. A library named as the back end does dense calls only; sparse ones use these.

    None if the model suits the fast kernels and the card cannot run them. Dense attention then beats plain torch.
    """
    kernels = _OWN.get(settings.backend, own.best_kernels)(target, settings.bits)
    suits = target.dtype == torch.bfloat16 and target.head_dim in own.HEAD_DIMS
    return None if kernels.family == "torch" and suits and not target.on_cpu else kernels
