"""The Triton kernels, under the same names as their torch versions in `plain`, where each is described."""

from h3.kernels.msa.cache_attention import dense_attention, sparse_attention
from h3.kernels.msa.experts import add_experts, route, swiglu
from h3.kernels.msa.row_ops import norm, store
from h3.kernels.msa.selection import choose_blocks

__all__ = ["add_experts", "choose_blocks", "dense_attention", "norm", "route", "sparse_attention", "store", "swiglu"]
