"""Connect this process to the other ranks, and give it its World."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist

from h3.errors import InputError, one_line
from h3.parallel.devices import choose_device
from h3.parallel.ranks import RankError, Ranks, describe
from h3.parallel.watchdog import SILENCE, OnAbort, Watchdog
from h3.parallel.world import World

DeviceName = str | torch.device | None

PATIENCE = timedelta(minutes=10)  # for every rank to turn up, and for a transfer between GPUs
_LOOPBACK = "127.0.0.1"
# The timeout of messages between CPUs. It is long because a rank may wait for a download, or for another replica's
# clips. A rank that has died or hung is found by the watchdog instead.
_WAIT = timedelta(days=30)
CONNECTING = 60.0  # seconds from when every rank has turned up until the first transfers have ended
_ADVICE = (
    "On one host, try NCCL_P2P_DISABLE=1: direct copies between GPUs hang where IOMMU or ACS is on. On several, set "
    "GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to the network interface that joins them."
)


@dataclass(frozen=True)
class RankPlace:
    rank: int
    ranks: int
    local_rank: int  # on this host
    local_ranks: int


def under_torchrun() -> bool:
    return {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()


@contextmanager
def join(ulysses: int | None = None, *, device: DeviceName = None, silence: float = SILENCE) -> Iterator[World]:
    """This process's world: all the ranks that torchrun started, or with `ulysses` a replica of that many.

    Outside torchrun it is a world of one. When any rank leaves the block with an exception, dies, or is silent for
    `silence` seconds, the other processes print the cause and exit with status 1.
    """
    if not under_torchrun():
        with alone(ulysses, device) as world:
            yield world
        return
    store, rank, ranks = next(dist.rendezvous("env://", timeout=PATIENCE))
    place = RankPlace(rank, ranks, int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    attempt = dist.PrefixStore(f"h3/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    with take_place(attempt, place, ulysses, device, silence) as world:
        yield world


@contextmanager
def alone(ulysses: int | None, device: DeviceName) -> Iterator[World]:
    world = World()
    world.device = check_place(RankPlace(0, 1, 0, 1), ulysses, device)
    world.device_named = device is not None
    yield world


def host_store() -> dist.TCPStore:
    """Start the key-value store through which the ranks of one host find each other.

    It is handed a loopback socket, because torch's own would listen on every interface.
    """
    listener = socket.create_server((_LOOPBACK, 0))
    port = listener.getsockname()[1]
    return dist.TCPStore(_LOOPBACK, port, is_master=True, timeout=PATIENCE, master_listen_fd=listener.detach())


def reach_store(port: int) -> dist.TCPStore:
    return dist.TCPStore(_LOOPBACK, port, timeout=PATIENCE)


@contextmanager
def take_place(
    store: dist.Store,
    place: RankPlace,
    ulysses: int | None,
    name: DeviceName,
    silence: float = SILENCE,
    on_abort: OnAbort = None,
) -> Iterator[World]:
    """Connect as the rank `place`, under a watchdog. An exception in the block is reported to the other ranks."""
    # The watchdog gets its own connection to the store: a connection that is waiting for a key blocks other calls.
    watchdog = Watchdog(store.clone(), place.rank, place.ranks, silence, on_abort)
    try:
        device = check_place(place, ulysses, name)
        _set_environment(place, device, shared=_is_one_gpu(name))
        store.set(f"here/{place.rank}", "")
        store.wait([f"here/{rank}" for rank in range(place.ranks)], PATIENCE)
        with watchdog.limit(CONNECTING, f"The ranks could not reach each other within {CONNECTING:g} s. {_ADVICE}"):
            try:
                world = _connect(store, place, ulysses or place.ranks, device)
            except RuntimeError as error:
                raise RankError(f"Rank {place.rank} could not connect: {one_line(error)} {_ADVICE}") from error
        world.on_host, world.device_named = place.local_ranks, name is not None
        yield world
        dist.barrier()
    except BaseException as error:
        watchdog.report(describe(error, place.rank))
        raise
    watchdog.stop()
    dist.barrier()  # the store may be hosted by a rank, which must not exit before every watchdog has stopped
    dist.destroy_process_group()


def check_place(place: RankPlace, ulysses: int | None, name: DeviceName) -> torch.device:
    """The rank's device: a GPU of its own, unless `name` is the CPU or one numbered GPU for all to share."""
    if ulysses is not None and (ulysses < 1 or place.ranks % ulysses):
        raise InputError(f"The Ulysses degree must divide the number of ranks, {place.ranks}, and {ulysses} does not.")
    device = choose_device(name)
    if device.type == "cuda" and place.ranks > 1 and not dist.is_nccl_available():
        raise InputError("Several GPUs need NCCL, which this torch lacks, as on Windows. Use one GPU, or Linux.")
    if device.type == "cpu" or _is_one_gpu(name):
        return device
    if place.local_ranks > (count := torch.cuda.device_count()):
        raise InputError(f"{place.local_ranks} ranks on this host need as many GPUs, and torch sees {count}.")
    return torch.device("cuda", place.local_rank)


def _is_one_gpu(name: DeviceName) -> bool:
    return name is not None and torch.device(name).index is not None


def _set_environment(place: RankPlace, device: torch.device, *, shared: bool) -> None:
    if place.local_ranks == place.ranks and sys.platform == "linux":  # one host needs no port open to the network
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    if device.type == "cuda":
        torch.cuda.set_device(device)
        if shared and place.local_ranks > 1:  # NCCL refuses two ranks on one GPU unless they seem to be on two hosts
            os.environ["NCCL_HOSTID"] = f"h3-rank-{place.rank}"


def _connect(store: dist.Store, place: RankPlace, size: int, device: torch.device) -> Ranks:
    """This rank's world of `size`. It has made its first transfers, so a plan made now sees what memory NCCL leaves."""
    dist.init_process_group("gloo", store=store, rank=place.rank, world_size=place.ranks, timeout=_WAIT)
    data = control = dist.new_subgroups(size, timeout=_WAIT)[0]
    if device.type == "cuda":
        data, _ = dist.new_subgroups(size, timeout=PATIENCE, backend="nccl")
    world = Ranks(store, control, data, device, Ranks(store, dist.group.WORLD, dist.group.WORLD, device))
    if size > 1:
        world.warm_up()
    return world
