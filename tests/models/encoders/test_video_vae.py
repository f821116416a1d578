import numpy as np
import pytest
import torch
from diffusers import AutoencoderKLMiniMaxH3
from hypothesis import given
from hypothesis import strategies as st

from h3.bench.gpu_timing import relative_error
from h3.bench.seeded import SeededTensors
from h3.checkpoint.locate import shard_paths
from h3.checkpoint.model_configs import DitConfig, find_model
from h3.checkpoint.shards import Shards
from h3.config.settings import Settings
from h3.core.geometry import Geometry, Size
from h3.errors import CheckpointError
from h3.kernels.block import choose_kernels
from h3.models.encoders.tiles import MIN_OVERLAP, Axis
from h3.models.encoders.video_vae import PIXEL_MEAN, PIXEL_STD, VideoVae
from h3.planning.needs import Needs, Weights


@given(st.integers(2, 256))
def test_tiles_cover_any_side_exactly(cells):
    axis = Axis.covering(16 * cells, 16)
    assert axis.starts[-1] + axis.size == 16 * cells
    assert all(overlap >= MIN_OVERLAP and overlap % 16 == 0 for overlap in axis.overlaps)


@pytest.mark.parametrize("cells", [(12, 18, 30), (7, 30, 4)])  # 2x3 tiles over two chunks; 3x1 over one
def test_tiled_decoding_matches_diffusers(checkpoint, device, cells):
    theirs = AutoencoderKLMiniMaxH3.from_pretrained(checkpoint / "vae")
    latents = torch.randn(theirs.config.latent_channels, *cells, generator=torch.Generator().manual_seed(0))
    mean, std = (torch.tensor(theirs.config[key]).view(-1, 1, 1, 1) for key in ("latents_mean", "latents_std"))
    vae = VideoVae(find_model(checkpoint).part("vae"), choose_kernels("auto", device), device, torch.float32)
    with torch.no_grad():
        pixels = theirs.decode((latents * std + mean)[None]).sample[0].permute(1, 2, 3, 0).numpy()
        runs = list(vae.decode(latents, Shards(shard_paths(checkpoint / "vae", vae.wanted), vae.wanted)))
    expected = 255 * np.clip(pixels * np.float32([0.229, 0.224, 0.225]) + np.float32([0.485, 0.456, 0.406]), 0, 1)
    assert expected.std() > 20
    assert np.abs(np.concatenate(runs) - expected).max() < 0.51


def opened(model, device, kernels="auto", dtype=torch.float32):
    configs = find_model(model)
    vae = VideoVae(configs.part("vae"), choose_kernels(kernels, device), device, dtype)
    return vae, Shards(shard_paths(configs.folder / "vae", vae.wanted), vae.wanted)


def their_moments(checkpoint, frames):
    pixels = ((torch.tensor(frames) / 255 - torch.tensor(PIXEL_MEAN)) / torch.tensor(PIXEL_STD)).permute(3, 0, 1, 2)
    with torch.no_grad():
        return AutoencoderKLMiniMaxH3.from_pretrained(checkpoint / "vae").encode(pixels[None]).latent_dist.parameters[0]


# A picture of 2x2 tiles; two chunks of 2x1; and a video whose last frame has to be repeated.
@pytest.mark.parametrize("shape", [(1, 272, 288), (22, 272, 32), (3, 32, 48)])
def test_tiled_encoding_matches_diffusers(checkpoint, device, shape):
    frames = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    vae, tensors = opened(checkpoint, device)
    error = relative_error(vae.moments(frames, tensors).cpu(), their_moments(checkpoint, frames))
    assert error < (1e-5 if device.type == "cpu" else 3e-3)  # a GPU's convolutions round to TF32


@pytest.mark.parametrize("shape", [(1, 272, 464), (22, 272, 464)])
@pytest.mark.gpu
def test_the_fused_encoder_matches_diffusers(checkpoint, device, shape):
    frames = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    vae, tensors = opened(checkpoint, device, "triton", torch.float16)
    assert relative_error(vae.moments(frames, tensors).cpu(), their_moments(checkpoint, frames)) < 5e-3


def test_the_8_bit_decoder_stays_above_40_db_on_the_demo(device):
    vae, tensors = opened("demo", device, dtype=torch.float16 if device.type == "cuda" else torch.float32)
    frames = np.full((22, 64, 96, 3), 40, np.uint8)
    for time, frame in enumerate(frames):
        frame[16:40, 2 * time : 2 * time + 24] = 230, 60, 50
    latents, clips = vae.encode(frames, tensors), []
    for bits in (16, 8, 16):
        vae.set_decoder_bits(bits)
        clips.append(np.concatenate(list(vae.decode(latents, tensors))).astype(np.float32))
    assert 0 < np.mean((clips[0] - clips[1]) ** 2) < 255**2 / 1e4
    assert np.array_equal(clips[0], clips[2])


def test_in_8_bits_the_first_blocks_stay_precise_and_the_plan_counts_them(device):
    config = {"decoder_num_attention_heads": 1, "decoder_num_layers": 36}
    vae = VideoVae(config, choose_kernels("torch", device), device, torch.float32)
    tensors, latents = SeededTensors(vae.wanted.shapes, device), torch.ones(1, 24, 1, 2, 2, device=device)
    exact = vae.load_decoder(tensors)(latents)
    vae.set_decoder_bits(8)
    decoder = vae.load_decoder(tensors)
    assert 0 < relative_error(decoder(latents), exact) < 0.06
    layers = [layer for block in decoder._blocks._blocks for layer in (block.qkv, block.out, block.up, block.down)]
    sizes = [(weight if isinstance(weight, torch.Tensor) else weight.values).nbytes for weight, _ in layers]
    settings, weights = Settings(decoder_bits=8), Weights((), ())
    needs = Needs(DitConfig(), {"vae": config}, Geometry(), weights, settings, 4, Size(32, 32), 22, 0)
    assert needs.video_decoder == sum(sizes) == 16 * 64**2 * (2 * 4 + 34)


def test_a_padding_that_h3_lacks_is_refused(device):
    with pytest.raises(CheckpointError, match="replicate padding"):
        VideoVae({"spatial_padding_mode": "replicate"}, choose_kernels("auto", device), device, torch.float32)


@pytest.mark.gpu
@pytest.mark.parametrize("fast", ["triton", "auto"])
@pytest.mark.parametrize(("bits", "most"), [(16, 0.2), (8, 2)])
def test_the_gpus_kernels_decode_as_float32_does(device, fast, bits, most):
    config, clips = {"decoder_num_attention_heads": 4, "decoder_num_layers": 10}, []
    latents = torch.randn(24, 7, 16, 20, generator=torch.Generator().manual_seed(0))
    for kernels, dtype, own_bits in (("torch", torch.float32, 16), (fast, torch.float16, bits)):
        vae = VideoVae(config, choose_kernels(kernels, device), device, dtype)
        vae.set_decoder_bits(own_bits)
        clips.append(np.concatenate(list(vae.decode(latents, SeededTensors(vae.wanted.shapes, device)))))
    assert clips[0].std() > 20 and np.abs(clips[0].astype(int) - clips[1]).mean() < most
