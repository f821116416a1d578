"""The tensors inside nested dataclasses, tuples and dicts, and their places in one flat buffer."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from torch import Tensor

Tree = TypeVar("Tree")

_ALIGNMENT = 512  # bytes, as in torch's CUDA allocator: libraries choose their kernels by a tensor's alignment


def map_tensors(tree: Any, change: Callable[[Tensor], Tensor]) -> Any:
    # This recurses through its module-level name. A nested function that called itself would be a reference cycle, and
    # keep the buffer that `change` refers to alive until the next garbage collection.
    if isinstance(tree, Tensor):
        return change(tree)
    if isinstance(tree, dict):
        return {key: map_tensors(value, change) for key, value in tree.items()}
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)(map_tensors(item, change) for item in tree)
    if is_dataclass(tree) and not isinstance(tree, type):
        return replace(tree, **{field.name: map_tensors(getattr(tree, field.name), change) for field in fields(tree)})
    return tree


def flat_bytes(tree: object) -> int:
    sizes: list[int] = []

    def measure(tensor: Tensor) -> Tensor:
        sizes.append(_padded(tensor))
        return tensor

    map_tensors(tree, measure)
    return sum(sizes)


def copy_into(tree: Tree, buffer: Tensor, copy: Callable[[Tensor, Tensor], object]) -> Tree:
    """`tree` with its tensors in the uint8 `buffer`. `copy(target, source)` is given flat bytes."""
    start = 0

    def place(tensor: Tensor) -> Tensor:
        nonlocal start
        target, start = buffer[start : start + tensor.nbytes], start + _padded(tensor)
        copy(target, tensor.reshape(-1).view(buffer.dtype))
        return target.view(tensor.dtype).view(tensor.shape)

    return map_tensors(tree, place)


def _padded(tensor: Tensor) -> int:
    return tensor.nbytes + -tensor.nbytes % _ALIGNMENT
