"""The latent upscaler's normalisation, file checks and memory. Its arithmetic is checked in tests/oracles."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save, save_file

from h3.bench.full_files import write_upscaler
from h3.checkpoint.upscaler_file import UpscalerConfig, read_upscaler
from h3.errors import CheckpointError, InputError, NonFiniteError
from h3.models.upscaler import LatentUpscaler
from h3.models.upscaler_memory import upscaler_bytes
from tests.planning.test_needs import Peak
from tests.support.upscalers import write_small_upscaler

CPU = torch.device("cpu")
MEAN, STD = [-1.0, 0.5, 2.0], [0.5, 2.0, 3.0]
LATENTS = torch.randn(3, 10, 2, 4, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_small_upscaler(tmp_path_factory.mktemp("upscaler"), channels=3)


@pytest.fixture
def upscaler(path):
    return LatentUpscaler.load(path, CPU, torch.float32)


def test_the_network_sees_latents_normalised_a_second_time(upscaler):
    seen = []
    upscaler.network = lambda latents, size, scale, _: seen.append((latents, scale)) or torch.ones(3, 10, *size)
    enlarged = upscaler(LATENTS, (4, 12), MEAN, STD)
    ((latents, scale),) = seen
    for channel, (mean, std) in enumerate(zip(MEAN, STD, strict=True)):
        torch.testing.assert_close(latents[channel], (LATENTS[channel] - mean) / std)
        assert (enlarged[channel] == std + mean).all()
    assert scale == 2.5


@pytest.mark.parametrize("size", [(2, 4), (4, 6)])
def test_progress_ends_whole_and_the_input_is_untouched(upscaler, size):
    latents, units = LATENTS.clone(), []
    enlarged = upscaler(latents, size, torch.tensor(MEAN), torch.tensor(STD), units.append)
    assert (enlarged.shape, enlarged.dtype) == ((3, 10, *size), torch.float32)
    assert sum(units) == upscaler.steps == 4
    assert torch.equal(latents, LATENTS)


def test_wrong_latents_and_sizes_are_named(upscaler, caplog):
    with pytest.raises(InputError, match="for latents of 3 channels, not 2"):
        upscaler(LATENTS[:2], (4, 8), MEAN, STD)
    with pytest.raises(InputError, match="cannot shrink latents from 4x2 to 2x8"):
        upscaler(LATENTS, (8, 2), MEAN, STD)
    upscaler(LATENTS, (8, 16), MEAN, STD)
    assert not caplog.text
    upscaler(LATENTS, (10, 20), MEAN, STD)
    assert "up to 4 times, and this is 5.0" in caplog.text


def test_damaged_weights_are_not_decoded(path, tmp_path):
    save_file(load_file(path) | {"conv_out.bias": torch.full((3,), math.nan)}, damaged := tmp_path / "nan.safetensors")
    with pytest.raises(NonFiniteError, match="upscaler"):
        LatentUpscaler.load(damaged, CPU, torch.float32)(LATENTS, (4, 8), MEAN, STD)


def test_a_file_saved_during_training_gives_the_same(upscaler, path, tmp_path):
    tensors = {f"upscaler.{name}": tensor for name, tensor in load_file(path).items()} | {"critic.bias": torch.ones(2)}
    save_file(tensors, wrapped := tmp_path / "wrapped.safetensors")
    enlarged = LatentUpscaler.load(str(wrapped), CPU, torch.float32)(LATENTS, (4, 8), MEAN, STD)
    assert torch.equal(enlarged, upscaler(LATENTS, (4, 8), MEAN, STD))


@given(
    config=st.builds(
        UpscalerConfig,
        channels=st.integers(1, 24),
        width=st.just(32),
        depths=st.tuples(st.integers(1, 3), st.integers(1, 3)),
        temporal_kernel=st.sampled_from([0, 3, 5]),
    ),
    dtype=st.sampled_from([torch.float32, torch.bfloat16, torch.float16]),
)
def test_sizes_are_read_from_the_file(tmp_path_factory, config, dtype):
    assert read_upscaler(write_upscaler(tmp_path_factory.mktemp("sizes"), config, dtype))[0] == config


def changed(name, tensor):
    return lambda tensors: save({key: value for key, value in (tensors | {name: tensor}).items() if value is not None})


@pytest.mark.parametrize(
    ("contents", "fault"),
    [
        (changed("conv_in.weight", None), "no conv_in.weight"),
        (changed("conv_in.weight", torch.ones(32, 3, 3, 3)), "not a 3D latent upscaler.* five axes"),
        (changed("conv_in.weight", torch.ones(40, 3, 3, 3, 3)), "not a multiple of 32"),
        (changed("out_blocks.1.pwconv.bias", None), "lacks out_blocks.1.pwconv.bias"),
        (changed("in_blocks.1.dwconv.weight", torch.ones(32, 1, 4, 1, 1)), "even number of frames"),
        (changed("in_blocks.2.attn.weight", torch.ones(2)), "unknown tensor 'in_blocks.2.attn.weight'"),
        (changed("norm_out.bias", torch.ones(31)), r"norm_out.bias has the shape \[31\], not \[32\]"),
        (changed("norm_out.bias", torch.ones(32, dtype=torch.int8)), "the type I8"),
        (lambda tensors: save(tensors)[:-100], "only partly downloaded"),
        (lambda tensors: b"<!DOCTYPE html><html></html>", "a web page"),
    ],
)
def test_a_wrong_file_is_refused_in_one_line(path, tmp_path, contents, fault):
    (wrong := tmp_path / "wrong.safetensors").write_bytes(contents(load_file(path)))
    with pytest.raises(CheckpointError, match=fault) as refusal:
        LatentUpscaler.load(wrong, CPU, torch.float32)
    assert str(wrong) in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("frames", [37, 107])
def test_the_memory_estimate_covers_the_live_tensors_at_full_size(frames):
    """On the meta device, where tensors have sizes and no values. More blocks would only repeat the same peak."""
    config, source, target = UpscalerConfig(depths=(1, 1)), (24, frames, 48, 84), (24, frames, 90, 160)
    with Peak() as peak, torch.device("meta"):
        weights = {name: torch.empty(shape, dtype=torch.bfloat16) for name, shape in config.shapes.items()}
        latents = torch.empty(source, dtype=torch.bfloat16)
        LatentUpscaler(config, weights).network(latents, target[2:], 1.9, lambda units: None)
    assert peak.most <= upscaler_bytes(source, target, config) <= 1.3 * peak.most
    assert upscaler_bytes(source, target, itemsize=4) < 16 << 30


@pytest.mark.gpu
def test_a_gpu_stays_within_the_estimate_at_full_size(tmp_path, device):
    source, target = (24, 107, 48, 84), (24, 107, 90, 160)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    upscaler = LatentUpscaler.load(write_upscaler(tmp_path), device, torch.bfloat16)
    assert upscaler(torch.randn(source), target[2:], [0.0] * 24, [1.0] * 24).shape == target
    assert torch.cuda.max_memory_allocated() - before <= upscaler_bytes(source, target)


@pytest.mark.gpu
def test_a_gpu_gives_the_same_as_a_cpu(upscaler, path, device):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        enlarged = LatentUpscaler.load(path, device, torch.float32)(LATENTS, (4, 6), MEAN, STD)
    torch.testing.assert_close(enlarged, upscaler(LATENTS, (4, 6), MEAN, STD), atol=1e-4, rtol=0)
