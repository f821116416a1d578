"""Streaming, chunking, quantised files and LoRAs in the DiT's own forward, on the CPU and on a GPU."""

import gc
import threading
from dataclasses import replace

import pytest
import torch

from h3.attention import plan_attention
from h3.bench.gpu_timing import relative_error
from h3.bench.seeded import SeededTensors
from h3.bench.workloads import Workload
from h3.checkpoint.loras.adapters import Adapters
from h3.checkpoint.loras.lora import read_lora
from h3.checkpoint.shards import Shards
from h3.checkpoint.tensor_catalogue import Fused
from h3.config.presets import load_settings
from h3.core.layout import Given, Kind, build_layout
from h3.events import Monitor
from h3.kernels.block import choose_kernels
from h3.kernels.block.torch_ops import rotate
from h3.kernels.product import choose_product
from h3.models.dit import names
from h3.models.dit.load import Loader
from h3.models.dit.model import Dit
from h3.models.offload.split import Split
from h3.models.offload.trees import flat_bytes
from h3.parallel.ulysses import plan_exchange
from h3.parallel.world import World
from tests.models.dit import runs
from tests.support import loras, packagings

CONFIG = replace(runs.CONFIG, num_layers=5, num_refiner_layers=1, ffn_dim=256, time_embed_dim=32)
WANTED = names.wanted(CONFIG)
LAYOUT = build_layout(torch.full((21,), Kind.TEXT), [Given("video", (2, 4, 6), 7)], (7, 8, 10), 15)
RESIDENT = Split(5)
SPARSE = {"preset": "fast", "attention": {"sparse": {"min_rows": 0}}}
INT8 = {"linear": "int8"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, seeded = tmp_path_factory.mktemp("dit"), SeededTensors(WANTED.shapes, torch.device("cpu"))
    plain = packagings.cast({name: seeded.read(name) for name in WANTED.shapes}, torch.bfloat16)
    packagings.save(plain, folder / "transformer/plain")
    (folder / "transformer/a.safetensors").symlink_to("plain")
    original = packagings.cast(packagings.original_dit(folder, interleaved=True), torch.float32)
    packagings.save(packagings.cast(original, torch.bfloat16), folder / "transformer/original")
    for quantiser in (packagings.int8, packagings.fp8):
        stored, restored = packagings.quantised(original, quantiser)
        packagings.save(stored, folder / "transformer" / quantiser.__name__)
        packagings.save(restored, folder / "transformer" / f"restored {quantiser.__name__}")
    restored = packagings.write_gguf(original, folder / "transformer/gguf", {"qkv_proj|fc1|fc2|out_proj": "Q4_0"})
    packagings.save(restored, folder / "transformer/restored gguf")
    # As in the published turbo files, Q, K and V have their own ranks.
    pairs = {name: (a.roll(len(name) + ord(name[-1]), 1), b) for name, (a, b) in loras.draw(folder, size=0.2).items()}
    pairs = {name: (a.repeat(4, 1), b.repeat(1, 4)) for name, (a, b) in pairs.items()}
    loras.write_lora(pairs, folder / "lora")
    return folder


class Runner:
    def __init__(self, folder, device, file="plain", dtype=None, **settings):
        self.settings, self.layout = load_settings(**settings), LAYOUT
        dtype = dtype or (torch.bfloat16 if device.type == "cuda" else torch.float32)
        tensors = Shards([folder / "transformer" / file], WANTED, Fused("interleaved", 2))
        self.loader = Loader(tensors, device, dtype, choose_kernels("auto", device))
        self.lora = read_lora(folder / "lora", WANTED.shapes, 2, "fl2va")
        self.dit = Dit(CONFIG, self.loader, Monitor(), linear=runs.arithmetic(self.settings), split=Split(0))
        self.work = Workload.of(self.layout, CONFIG, device, 10)

    def prepare(self, split=RESIDENT, scale=0):
        loader, settings, work = replace(self.loader, adapters=Adapters([(self.lora, scale)])), self.settings, self.work
        self.dit.arrange(loader, split, Monitor())
        attention = plan_attention(
            settings.attention, self.layout, steps=10, head_dim=128, dtype=loader.dtype, device=loader.device
        )
        attend = plan_exchange(attention, loader.kernels, World(), settings.parallel, rows=self.layout.rows, heads=2)
        given = {"text": work.text, "given_video": [work.given_video], "given_audio": [work.given_audio]}
        return self.dit.prepare(
            self.layout, work.schedule, **given, attend=attend, world=World(), cache=settings.cache, monitor=Monitor()
        )

    def __call__(self, split=RESIDENT, scale=0):
        return torch.cat([x.flatten() for x in self.prepare(split, scale).forward(self.work.video, self.work.audio, 5)])


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        *[("plain", {}), ("original", {"cache": {}}), ("int8", {})],
        *[("gguf", SPARSE), ("fp8", SPARSE), ("plain", SPARSE), ("int8", INT8), ("original", INT8)],
    ],
)
def test_where_blocks_rest_does_not_change_a_byte(folder, device, file, settings):
    run = Runner(folder, device, file, **settings)
    plain, adapted = run(), run(scale=1)
    assert relative_error(adapted, plain) > 0.1
    assert torch.equal(run(Split(1, 2), scale=1), adapted)
    assert (run.dit.blocks.count("device"), run.dit.blocks.count("pinned")) == (1, 2)
    assert torch.equal(run(Split(0, 1)), plain)
    # A library may add up a smaller product in another order, and 8-bit rounding magnifies that.
    tolerance = 0.03 if settings in (SPARSE, INT8) else 5e-3 if device.type == "cuda" else 1e-5
    assert relative_error(run(Split(2, 1, chunks=3), scale=1), adapted) < tolerance


