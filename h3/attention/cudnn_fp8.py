"""Dense attention in FP8 through NVIDIA's cuDNN front end, an optional extra."""

import math
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from h3.attention.base import AttentionTarget, Dense
from h3.errors import InputError

_FP8 = torch.float8_e4m3fn
_WEIGHT_SCALE = 256.0  # softmax's weights are at most 1, and are multiplied by this to use FP8's range


def cudnn_fp8(target: AttentionTarget) -> Dense:
    target.require("cudnn-fp8", capability=(9, 0), head_dims=(64, 128))
    if target.capability[0] not in (9, 10):
        raise InputError("The cudnn-fp8 attention back end runs on Hopper and data-centre Blackwell cards only.")
    try:
        return Dense("cudnn-fp8", _Graphs(import_module("cudnn")))
    except ImportError:
        raise InputError("The cudnn-fp8 attention back end needs: pip install nvidia-cudnn-frontend") from None


class _Graphs:
    """Attends through one cuDNN graph for each shape and stream."""

    def __init__(self, cudnn: ModuleType) -> None:
        self._cudnn = cudnn
        self._built: dict[tuple[torch.Size, int], tuple[Any, Any, list[Any]]] = {}

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        from h3.kernels.attention.quantise import measure_channels, rescale

        key = (q.shape, torch.cuda.current_stream(q.device).cuda_stream)
        if key not in self._built:
            self._built[key] = self._build(*key)
        graph, handle, slots = self._built[key]

        # cuDNN takes one scale for all heads. Measuring it would make a head's result depend on the other heads in the
        # call, so it is 1. Q and K are RMS-normalised and fit FP8 as they are; V is scaled for each channel here, and
        # scaled back afterwards.
        k_mean, v_mean, v_scale = measure_channels(k, v).unbind(1)
        ones = torch.ones_like(k_mean)
        operands = [
            rescale(q, ones, torch.zeros_like(ones), _FP8),
            rescale(k, ones, -k_mean, _FP8),
            rescale(v, 1 / v_scale, -v_mean / v_scale, _FP8),
        ]
        scales = [ones.new_full((1, 1, 1, 1), x) for x in (1, 1, 1, 1 / _WEIGHT_SCALE, _WEIGHT_SCALE, 1)]
        out, peaks = torch.empty_like(operands[0]), [torch.zeros_like(scales[0]) for _ in range(2)]
        workspace = q.new_empty(max(1, graph.get_workspace_size()), dtype=torch.uint8)
        buffers = [x[None].transpose(1, 2) for x in (*operands, out)] + scales + peaks
        graph.execute(dict(zip(slots, buffers, strict=True)), workspace, handle=handle)
        return rescale(out, v_scale, v_mean, q.dtype)

    def _build(self, shape: torch.Size, stream: int) -> tuple[Any, Any, list[Any]]:
        """The graph, its handle, and its tensors: Q, K, V, the output, six scales and two peaks that we do not use."""
        cudnn, (rows, heads, dim) = self._cudnn, shape
        fp8, fp32 = cudnn.data_type.FP8_E4M3, cudnn.data_type.FLOAT
        handle = cudnn.create_handle()
        cudnn.set_stream(handle, stream)
        graph = cudnn.pygraph(io_data_type=fp8, intermediate_data_type=fp32, compute_data_type=fp32, handle=handle)
        sizes, strides, single = [1, heads, rows, dim], [rows * heads * dim, dim, heads * dim, 1], [1, 1, 1, 1]
        operands = [graph.tensor(sizes, strides, fp8) for _ in range(3)]
        scales = [graph.tensor(single, single, fp32) for _ in range(6)]
        out, _, *peaks = graph.sdpa_fp8(*operands, *scales, generate_stats=False, attn_scale=1 / math.sqrt(dim))
        out.set_output(True).set_dim(sizes).set_stride(strides).set_data_type(fp8)
        for peak in peaks:
            peak.set_output(True).set_dim(single).set_stride(single).set_data_type(fp32)
        graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        return graph, handle, [*operands, out, *scales, *peaks]
