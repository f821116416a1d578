"""From torchrun's environment to a World."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from h3.errors import InputError
from h3.parallel.devices import choose_device
from h3.parallel.ranks import RankError, Ranks, describe
from h3.parallel.watchdog import SILENCE, Watchdog
from h3.parallel.world import World

_START = timedelta(minutes=10)  # for every rank to turn up
_TRANSFER = timedelta(minutes=10)
_WAIT = timedelta(days=30)  # for a download, or another replica's clips. The watchdog is what finds a lost rank


@contextmanager
def join(
    ulysses: int | None = None, *, device: str | torch.device | None = None, silence: float = SILENCE
) -> Iterator[World]:
    """This process's world: all the ranks that torchrun started, or with `ulysses` a replica of that many.

    Outside torchrun it is a world of one. When any rank leaves the block with an exception, dies, or is silent for
    `silence` seconds, the other processes print the cause and exit with status 1.
    """
    total = int(os.environ.get("WORLD_SIZE", 1))
    size = total if ulysses is None else ulysses
    if size < 1 or total % size:
        raise InputError(f"The Ulysses degree must divide the number of ranks, {total}, and {size} does not.")
    if "WORLD_SIZE" not in os.environ or "RANK" not in os.environ:
        world = World()
        world.device = choose_device(device)
        yield world
        return

    shared, rank, _ = next(dist.rendezvous("env://", timeout=_START))
    prefix = f"h3/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    store = dist.PrefixStore(prefix, shared)
    # A connection of its own: one that is waiting for a key serves nobody else.
    watchdog = Watchdog(dist.PrefixStore(prefix, shared.clone()), rank, total, silence)
    try:
        chosen = _claim_device(device, rank, total)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=total, timeout=_WAIT)
        yield Ranks(store, *_groups(size, chosen), chosen)
        dist.barrier()
    except BaseException as error:
        watchdog.report(str(error) if isinstance(error, RankError) else f"Rank {rank} raised {describe(error)}")
        raise
    watchdog.stop()
    dist.barrier()  # the store may live in a rank, which must outlast every watchdog
    dist.destroy_process_group()


def _claim_device(name: str | torch.device | None, rank: int, total: int) -> torch.device:
    device = choose_device(name)
    if device.type == "cpu":
        return device
    here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if name is None or torch.device(name).index is None:
        if here > (count := torch.cuda.device_count()):
            raise InputError(f"{here} ranks on this host need {here} GPUs, and torch sees {count}.")
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    elif here > 1:
        # NCCL refuses two ranks on one GPU unless it takes them for different hosts.
        os.environ["NCCL_HOSTID"] = f"h3-rank-{rank}"
        if here == total:
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    torch.cuda.set_device(device)
    return device


def _groups(size: int, device: torch.device) -> tuple[Any, Any]:
    """This replica's groups for decisions and for tensors."""
    control, _ = dist.new_subgroups(size, timeout=_WAIT)
    data, _ = dist.new_subgroups(size, timeout=_TRANSFER, backend="nccl" if device.type == "cuda" else "gloo")
    return control, data
