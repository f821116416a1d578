"""Commands that start their own ranks."""

import os
import signal
import threading
from unittest.mock import patch

import pytest

import h3
from h3.cli import main
from h3.media import read_clip
from h3.parallel import join
from h3.parallel.launch import launch
from tests.parallel.ranks import forking, processes
from tests.parallel.test_losses import signal_rank_1


def launched(work, gpus):
    del os.environ["RANK"]
    with patch("multiprocessing.get_context", return_value=forking().get_context("fork")):  # spares the imports
        try:
            return launch(work, gpus=gpus, device="cpu")
        except h3.H3Error as error:
            return str(error)


def killed(world):
    signal_rank_1(world, signal.SIGKILL)


def refused(world):
    if world.rank == 2:
        raise h3.InputError("No.")
    world.agree()


def test_the_launcher_names_the_signal_that_killed_a_rank():
    (first,) = processes(1, launched, killed, 3)
    assert first.status == 1 and "Rank 1 was killed by SIGKILL" in first.stderr


def test_the_launcher_reports_bad_input_once():
    (first,) = processes(1, launched, refused, 3)
    assert first.result == "No." and "stops" not in first.stderr and "Traceback" not in first.stderr


def test_a_degree_that_does_not_divide_the_ranks_is_refused():
    with pytest.raises(h3.InputError, match="must divide the number of ranks, 1, and 2"), join(2):
        pass
    with pytest.raises(h3.InputError, match="must divide the number of ranks, 4, and 3"):
        launch(refused, gpus=4, ulysses=3, device="cpu")


def test_more_ranks_than_gpus_are_refused_before_any_starts():
    with pytest.raises(h3.InputError, match="as many GPUs"):
        launch(refused, gpus=64)


def generate_command(output):
    del os.environ["RANK"]
    flags = "--model demo --seconds 0.2 --steps 1 --short-edge 32 --seed 3 --device cpu --gpus 2"
    main(["generate", "A fox", "-o", str(output), *flags.split()])


def test_generate_starts_its_own_ranks(tmp_path):
    (first,) = processes(1, generate_command, tmp_path / "clip.mp4")
    assert first.status == 0 and first.stdout.count("seed 3") == 1 and first.stderr.count("is a draft") == 1
    assert len(read_clip(tmp_path / "clip.mp4")[0]) == 22


def interrupted(world):
    if world.rank == 0:
        raise KeyboardInterrupt
    world.agree()


def threads_left_by_ctrl_c():
    with pytest.raises(KeyboardInterrupt):
        launched(interrupted, 2)
    return [thread.name for thread in threading.enumerate() if thread is not threading.current_thread()]


def test_ctrl_c_leaves_no_thread_that_could_abort_the_exit():
    (first,) = processes(1, threads_left_by_ctrl_c)
    assert first.result == []