@pytest.mark.parametrize(("file", "share"), [("int8", 0.55), ("fp8", 0.55), ("gguf", 0.32)])
def test_a_quantised_file_stays_small_and_matches_its_dequantised_weights(folder, device, file, share):
    small, whole = (Runner(folder, device, name, torch.bfloat16) for name in (file, f"restored {file}"))
    assert relative_error(small(), whole()) < 0.01
    assert flat_bytes(next(small.dit.blocks.over(range(1)))) < share * flat_bytes(next(whole.dit.blocks.over(range(1))))


def test_an_fp8_file_is_not_rounded_again(folder, device):
    run = Runner(folder, device, "fp8", fp8=True)
    run.prepare()
    values, scales = next(run.dit.blocks.over(range(1))).up.weight
    restored = Runner(folder, device, "restored fp8", torch.float32).loader.tensor(
        "transformer_blocks.0.ff.net.0.proj.weight"
    )
    assert torch.equal(values.float() * scales, restored)


@pytest.mark.parametrize("quantiser", [packagings.int8, packagings.w6a8])
def test_a_convrot_file_is_not_rounded_again(folder, device, tmp_path, quantiser):
    original = packagings.cast(packagings.original_dit(folder, interleaved=True), torch.float32)
    loaders = []
    for name, tensors in zip(("stored", "restored"), packagings.quantised(original, quantiser), strict=True):
        packagings.save(tensors, tmp_path / name)
        shards = Shards([tmp_path / name], WANTED, Fused("interleaved", 2))
        loaders.append(Loader(shards, device, torch.float32, choose_kernels("auto", device)))
    block = loaders[0].block(names.block_prefix(1), product=choose_product("int8", loaders[0].kernels))
    restored = loaders[1].block(names.block_prefix(1))
    for role in names.BLOCK_LAYERS:
        values, scales = getattr(block, role).ready().weight
        assert relative_error(rotate(values * scales), getattr(restored, role).weight) < 1e-6


@pytest.mark.parametrize("file", ["int8", "plain"])
def test_int8_is_nearer_than_fp8_to_16_bits_from_any_file(folder, device, file):
    plain, int8, fp8 = (Runner(folder, device, file, linear=name)(scale=1) for name in ("plain", "int8", "fp8"))
    assert 0 < relative_error(int8, plain) < 0.8 * relative_error(fp8, plain)


@pytest.mark.parametrize("linear", ["plain", "fp8", "fp8-tensor", "int8"])
def test_a_small_lora_does_not_round_away(folder, device, linear):
    """At this scale, merging into bfloat16 weights would keep under a third of the change."""
    run, prefix = Runner(folder, device, dtype=torch.bfloat16), names.block_prefix(0)
    loader = replace(run.loader, adapters=Adapters([(run.lora, 2e-3)]))
    plain = loader.block(prefix, product=choose_product(linear, loader.kernels))
    adapted = loader.adapt(plain, prefix, CONFIG, device)
    x = torch.randn(4000, 64, generator=torch.Generator().manual_seed(0)).to(device, torch.bfloat16)
    taken = loader.kernels.quantise(x, plain.qkv.takes)
    low = loader.adapters.low_rank(
        [prefix + name for name in names.BLOCK_LAYERS["qkv"]], (256, 64), device, torch.float32
    )
    change, weight = low.up @ low.down, loader.block(prefix).qkv.weight

    def kept(found, expected):
        return float((found.float() * expected).sum() / expected.square().sum())

    assert len(adapted.qkv.windows) == 3
    assert kept((weight + change).bfloat16() - weight, change) < 0.34
    assert kept(adapted.qkv(taken) - plain.qkv(taken), x.float() @ change.T) == pytest.approx(1, abs=0.03)


def test_a_lora_in_fp8_and_sparse_attention_has_its_effect(folder, device):
    exact, fast = Runner(folder, device), Runner(folder, device, **SPARSE)
    assert relative_error(fast(scale=1) - fast(), exact(scale=1) - exact()) < 0.25


def test_a_failed_forward_leaves_no_thread_behind(folder, device):
    runner = Runner(folder, device)
    expected, run = runner(), runner.prepare(Split(0))
    with pytest.raises(ZeroDivisionError):
        replace(run, attend=lambda *_, **__: 1 / 0).forward(runner.work.video, runner.work.audio, 5)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("h3-streamer")]
    assert torch.equal(runner(Split(0)), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{}, SPARSE])
def test_a_forward_with_loras_and_pinned_blocks_never_waits_for_the_device(folder, device, settings):
    runner = Runner(folder, device, "int8", **settings)
    for split, scale in ((RESIDENT, 1), (Split(1, 4, chunks=2), 0)):
        run = runner.prepare(split, scale)
        first = run.forward(runner.work.video, runner.work.audio, 5)[0]
        torch.cuda.set_sync_debug_mode("error")
        try:
            again = run.forward(runner.work.video, runner.work.audio, 5)[0]
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert torch.equal(first, again)


@pytest.mark.gpu
def test_a_slot_is_not_refilled_while_the_device_is_behind(folder, device):
    runner = Runner(folder, device)
    expected, run = runner(), runner.prepare(Split(0, 3))
    assert run.blocks._plain[4].up.weight.is_pinned()

    def slowly(*arguments, **keywords):
        torch.cuda._sleep(50_000_000)
        return run.attend(*arguments, **keywords)

    velocities = replace(run, attend=slowly).forward(runner.work.video, runner.work.audio, 5)
    assert torch.equal(torch.cat([x.flatten() for x in velocities]), expected)
    runner.prepare()
    gc.collect()
    assert torch.equal(runner(Split(0, 5)), expected)  # the freed pages can be pinned again
