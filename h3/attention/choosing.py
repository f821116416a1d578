"""Choose the attention for a job."""

import logging
from contextlib import suppress
from dataclasses import replace

import torch

from h3.attention import library, own
from h3.attention.base import Attention, AttentionTarget, Dense
from h3.attention.cudnn_fp8 import cudnn_fp8
from h3.attention.sparse import Sparse
from h3.config.attention_settings import AttentionSettings
from h3.core.layout import Layout
from h3.errors import InputError

log = logging.getLogger(__name__)

_OWN = {"hopper": own.hopper_kernels, "triton": own.triton_kernels}
# Major compute capabilities on which cuDNN in bf16 is preferred to our Triton kernel in 8 bits. It is the faster of the
# two on an H200.
_DATA_CENTRE = (9, 10, 11)
_LIBRARIES = {"flash": library.flash, "cudnn": library.cudnn, "cudnn-fp8": cudnn_fp8, "sdpa": library.sdpa}


def check_attention(settings: AttentionSettings, *, head_dim: int, dtype: torch.dtype, device: torch.device) -> None:
    """Raise InputError if these settings cannot run here. Called before any weights load."""
    choose_dense(settings, AttentionTarget.of(head_dim, dtype, device))


def plan_attention(
    settings: AttentionSettings, layout: Layout, *, steps: int, head_dim: int, dtype: torch.dtype, device: torch.device
) -> Attention:
    """Choose the back end for one job, and plan its sparsity. Call the result with Q, K and V in each layer."""
    target = AttentionTarget.of(head_dim, dtype, device)
    dense, sparse = choose_dense(settings, target), settings.sparse
    attention: Attention
    if sparse is None:
        attention = dense
    elif layout.rows < sparse.min_rows:
        attention = replace(dense, name=f"{dense.name} (dense: {layout.rows} rows are fewer than {sparse.min_rows})")
    elif sparse.dense_steps(steps) >= steps:
        attention = replace(dense, name=f"{dense.name} (dense: every step is warm-up)")
    else:
        attention = Sparse.plan(sparse, layout, steps, dense, _kernels(settings, target), device)
    log.info("Attention: %s", attention.name)
    return attention


def choose_dense(settings: AttentionSettings, target: AttentionTarget) -> Dense:
    if settings.backend in _LIBRARIES:
        return _LIBRARIES[settings.backend](target)
    kernels = _kernels(settings, target)
    if settings.backend in _OWN or kernels.family == "hopper":
        return kernels.dense()
    if kernels.bits == 8:
        with suppress(InputError):
            return cudnn_fp8(target)
        if target.capability[0] not in _DATA_CENTRE:
            return kernels.dense()
    with suppress(InputError):
        return library.cudnn(target) if target.capability >= (9, 0) else library.flash(target)
    return library.sdpa(target)


def _kernels(settings: AttentionSettings, target: AttentionTarget) -> own.Kernels:
    """Our kernels for these settings. A library named as the back end does dense calls only; sparse ones use these."""
    return _OWN.get(settings.backend, own.best_kernels)(target, settings.bits)
