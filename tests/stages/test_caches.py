"""What is kept on disk between runs, and loading in the background."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import h3
from h3.checkpoint.tensors import move
from h3.core.disk_cache import DiskCache
from h3.events import Monitor
from h3.models.dit import block_store, modulation
from h3.models.encoders.text import TextEncoder
from h3.models.encoders.video_vae import VideoVae
from h3.planning.machine import GIB
from h3.planning.needs import Needs, Weights
from h3.stages import cache_keys
from h3.stages.background import Background
from h3.stages.conditioning import Conditioner
from tests.support import loras
from tests.support.clips import assert_identical, open_model, with_picture
from tests.support.samples import picture


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 140)), max_size=40))
def test_the_cache_keeps_to_its_limit_and_gives_only_what_was_put(tmp_path_factory, puts):
    cache, latest = DiskCache(tmp_path_factory.mktemp("cache"), 800), {}
    for key, size in puts:
        cache.put(data := bytes([key]) * size, key)
        if 0 < size <= 100:
            latest[key] = data
            assert cache.get(key) == data
        assert sum(path.stat().st_size for path in cache.folder.iterdir()) <= 800
    assert all(cache.get(key) in (None, latest.get(key)) and cache.under("other").get(key) is None for key, _ in puts)


def test_the_entry_used_longest_ago_goes_first(tmp_path):
    cache = DiskCache(tmp_path, 850)
    for key in range(8):
        cache.put(b"x" * 100, key)
        os.utime(cache._path((key,)), (key, key))
    assert cache.get(0)
    cache.put(b"x" * 100, 8)
    assert [key for key in range(9) if not cache.get(key)] == [1]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:9] + b"!" + b[10:]])
def test_a_damaged_entry_is_a_miss(tmp_path, damage):
    cache = DiskCache(tmp_path, 800)
    cache.put(b"some result", "key")
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get("key") is None


def test_a_cache_that_is_off_or_cannot_be_written_keeps_nothing(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("H3_CACHE_GIB", "0")
    for cache in (DiskCache.usual(), DiskCache(tmp_path / "file" / "cache", 800)):
        cache.put(b"result", "key")
        assert (cache.get("key"), list(tmp_path.iterdir())) == (None, [tmp_path / "file"])
    monkeypatch.setenv("H3_CACHE_GIB", "lots")
    with pytest.raises(h3.InputError, match="H3_CACHE_GIB"):
        DiskCache.usual()


def test_a_new_process_computes_only_what_has_changed(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(cache_keys, "LEAST_BYTES", 0)
    model, made = shutil.copytree(checkpoint, tmp_path / "model"), []
    for name, owner, method in (
        ("text", TextEncoder, "encode"),
        ("media", VideoVae, "encode"),
        ("tables", modulation, "_compute"),
    ):
        real = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda *given, name=name, real=real: made.append(name) or real(*given))
    still = picture(64, 64)
    request = h3.Request(prompt="A fox.", seconds=0.9, width=64, height=64, first_frame=still, steps=1, seed=1)

    def sample(expected, request=request):
        made.clear()
        latents = open_model(model).sample(request)
        assert " ".join(made) == expected
        return latents

    first, again = sample("text media tables"), sample("")
    assert first.video.equal(again.video) and first.audio.equal(again.audio)
    sample("text", request.replace(prompt="Another."))
    sample("text media", request.replace(first_frame=still.rotate(90)))
    sample("tables", request.replace(steps=2))
    for layers, expected in (("to_q", ""), ("adaln", "tables"), ("time_embedder", "tables"), ("norm_out", "tables")):
        lora = loras.write_lora(loras.draw(model, only=layers), tmp_path / "lora.safetensors")
        sample(expected, request.replace(loras=lora))
    sample("tables", request.replace(loras=f"{lora}:0.5"))
    for part, expected in (
        ("text_encoder", "text"),
        ("processor", "text"),
        ("vae", "media"),
        ("transformer", "tables"),
    ):
        for path in (model / part).iterdir():
            os.utime(path, (1, 1))
        sample(expected)


def test_background_work_is_reported_after_the_block_and_on_its_thread(device):
    heard, loaded = [], threading.Event()
    monitor = Monitor(lambda progress: heard.append((progress.stage, progress.done, threading.current_thread())))

    def load(own):
        with own.stage("load", 5) as advance:
            advance(2), advance(3)
        loaded.set()

    with Background(device).doing(load, monitor), monitor.stage("encode", 1) as advance:
        assert loaded.wait(30)
        advance(1)
    steps = [("encode", 0), ("encode", 1), ("load", 0), ("load", 2), ("load", 5)]
    assert heard == [(*step, threading.current_thread()) for step in steps]


def test_a_failure_on_either_side_ends_both(device):
    def endless(own):
        with own.stage("load", 1) as advance:
            while True:
                advance(0)

    with pytest.raises(KeyError), Background(device).doing(endless, Monitor()):
        raise KeyError
    with pytest.raises(ZeroDivisionError), Background(device).doing(lambda _: 1 / 0, Monitor()):
        pass


def test_media_that_are_encoded_beside_the_prompt_come_out_the_same(checkpoint, monkeypatch):
    stills, threads, encode = [picture(64, 64), picture(64, 64).rotate(90)], [], VideoVae.encode
    monkeypatch.setattr(VideoVae, "encode", lambda *given: threads.append(threading.current_thread()) or encode(*given))
    pipeline = open_model(checkpoint)
    pipeline.models.open("text_encoder", "vae", "audio_vae", monitor=Monitor())
    job = pipeline.plan(h3.Request(prompt="A fox.", width=64, height=64, first_frame=stills[0], last_frame=stills[1]))
    heard = []
    in_turn, at_once = (
        Conditioner(pipeline.models)("A fox.", job.inputs, Monitor(heard.append), at_once=beside)
        for beside in (False, True)
    )
    assert [thread is threading.current_thread() for thread in threads] == [True, True, False, False]
    assert in_turn.text.equal(at_once.text) and heard[-1].done == heard[-1].total
    assert all(one.video.equal(other.video) for one, other in zip(in_turn.media, at_once.media, strict=True))


@pytest.mark.gpu
def test_weights_that_several_threads_move_at_once_arrive_whole(device):
    sizes = (0, 3, 1 << 20, (1 << 22) + 1, 40_000_003)
    sources = [torch.randint(100, (size, 2), dtype=torch.int16).T for size in sizes * 2]

    def moved(source):
        with torch.cuda.stream(torch.cuda.Stream()):
            return move(source, device)

    with ThreadPoolExecutor(3) as threads:
        assert all(copy.cpu().equal(source) for source, copy in zip(sources, threads.map(moved, sources), strict=True))


@pytest.mark.gpu
def test_loading_ahead_and_keeping_the_text_encoder_change_no_bit(checkpoint, monkeypatch):
    pipeline = open_model(checkpoint, device="cuda", memory={"keep_text_encoder": True})
    ahead = [with_picture(pipeline, prompt=prompt) for prompt in ("A fox.", "A hen.")]
    assert len(pipeline.models.text_encoder._kept) == 50
    monkeypatch.setattr(Background, "doing", lambda *_: nullcontext())
    for clip in ahead:
        assert_identical(
            clip, with_picture(open_model(checkpoint, device="cuda"), prompt=clip.record.request["prompt"])
        )


@pytest.mark.parametrize("linear", ["plain", "int8"])
def test_blocks_that_are_pinned_while_the_prompt_encodes_change_no_bit(checkpoint, device, monkeypatch, linear):
    expected = with_picture(open_model(checkpoint, device=device, linear=linear))
    # The small model's blocks are too light to be worth streaming, so the plan is told otherwise.
    heavy = Weights(stored=(GIB, GIB), resting=(4 * GIB, 4 * GIB))
    monkeypatch.setattr("h3.planning.sizing._weights", lambda *_, **__: heavy)
    monkeypatch.setattr("h3.planning.needs.SLOTS", 0)
    monkeypatch.setattr(Needs, "loading", lambda _: GIB)
    threads, pin = [], block_store.pinned
    monkeypatch.setattr(block_store, "pinned", lambda block: threads.append(threading.current_thread()) or pin(block))
    pipeline = open_model(checkpoint, device=device, linear=linear, memory={"max_gpu": 7, "max_host": 12})
    for _ in range(2):
        assert_identical(with_picture(pipeline), expected)
    assert [thread is threading.current_thread() for thread in threads] == [device.type == "cpu"]
