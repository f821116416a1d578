"""A world of several processes. Decisions and errors go over gloo, and tensors over NCCL where there are GPUs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from h3.errors import H3Error, one_line
from h3.parallel.world import World

T = TypeVar("T")


class RankError(RuntimeError):
    """A rank failed in a way that the others cannot recover from. Not an H3Error: leave `join` and start anew."""


def describe(error: BaseException) -> str:
    return one_line(error) if isinstance(error, H3Error | RankError) else f"{type(error).__name__}: {one_line(error)}"


@dataclass(frozen=True)
class _Failure:
    """An exception in a form that is sure to survive pickling."""

    kind: type[Exception]
    message: str
    attributes: dict[str, Any]

    @classmethod
    def of(cls, error: Exception, rank: int) -> Self:
        if isinstance(error, H3Error):
            return cls(type(error), str(error), vars(error))
        return cls(RankError, f"Rank {rank} raised {describe(error)}", {})

    def exception(self) -> Exception:
        error = self.kind.__new__(self.kind, self.message)
        vars(error).update(self.attributes)
        return error


class Ranks(World):
    device: torch.device

    def __init__(self, store: dist.Store, control: Any, data: Any, device: torch.device) -> None:
        """`control` and `data` are process groups over the same consecutive ranks."""
        self.rank, self.size, self.device = dist.get_rank(control), dist.get_world_size(control), device
        self.replica, self.replicas = dist.get_rank() // self.size, dist.get_world_size() // self.size
        self.store, self._control, self._data = store, control, data
        self._settled = False  # the ranks know of this job's failure, or can no longer be told

    @contextmanager
    def job(self) -> Iterator[None]:
        self._settled = False
        try:
            yield
        except Exception as error:
            if not self._settled:
                self._meet(error)
            raise
        self.agree()

    def agree(self) -> None:
        self._meet(None)

    def share(self, value: T | None, source: int = 0) -> T:
        box: list[Any] = [value]
        with self.lockstep():
            dist.broadcast_object_list(box, group=self._control, group_src=source)
        return box[0]

    @contextmanager
    def lockstep(self) -> Iterator[None]:
        self.agree()
        with self._fatal():
            yield

    def all_to_all(self, received: Tensor, sent: Tensor, receive_counts: list[int], send_counts: list[int]) -> None:
        dist.all_to_all_single(received, sent, receive_counts, send_counts, group=self._data)

    def gather(self, rows: Tensor, counts: list[int]) -> Tensor:
        # gloo gathers only equal shapes.
        padded = rows.new_empty(max(counts), *rows.shape[1:])
        padded[: len(rows)] = rows
        parts = list(rows.new_empty(self.size, *padded.shape))
        dist.all_gather(parts, padded, group=self._data)
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

    def wait_for_replicas(self) -> None:
        dist.barrier()

    def _meet(self, error: Exception | None) -> None:
        """Raise the gravest failure among the ranks, unless it is this rank's own `error`."""
        own = None if error is None else _Failure.of(error, dist.get_rank())
        failures: list[Any] = [None] * self.size
        with self._fatal():
            dist.all_reduce(failed := torch.tensor([int(own is not None)]), group=self._control)
            if not failed:
                return
            dist.all_gather_object(failures, own, group=self._control)
        self._settled = True
        gravest = max(filter(None, failures), key=lambda failure: failure.kind is RankError)
        if gravest != own:
            raise gravest.exception()

    @contextmanager
    def _fatal(self) -> Iterator[None]:
        """An H3Error tells callers that the ranks are still in step, so none may escape from between collectives."""
        try:
            yield
        except Exception as error:
            if self.size == 1:
                raise
            self._settled = True
            raise RankError(f"Rank {dist.get_rank()} raised {describe(error)}") from error
