"""A world of several processes. Decisions and errors go over gloo, and tensors over NCCL where there are GPUs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from h3.errors import H3Error, one_line
from h3.parallel.world import World

T = TypeVar("T")

_WARM_UP = 4 << 20  # bytes for each rank: enough for NCCL to spread a transfer over all its channels


class RankError(RuntimeError):
    """A failure has left the ranks at different points, so they cannot run another job.

    That is why it is not an H3Error. Leave the `join` block, and start the processes again.
    """


def describe(error: BaseException, rank: int) -> str:
    if isinstance(error, RankError):
        return str(error)
    return f"Rank {rank} raised {type(error).__name__}" + (f": {one_line(error)}" if str(error) else ".")


class Ranks(World):
    device: torch.device

    def __init__(
        self, store: dist.Store, control: Any, data: Any, device: torch.device, everyone: World | None = None
    ) -> None:
        """`control` carries decisions and `data` tensors. Both are process groups over the same consecutive ranks."""
        self.rank, self.size, self.device = dist.get_rank(control), dist.get_world_size(control), device
        self.replica, self.replicas = dist.get_rank() // self.size, dist.get_world_size() // self.size
        self.store, self._control, self._data, self._everyone = store, control, data, everyone
        self._agreed = False  # True while an error that every rank has been told of is being raised

    @property
    def everyone(self) -> World:
        return self._everyone or self

    @contextmanager
    def job(self) -> Iterator[None]:
        try:
            yield
        except H3Error as error:
            if not self._agreed:
                self._meet(error)
            raise
        else:
            self.agree()
        finally:
            self._agreed = False

    def agree(self) -> None:
        self._meet(None)

    def share(self, value: T | None, source: int = 0) -> T:
        box: list[Any] = [value]
        with self.collectives():
            dist.broadcast_object_list(box, group=self._control, group_src=source)
        return box[0]

    @contextmanager
    def collectives(self) -> Iterator[None]:
        self.agree()
        with self._fatal():
            yield

    def all_to_all(self, received: Tensor, sent: Tensor, receive_counts: list[int], send_counts: list[int]) -> None:
        dist.all_to_all_single(received, sent, receive_counts, send_counts, group=self._data)

    def gather(self, rows: Tensor, counts: list[int]) -> Tensor:
        padded = rows.new_empty(max(counts), *rows.shape[1:])  # gloo gathers only equal shapes
        padded[: len(rows)] = rows
        parts = list(rows.new_empty(self.size, *padded.shape))
        dist.all_gather(parts, padded, group=self._data)
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

    def warm_up(self) -> None:
        """Make each kind of transfer once. NCCL connects, and takes its GPU memory, only when a kind is first used."""
        for size in (256, _WARM_UP):  # it has other ways for small transfers than for large ones
            sent, ones = torch.zeros(self.size, size, dtype=torch.uint8, device=self.device), [1] * self.size
            self.all_to_all(received := torch.empty_like(sent), sent, ones, ones)
            self.gather(received[:1], ones)[-1, -1].item()  # waits for the device

    def _meet(self, error: H3Error | None) -> None:
        """Wait for all ranks, and tell them this rank's `error`, if it has one.

        If any rank has an error, the lowest such rank's is raised here, unless it equals `error`, which the caller is
        raising already.
        """
        # Sent as its type, message and attributes, because an exception with its own arguments does not unpickle.
        own = None if error is None else (type(error), str(error), vars(error))
        failures: list[Any] = [None] * self.size
        with self._fatal():
            dist.all_reduce(failed := torch.tensor([int(own is not None)]), group=self._control)
            if not failed:
                return
            dist.all_gather_object(failures, own, group=self._control)
        self._agreed = True
        kind, message, attributes = first = next(filter(None, failures))
        if first != own:
            theirs = kind.__new__(kind, message)
            vars(theirs).update(attributes)
            raise theirs

    @contextmanager
    def _fatal(self) -> Iterator[None]:
        """Turn any exception into a RankError.

        After an H3Error, callers go on to the next job. That is unsafe if one rank failed among collective calls, in
        which the others are still waiting.
        """
        try:
            yield
        except Exception as error:
            if self.size == 1:
                raise
            raise RankError(describe(error, dist.get_rank())) from error
