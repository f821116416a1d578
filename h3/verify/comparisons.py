"""The checks that run the models, in the order of the report."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from h3.attention import plan_attention
from h3.bench.full_size import our_forward
from h3.bench.gpu_timing import relative_error
from h3.checkpoint.locate import fused_order, label, locate
from h3.checkpoint.model_configs import Part
from h3.checkpoint.naming import TIME_TABLE, is_original
from h3.checkpoint.shards import Shards
from h3.checkpoint.tensors import Tensors
from h3.config.settings import Settings
from h3.errors import InputError
from h3.events import Monitor
from h3.models.dit.load import Loader
from h3.models.dit.model import Dit
from h3.models.offload.split import Split
from h3.parallel.world import World
from h3.stages.allocator import this_machine
from h3.stages.residency import Models
from h3.verify.check_result import CheckResult
from h3.verify.integrity import check_files
from h3.verify.library_models import library_text, library_velocities
from h3.verify.trial_clip import STEP, STEPS, TrialClip
from h3.verify.vae_checks import check_vaes

_CLEARLY_LESS = 0.9  # one order of Q, K and V wins if its error is under this share of the other's
_APPROXIMATIONS: dict[str, dict[str, Any]] = {
    "FP8 linear layers": {"fp8": True},
    "INT8 linear layers": {"linear": "int8"},
    "8-bit attention": {"attention": {"bits": 8}},
    "Sparse attention": {"attention": {"sparse": {"min_rows": 0}}},
}


@torch.no_grad()
def verify_models(models: Models, settings: Settings, dit: Part) -> Iterator[CheckResult]:
    """`models` has the four parts open. Damaged files end the report, as they would only spoil every later line."""
    parts: tuple[Part, ...] = ("text_encoder", dit, "vae", "audio_vae")
    whole = True
    for part in parts:
        yield (outcome := check_files(models, part))
        whole &= bool(outcome.passed)
    if not whole:
        return
    clip = TrialClip.make(models)
    yield _text_encoder(models, clip)
    yield from check_vaes(models, clip)
    models.release()

    exact = Settings(dtype=settings.dtype, attention={"backend": settings.attention.backend})
    ours = _velocities(models, dit, clip, exact)
    yield from _dit(models, dit, clip, ours)
    yield _qkv_order(models, dit, clip, exact, ours[0])
    for name, changes in _APPROXIMATIONS.items():
        try:
            rough = _velocities(models, dit, clip, exact.replace(**changes))
        except InputError as error:
            yield CheckResult(name, None, f"not run. {error}")
            continue
        picture, sound = map(relative_error, rough, ours)
        detail = f"moves one step's picture by {picture:.1e} of its size, and its sound by {sound:.1e}"
        yield CheckResult(name, None if np.isfinite(picture + sound) else False, detail)


def _text_encoder(models: Models, clip: TrialClip) -> CheckResult:
    results = [library_text(models, clip.tokens.ids, dtype) for dtype in _precisions(models)]
    ours, theirs = (relative_error(rows, results[0]) for rows in (clip.work.text.cpu(), results[-1]))
    return CheckResult.of_errors("The text encoder against transformers", ours, theirs)


def _dit(models: Models, part: Part, clip: TrialClip, ours: tuple[Tensor, Tensor]) -> Iterator[CheckResult]:
    results = [library_velocities(models, part, clip.work, STEP, dtype) for dtype in _precisions(models)]
    for stream, name in enumerate(("picture", "sound")):
        errors = (relative_error(result[stream], results[0][stream]) for result in (ours, results[-1]))
        yield CheckResult.of_errors(f"The {label(part)}'s {name} against diffusers", *errors)


def _qkv_order(models: Models, part: Part, clip: TrialClip, settings: Settings, ours: Tensor) -> CheckResult:
    """diffusers would take the order that it is told, too. But only the right one takes the noise off a clip well."""
    check, source = "The order of Q, K and V", locate(models.configs, part)
    error = relative_error(ours, clip.velocity)
    if not is_original(source.entries()):
        return CheckResult(check, None, f"they are stored apart. The error in denoising a clip is {error:.3f}")
    fused, wanted = fused_order(models.configs, part, source), models.wanted(part)
    swapped = replace(fused, order="stacked" if fused.order == "interleaved" else "interleaved")
    tensors = Shards(source.paths(wanted), wanted, swapped)
    other = relative_error(_velocities(models, part, clip, settings, tensors)[0], clip.velocity)
    detail = f"the error in denoising a clip is {error:.3f} as {fused.order}, and {other:.3f} as {swapped.order}"
    if other < _CLEARLY_LESS * error:
        return CheckResult(check, False, f"{detail}. Give --qkv-order {swapped.order}")
    decided = error < _CLEARLY_LESS * other
    return CheckResult(check, decided or None, detail if decided else f"{detail}, which is too close to tell")


def _velocities(
    models: Models, part: Part, clip: TrialClip, settings: Settings, tensors: Tensors | None = None
) -> tuple[Tensor, Tensor]:
    """One forward of our DiT, with every block streamed from its file."""
    config, device, dtype = models.configs.dit(part), models.device, models.dtype
    linear = models.linear_timer.choose(config, settings, this_machine(device, World()))
    key_blocks = -(-clip.work.layout.rows // 64)
    if (sparse := settings.attention.sparse) and sparse.budget(key_blocks) == key_blocks:
        raise InputError("This model's clips are too small for it to drop anything.")
    attention = plan_attention(
        settings.attention,
        clip.work.layout,
        steps=STEPS,
        head_dim=config.attention_head_dim,
        dtype=dtype,
        device=device,
    )
    pruned = TIME_TABLE in models.wanted(part).shapes
    loader = Loader(tensors or models.tensors[part], device, dtype, models.kernels, pruned=pruned)
    dit = Dit(config, loader, Monitor(), linear=linear, split=Split(resident=0))
    return our_forward(dit, clip.work, settings, attention)(STEP)


def _precisions(models: Models) -> list[torch.dtype]:
    """float32, and then ours if that is another."""
    return list(dict.fromkeys((torch.float32, models.dtype)))
