"""One block's attention at Std on Gaussian inputs: every back end that runs here, dense and sparse, and the router."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from h3.attention import own
from h3.attention.base import AttentionTarget
from h3.attention.choosing import choose_dense
from h3.attention.sparse import route, sparse_attention, video_blocks
from h3.bench.attention_reference import masked_attention
from h3.bench.gpu_timing import relative_error, seconds
from h3.bench.workloads import standard_layout
from h3.config.attention_settings import AttentionSettings, SparseSettings
from h3.core.layout import Layout
from h3.errors import InputError
from h3.kernels.attention.blocks import KEY_BLOCK, Kept

HEADS, DIM = 56, 128
_DENSE = {16: ("cudnn", "flash", "hopper", "triton"), 8: ("cudnn-fp8", "sage", "hopper", "triton")}
_EXTRAS = ({"keep_non_video": True}, {"head_recall": 0.25})
_BURST = 0.25  # seconds of calls back to back: the card slows under load, so single calls would flatter

Operands = tuple[Tensor, Tensor, Tensor]


def run() -> dict[str, Any]:
    layout, generator = standard_layout(), torch.Generator("cuda").manual_seed(0)
    q, k, v = torch.randn(3, layout.rows, HEADS, DIM, generator=generator, device="cuda", dtype=torch.bfloat16)
    target = AttentionTarget.of(DIM, q.dtype, q.device)
    return {"rows": layout.rows, "dense": _dense(target, (q, k, v)), **_sparse(target, layout, (q, k, v))}


def _dense(target: AttentionTarget, operands: Operands) -> dict[str, Any]:
    calls, absent = {}, {}
    for backend, bits in ((backend, bits) for bits, backends in _DENSE.items() for backend in backends):
        try:
            dense = choose_dense(AttentionSettings.model_validate({"backend": backend, "bits": bits}), target)
            calls[dense.name] = partial(dense.attend, *operands)
        except InputError as error:
            absent[f"{backend}, {bits} bits"] = str(error)
    ampere = _without_fp8(target).dense()
    calls[ampere.name] = partial(ampere.attend, *operands)
    times, pairs = _milliseconds(calls, rounds=3), HEADS * len(operands[0]) ** 2
    return absent | {
        name: {"ms": ms, "tflops": _tflops(pairs, ms), "times_cudnn": times["cudnn"] / ms}
        | {"error": _error(calls[name](), operands)}
        for name, ms in times.items()
    }


def _sparse(target: AttentionTarget, layout: Layout, operands: Operands) -> dict[str, Any]:
    """`kernel_ms` and `tflops` count the quantising; `whole_ms` also counts the router."""
    q, k, v = operands
    offset = (q, k + 8 * k[0], v)
    figures: dict[str, Any] = {}
    for size in (64, 128):
        settings, mask = SparseSettings(query_block=size), video_blocks(layout, size).to(q.device)
        choose = partial(route, q, k, mask, settings, own.best_kernels(target, 16))
        kept, group = choose(), figures.setdefault(f"sparse {size}x{KEY_BLOCK}", {})
        pairs = _kept_pairs(kept, layout.rows)
        group |= {"kept": pairs / (HEADS * layout.rows**2)} | _milliseconds({"router_ms": choose})
        families = [own.best_kernels(target, bits) for bits in (16, 8)]
        families += [own.triton_kernels(target, x.bits) for x in families if x.family == "hopper"]
        for kernels in {x.name: x for x in (*families, _without_fp8(target))}.values():
            attend = partial(kernels.attend, kept=kept, bits=kernels.bits)
            whole = partial(sparse_attention, *operands, mask, settings, kernels)
            times = _milliseconds({"kernel_ms": partial(attend, *operands), "whole_ms": whole})
            group[kernels.name] = times | {
                "tflops": _tflops(pairs, times["kernel_ms"]),
                "error": _error(attend(*operands), operands, kept),
                "error_with_offset_in_k": _error(attend(*offset), offset, kept),
            }
    fastest, forced = own.best_kernels(target, 8), (~video_blocks(layout, KEY_BLOCK)).nonzero()[:, 0].to(q.device)
    calls = {
        name: partial(
            sparse_attention, *operands, mask, settings.replace(**extra), fastest,
            forced if name == "keep_non_video" else None,
        )
        for extra in _EXTRAS for name in extra
    }  # fmt: skip
    return figures | {f"whole_ms of {fastest.name} at {size}x{KEY_BLOCK} with": _milliseconds(calls)}


def _without_fp8(target: AttentionTarget) -> own.Kernels:
    """The 8-bit kernels of Ampere, on this card."""
    return own.triton_kernels(replace(target, capability=(8, 0)), 8)


def _milliseconds(calls: Mapping[str, Callable[[], object]], rounds: int = 1) -> dict[str, float]:
    """The median over rounds in which the calls take turns, so that all meet the same temperature."""
    counts = {name: 1 + int(_BURST / seconds(call, repeats=1)) for name, call in calls.items()}

    def burst(name: str) -> None:
        for _ in range(counts[name]):
            calls[name]()

    times = [{name: seconds(partial(burst, name), repeats=1, warmups=0) for name in calls} for _ in range(rounds)]
    return {name: 1e3 * statistics.median(turn[name] for turn in times) / counts[name] for name in calls}


def _tflops(pairs: int, milliseconds: float) -> float:
    return 4 * DIM * pairs / milliseconds / 1e9


def _kept_pairs(kept: Kept, rows: int) -> int:
    """Pairs of a real query row and a real key row, over all heads."""
    queries, keys = (torch.arange(rows).div(x, rounding_mode="floor").bincount() for x in (kept.query_block, KEY_BLOCK))
    return int((kept.mask.sum(0).cpu() * queries[:, None] * keys).sum())


def _error(out: Tensor, operands: Operands, kept: Kept | None = None) -> float:
    """Against fp32, on every head of some 400 rows spread from the first to the last."""
    rows = torch.linspace(0, len(out) - 1, 400, device=out.device).long()
    return relative_error(out[rows], masked_attention(*operands, kept, rows))
