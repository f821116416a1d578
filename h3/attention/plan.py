"""Choose the attention for a job."""

import logging
from contextlib import suppress

import torch

from h3.attention import library
from h3.attention.base import Attention, Dense, Target
from h3.config.attention import AttentionSettings
from h3.errors import InputError
from h3.layout import Layout

log = logging.getLogger(__name__)

_BACKENDS = {"flash": library.flash, "cudnn": library.cudnn, "sdpa": library.sdpa}


def check_attention(settings: AttentionSettings, *, head_dim: int, dtype: torch.dtype, device: torch.device) -> None:
    """Raise InputError if these settings cannot run here. Called before any weights load."""
    _dense(settings, Target.of(head_dim, dtype, device))


def plan_attention(
    settings: AttentionSettings, layout: Layout, *, steps: int, head_dim: int, dtype: torch.dtype, device: torch.device
) -> Attention:
    attention = _dense(settings, Target.of(head_dim, dtype, device))
    log.info("Attention: %s", attention.name)
    return attention


def _dense(settings: AttentionSettings, target: Target) -> Dense:
    if settings.backend != "auto":
        return _BACKENDS[settings.backend](target)
    with suppress(InputError):
        return library.cudnn(target)
    return library.sdpa(target)
