import numpy as np
import pytest
import torch
from diffusers import AutoencoderKLMiniMaxH3Audio

from h3.bench.gpu_timing import relative_error
from h3.bench.seeded import SeededTensors
from h3.checkpoint.modules import hollow, shapes_of
from h3.models.encoders.audio_vae import AudioVae

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # diffusers' use of weight_norm

CONFIG = {
    "encoder_dim": 2,
    "encoder_rates": [2, 5],
    "latent_dim": 24,
    "latent_channels": 4,
    "num_attention_heads": 2,
    "decoder_dim": 16,
    "decoder_rates": [5, 2],
    "decoder_kernel_sizes": [9, 4],
    "resblock_kernel_sizes": [3, 7],
    "resblock_dilation_sizes": [[1, 3, 5], [1, 2]],
    "latents_mean": [0.1, -0.2, 0.3, 0.0],
    "latents_std": [0.5, 1.0, 2.0, 1.5],
}


def test_the_released_sizes_want_diffusers_tensors():
    assert AudioVae({}, torch.device("cpu")).wanted.shapes == shapes_of(hollow(AutoencoderKLMiniMaxH3Audio))


def test_both_ways_match_diffusers(device):
    ours, theirs = AudioVae(CONFIG, device), AutoencoderKLMiniMaxH3Audio(**CONFIG).requires_grad_(False)
    tensors = SeededTensors(ours.wanted.shapes, torch.device("cpu"))
    theirs.load_state_dict({name: tensors.read(name) for name in ours.wanted.shapes})
    mean, std = torch.tensor([CONFIG["latents_mean"], CONFIG["latents_std"]])
    samples = np.random.default_rng(0).uniform(-1, 1, (2, 203)).astype(np.float32)
    most = 1e-5 if device.type == "cpu" else 5e-3  # a GPU's convolutions round to TF32

    means = theirs.encode(torch.tensor(samples)[:, None]).latent_dist.mode()
    latents = ours.encode(samples, tensors)
    assert relative_error(latents, (means.mT - mean) / std) < most
    expected = theirs.decode((latents * std + mean).mT).sample[:, 0]
    assert expected.std() > 0.01 and relative_error(torch.tensor(ours.decode(latents, tensors)), expected) < most
