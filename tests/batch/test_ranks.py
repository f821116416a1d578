"""Batches on several ranks."""

import errno
import os
import signal
import socket
import time
from pathlib import Path
from unittest.mock import patch

import pytest
from torch.distributed import run as torchrun

import h3
from h3.batch.runner import Batch, Outcome
from h3.media import Mp4Writer, read_clip
from tests.batch.folders import SMALL, hashes, inputs_of, manifest, stand_in, write, write_story
from tests.parallel.ranks import joined, on_ranks, processes

SCRIPT = Path(__file__).parents[2] / "scripts/batch.py"


def run(world, folder):
    return Batch(folder / "jobs.jsonl", folder / "out").run(h3.Pipeline.from_pretrained("demo", world=world))


def with_a_stuck_replica(world, folder):
    """Replica 0 cannot finish a clip until all the other jobs are done."""
    generate = h3.Pipeline.generate

    def held_up(*args, **options):
        while world.replica == 0 and sum(entry["state"] == "done" for entry in manifest(folder).values()) < 3:
            time.sleep(0.05)
        return generate(*args, **options)

    with stand_in(), patch.object(h3.Pipeline, "generate", held_up):
        return run(world, folder)


def test_a_free_replica_takes_the_next_job(tmp_path):
    write(tmp_path, *({"id": name} for name in "abcd"), {"id": "e", "first_frame": "gone.png"})
    assert on_ranks(4, with_a_stuck_replica, tmp_path, ulysses=2) == [Outcome(4, 0, 1, 0)] * 4
    entries = manifest(tmp_path)
    assert sum(entries[name]["replica"] for name in "abcd") >= 3 and entries["e"]["state"] == "failed"


def errors_with_an_llm(world, folder):
    errors = []
    for url in (None, "http://127.0.0.1:1/v1"):  # only checked, so never called
        pipeline = h3.Pipeline.from_pretrained("demo", world=world, expansion={"model": "llm", "url": url})
        ended = []
        Batch(folder / "jobs.jsonl", folder / "out", report=ended.append).run(pipeline, check_only=True)
        errors.append({entry["id"]: entry["error"] for entry in ended})
    return errors


def test_replicas_refuse_only_the_jobs_that_would_load_a_language_model(tmp_path):
    structured = "integrated_multimodal_description: [Shot 1] A fox.\n\noverall_soundscape: Wind."
    write(tmp_path, {"id": "a", "expand": True}, {"id": "b"}, {"id": "c", "expand": True, "prompt": structured})
    (in_process, served), _ = on_ranks(2, errors_with_an_llm, tmp_path, ulysses=1)
    assert list(in_process) == ["a"] and "--llm-url" in in_process["a"] and not served


def until_the_disk_has_room(world, folder):
    with patch.object(Mp4Writer, "write", side_effect=OSError("No space left on device")):
        outcomes = [run(world, folder), run(world, folder)]
    with patch.object(h3.Pipeline, "generate", side_effect=AssertionError("It was sampled again.")):
        return [*outcomes, run(world, folder)]


def test_ranks_decode_kept_latents_together_and_survive_failing_to(tmp_path):
    write(tmp_path, {"id": "a"})
    failed, made = Outcome(0, 0, 1, 0), Outcome(1, 0, 0, 0)
    assert on_ranks(2, until_the_disk_has_room, tmp_path) == [[failed, failed, made]] * 2


def with_no_room_for_latents(world, folder):
    full = patch.object(h3.Latents, "save", side_effect=OSError(errno.ENOSPC, "No space left on device"))
    pipeline = h3.Pipeline.from_pretrained("demo", world=world)
    with stand_in():
        with full, pytest.raises(h3.H3Error, match=r"Cannot keep the sampled latents beside .*No space"):
            pipeline.generate(h3.Request(prompt="A fox", **SMALL), output=folder / "a.mp4")
        with full, pytest.raises(h3.H3Error, match="is full"):
            run(world, folder)


def test_two_full_disks_are_one_error_on_every_rank(tmp_path):
    write(tmp_path, {"id": "a"}, {"id": "b"})
    on_ranks(2, with_no_room_for_latents, tmp_path)
    assert [entry["state"] for entry in manifest(tmp_path).values()] == ["failed", "pending"]


