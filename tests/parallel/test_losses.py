"""A rank that raises, dies or freezes ends the run with its cause."""

import os
import signal
import threading
from unittest.mock import patch

import pytest
import torch.distributed as dist

import h3
from h3.parallel import joining
from h3.parallel.ranks import Ranks
from h3.parallel.ulysses import Exchange
from tests.parallel.ranks import joined, processes

REQUEST = h3.Request(prompt="A fox", seconds=0.9, steps=2, width=64, height=32)


def raise_in_a_forward(world, error):
    with patch.object(Exchange, "__call__", side_effect=error) if world.rank == 1 else patch.dict({}):
        try:
            h3.Pipeline.from_pretrained("demo", world=world).generate(REQUEST)
        except h3.H3Error:
            return "taken for an error that the ranks can recover from"


@pytest.mark.parametrize("error", [ZeroDivisionError("boom"), h3.InputError("boom")])
def test_an_error_between_collectives_ends_every_rank(error):
    for rank in processes(2, joined, {"device": "cpu"}, raise_in_a_forward, error):
        assert rank.status == 1 and f"Rank 1 raised {type(error).__name__}: boom" in rank.stderr


def signal_rank_1(world, number):
    """The others wait as they would in NCCL, where a lost peer raises nothing."""
    world.everyone.agree()
    if world.everyone.rank == 1:
        while not world.store.add("beat/1", 0):
            pass
        os.kill(os.getpid(), number)
    threading.Event().wait()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_silent_rank_ends_every_replica(number):
    options = {"device": "cpu", "ulysses": 1, "silence": 3}
    first, _, third = processes(3, joined, options, signal_rank_1, number, awaited=[0, 2])
    for rank in (first, third):
        assert rank.status == 1 and "Rank 1 has been silent for 3 s" in rank.stderr


def join_over_a_broken_link(hangs):
    effect = (lambda *_: threading.Event().wait()) if hangs else dist.DistBackendError("unhandled system error")
    with patch.object(Ranks, "all_to_all", side_effect=effect), patch.object(joining, "CONNECTING", 1 if hangs else 60):
        joined({"device": "cpu"}, lambda world: None)


@pytest.mark.parametrize(("hangs", "cause"), [(True, "within 1 s"), (False, "unhandled system error")])
def test_a_broken_link_ends_the_ranks_as_they_join_and_says_what_to_try(hangs, cause):
    for rank in processes(2, join_over_a_broken_link, hangs):
        assert rank.status == 1
        assert all(words in rank.stderr for words in (cause, "NCCL_P2P_DISABLE", "GLOO_SOCKET_IFNAME"))
