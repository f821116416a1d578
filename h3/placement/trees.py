"""The tensors inside nested dataclasses, tuples and dicts, and their places in one flat buffer."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from torch import Tensor

Tree = TypeVar("Tree")

_ALIGNMENT = 512  # as the allocator's own, since libraries choose their kernels by it


def map_tensors(tree: Tree, change: Callable[[Tensor], Tensor]) -> Tree:
    def walk(node: Any) -> Any:
        if isinstance(node, Tensor):
            return change(node)
        if isinstance(node, dict):
            return {key: walk(value) for key, value in node.items()}
        if isinstance(node, tuple):
            return getattr(node, "_make", tuple)(map(walk, node))
        if is_dataclass(node) and not isinstance(node, type):
            return replace(node, **{field.name: walk(getattr(node, field.name)) for field in fields(node)})
        return node

    return walk(tree)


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
