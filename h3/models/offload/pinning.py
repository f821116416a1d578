"""Page-locked (pinned) host memory of exactly the size asked for.

torch's own pinned allocator rounds up to a power of two, which wastes a quarter of a bf16 block, and never gives memory
back.
"""

import mmap
import weakref

import numpy as np
import torch
from torch import Tensor

from h3.errors import InputError
from h3.models.offload.trees import Tree, copy_into, flat_bytes


def pinned(tree: Tree) -> Tree:
    """A copy in one buffer, which is freed with the last of its tensors."""
    return copy_into(tree, _buffer(flat_bytes(tree)), Tensor.copy_)


def _buffer(nbytes: int) -> Tensor:
    nbytes += -nbytes % mmap.PAGESIZE
    owner = np.empty(nbytes + mmap.PAGESIZE, np.uint8)
    buffer = torch.from_numpy(owner[-owner.ctypes.data % mmap.PAGESIZE :][:nbytes])  # whole pages, shared with nothing
    if torch.cuda.is_initialized():
        runtime = torch.cuda.cudart()
        buffer.zero_()  # touch the pages on all cores first; registering them would do it on one
        if int(runtime.cudaHostRegister(buffer.data_ptr(), nbytes, 0)):
            raise InputError("The system will not pin more host memory. Give a lower --max-host-memory.")
        # numpy clears an array's weak references before it frees the memory.
        weakref.finalize(owner, runtime.cudaHostUnregister, buffer.data_ptr()).atexit = False
    return buffer
