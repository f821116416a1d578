"""The smallest Triton kernel. Launching it shows whether Triton can compile on this machine."""

import torch
import triton
import triton.language as tl


@triton.jit
def _store_one(out: tl.tensor) -> None:
    tl.store(out, 1)


def launch_probe(device: torch.device) -> None:
    with torch.cuda.device(device):
        _store_one[(1,)](torch.empty(1, dtype=torch.int32, device=device))