def chained_and_renumbered_on_a_disk_that_fills(world, folder):
    def run_with(*prompts):
        if world.everyone.rank == 0:
            sources = ({"id": number, "prompt": prompt, "seconds": 2.5} for number, prompt in enumerate(prompts))
            write(folder, {"id": "reader", "references": ["out/1.mp4"]}, *sources)
        return run(world, folder)

    with stand_in():
        outcomes = [run_with("A ball", "A fox"), run_with("A cat", "A ball", "A fox")]
        with patch.object(Mp4Writer, "write", side_effect=OSError(errno.ENOSPC, "No space left on device")):
            try:
                run_with(*"uvwxyz")
            except h3.H3Error as error:
                return outcomes, "is full" in str(error)


def test_replicas_wait_for_sources_take_clips_back_and_stop_together(tmp_path):
    results = on_ranks(2, chained_and_renumbered_on_a_disk_that_fills, tmp_path, ulysses=1)
    assert results == [([Outcome(3, 0, 0, 0), Outcome(2, 2, 0, 0)], True)] * 2
    assert [entry["state"] for entry in manifest(tmp_path).values()].count("pending") >= 5
    assert inputs_of(tmp_path / "out/reader.mp4") == hashes(tmp_path / "out/1.mp4")


def killed_while_writing(world, folder):
    write = Mp4Writer.write

    def last_words(writer, frames):
        write(writer, frames)
        if (folder / "out/a.mp4").exists():
            os.kill(os.getpid(), signal.SIGKILL)

    with patch.object(Mp4Writer, "write", last_words):
        run(world, folder)


def test_a_kill_leaves_whole_clips_and_a_rerun_makes_the_rest(tmp_path):
    write(tmp_path, *({"id": name} for name in "abc"))
    first, second = processes(2, joined, {"device": "cpu"}, killed_while_writing, tmp_path)
    assert first.status == -signal.SIGKILL and second.status == 1
    out = tmp_path / "out"
    assert [path.name for path in out.glob("*.mp4")] == ["a.mp4"] and list(out.glob(".*.part"))
    assert [entry["state"] for entry in manifest(tmp_path).values()] == ["done", "running", "pending"]

    ended = []
    batch = Batch(tmp_path / "jobs.jsonl", out, report=ended.append)
    assert batch.run(h3.Pipeline.from_pretrained("demo", device="cpu")) == Outcome(2, 1, 0, 0)
    assert [entry["id"] for entry in ended] == ["c", "b"]
    assert {path.name for path in out.iterdir()} == {"a.mp4", "b.mp4", "c.mp4", "manifest.json", ".lock"}


def torchrun_node(folder, port):
    """Its worker is forked, and so has the slow imports too."""
    os.chdir(folder)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    node = f"--nnodes 2 --node-rank {os.environ['RANK']} --master-addr 127.0.0.1 --master-port {port}"
    flags = "jobs.jsonl --out-dir out --model demo --device cpu"
    del os.environ["TORCHELASTIC_USE_AGENT_STORE"]
    torchrun.main([*node.split(), "--run-path", "--start-method", "fork", str(SCRIPT), *flags.split()])


def test_two_torchrun_nodes_finish_a_batch_of_every_kind(tmp_path):
    write_story(tmp_path, "A ball")
    changes = [{"id": "c", "edit": "a", "during": "0-0.3"}, {"id": "d", "extend": "c", "seconds": 0.5}]
    changes += [{"id": "e", "upscale": "b", "short_edge": 64}, {"id": "f", "story": "film.toml"}]
    write(tmp_path, {"id": "a"}, {"id": "b", "prompt": "A cat"}, *changes)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    nodes = processes(2, torchrun_node, tmp_path, port)
    assert [node.status for node in nodes] == [0, 0], nodes[0].stderr
    assert "6 made" in nodes[0].stdout and not nodes[1].stdout
    assert [len(read_clip(tmp_path / f"out/{name}.mp4")[0]) for name in "abcdef"] == [22, 22, 22, 39, 22, 22]
