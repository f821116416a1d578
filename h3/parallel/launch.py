"""Run a command's work on every rank, whether torchrun started the ranks or this process must."""

import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import TypeVar

import torch
import torch.distributed as dist

from h3.core.rank_processes import RankProcesses
from h3.errors import H3Error, InputError
from h3.parallel.joining import (
    DeviceName,
    RankPlace,
    check_place,
    host_store,
    join,
    reach_store,
    take_place,
    under_torchrun,
)
from h3.parallel.ranks import RankError
from h3.parallel.watchdog import first_cause
from h3.parallel.world import World

T = TypeVar("T")

_EXIT = 10  # seconds for a finished rank to exit by itself


def launch(work: Callable[[World], T], *, gpus: int = 1, ulysses: int | None = None, device: DeviceName = None) -> T:
    """This process's result of `work`, which must pickle. With several `gpus`, this process is rank 0."""
    if under_torchrun() and gpus > 1:
        raise InputError("torchrun has started the ranks already. Leave --gpus out.")
    if gpus == 1:
        return _run(join(ulysses, device=device), work)
    if check_place(RankPlace(0, gpus, 0, gpus), ulysses, device).type == "cpu" and device is None:
        raise InputError(f"--gpus {gpus} needs as many GPUs, and torch sees none. --device cpu runs the ranks there.")

    store, others = host_store(), RankProcesses()
    threads = max(1, torch.get_num_threads() // gpus)
    places = [RankPlace(rank, gpus, rank, gpus) for rank in range(gpus)]
    for place in places[1:]:
        others.start(place.rank, _run_other_rank, work, store.port, place, ulysses, device, threads)
    reporter = threading.Thread(target=_report_deaths, args=(others, store.clone()), daemon=True)
    reporter.start()
    torch.set_num_threads(threads)
    grace = 0
    try:
        result, grace = _run(take_place(store, places[0], ulysses, device), work), _EXIT
        return result
    except RankError as error:
        raise H3Error(first_cause(store, str(error))) from error
    finally:
        others.stop(grace)
        reporter.join(_EXIT)  # a thread that is inside the store when Python exits aborts the process


def _run(joined: AbstractContextManager[World], work: Callable[[World], T]) -> T:
    """Run `work` as one rank. An H3Error on any rank is raised on all, once they have disconnected cleanly."""
    log = logging.getLogger("h3")
    with joined as world:
        if world.rank:
            log.setLevel(logging.ERROR)  # its messages would only repeat rank 0's
        try:
            with world.everyone.job(), world.job():
                return work(world)
        except H3Error as error:
            failure = error
    raise failure


def _run_other_rank(
    work: Callable[[World], object], port: int, place: RankPlace, ulysses: int | None, device: DeviceName, threads: int
) -> None:
    torch.set_num_threads(threads)
    with suppress(H3Error):
        _run(take_place(reach_store(port), place, ulysses, device), work)


def _report_deaths(others: RankProcesses, store: dist.Store) -> None:
    """Post a rank's death in the store at once. The watchdogs would otherwise wait until its heartbeat timed out."""
    for rank, how in others.deaths():
        with suppress(dist.DistError):
            first_cause(store, f"Rank {rank} {how}.")
