"""Run the real launchers against cards that are not here, compiling each kernel instead of launching it.

A program, because Triton cannot both interpret and compile in one process. Prints each kernel's shared memory as JSON.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from h3.attention import own
from h3.attention.base import Target
from h3.attention.sparse import sparse_attention
from h3.config.attention import SparseSettings


def compile_for(card):
    shared = {}
    launch = triton.JITFunction.run

    def compile_only(kernel, *arguments, **options):
        compiled = launch(kernel, *arguments, **options | {"warmup": True})
        shared[compiled.name] = max(shared.get(compiled.name, 0), compiled.metadata.shared)

    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: card,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", card, 32),
        )
    )
    triton.JITFunction.run = compile_only
    q, mask = torch.zeros(256, 1, 128, dtype=torch.bfloat16), torch.ones(2, dtype=torch.bool)
    settings = SparseSettings(query_block=128, pooled_correction=True)  # the larger tile, and every kernel
    kernels = own.best_kernels(Target(128, q.dtype, divmod(card, 10)), 8)
    sparse_attention(q, q, q, mask, settings, kernels)
    kernels.attend(q, q, q, bits=16)
    triton.JITFunction.run = launch
    return {"name": kernels.name, "shared": shared}


if __name__ == "__main__":
    print(json.dumps({card: compile_for(int(card)) for card in sys.argv[1:]}))
