"""Real processes with torchrun's environment, forked from one that has done the slow imports."""

import gc
import multiprocessing
import os
import pickle
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist

from h3.parallel import join

DEADLINE = 240  # seconds; only a hang takes this long
# A rank imports its test's module, and many of those write checkpoints with diffusers and transformers.
SLOW_IMPORTS = [
    "h3.pipeline",
    "h3.cli",
    "pytest",
    "diffusers.models.autoencoders.autoencoder_kl_minimax_h3",
    "diffusers.models.transformers.transformer_minimax_h3",
    "transformers.models.qwen3_vl.modeling_qwen3_vl",
]


@dataclass
class Ended:
    status: int
    stdout: str
    stderr: str
    result: object


def forking():
    context = multiprocessing.get_context("forkserver")
    # Importing diffusers asks for CUDA, and a process that has done that cannot hand a GPU on to its forks.
    context.set_forkserver_preload(["torch"] if torch.cuda.device_count() else SLOW_IMPORTS)
    return context


def processes(size, main, *args, awaited=None):
    """How `main(*args)` ended on each rank. Ranks outside `awaited` are killed once the others have ended."""
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    with tempfile.TemporaryDirectory() as name:
        folders = [Path(name, str(rank)) for rank in range(size)]
        started = [
            forking().Process(target=_rank, args=(rank, size, store.port, folder, main, args))
            for rank, folder in enumerate(folders)
        ]
        deadline = time.monotonic() + DEADLINE
        try:
            for process in started:
                process.start()
            for rank in awaited or range(size):
                started[rank].join(max(0, deadline - time.monotonic()))
                assert started[rank].exitcode is not None, f"Rank {rank} hangs:\n{(folders[rank] / '2').read_text()}"
        finally:
            for process in filter(multiprocessing.Process.is_alive, started):
                process.kill()
                process.join()
        return [
            Ended(
                process.exitcode, *((folder / n).read_text() for n in "12"), pickle.loads((folder / "r").read_bytes())
            )
            for process, folder in zip(started, folders, strict=True)
        ]


def on_ranks(size, work, *args, ulysses=None, device="cpu"):
    """Each rank's `work(world, *args)`, which must succeed."""
    ended = processes(size, joined, {"ulysses": ulysses, "device": device}, work, *args)
    assert [rank.status for rank in ended] == [0] * size, "\n".join(rank.stderr[-3000:] for rank in ended)
    return [rank.result for rank in ended]


def joined(options, work, *args):
    with join(**options) as world:
        return work(world, *args)


def _rank(rank, size, port, folder, main, args):
    gc.freeze()  # a collection would copy every inherited page
    folder.mkdir()
    (folder / "r").write_bytes(pickle.dumps(None))
    for descriptor in (1, 2):
        os.dup2(os.open(folder / str(descriptor), os.O_WRONLY | os.O_CREAT), descriptor)
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size, "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in place.items()})
    os.environ.update(MASTER_ADDR="127.0.0.1", TORCHELASTIC_USE_AGENT_STORE="True")
    torch.set_num_threads(1)
    (folder / "r").write_bytes(pickle.dumps(main(*args)))
