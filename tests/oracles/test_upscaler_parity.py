"""h3's latent upscaler against vllm-omni's, on weights that their network names and shapes."""

import pytest
import torch
from safetensors.torch import save_file

from h3.checkpoint.modules import shapes_of
from h3.checkpoint.upscaler_file import UpscalerConfig
from h3.models.upscaler import LatentUpscaler
from tests.support.checkpoints import randomise
from tests.support.vllm_omni_source import their_code

CPU = torch.device("cpu")
MEAN, STD = torch.linspace(-1, 1, 24).tolist(), torch.linspace(0.6, 1.9, 24).tolist()


def their_network(path, **sizes):
    code = their_code()
    arch = code.MiniMaxH3LatentUpscalerArch(**{"channels": 64, "in_blocks": 3, "out_blocks": 2} | sizes)
    network = randomise(code.MiniMaxH3LatentResizer3D(arch), seed=1)
    save_file(network.state_dict(), path)
    return network


def their_upscale(path, latents, size, dtype):
    code = their_code()
    target = code.resolve_minimax_h3_latent_upscale_target(
        latent_height=latents.shape[2], latent_width=latents.shape[3], height=16 * size[0], width=16 * size[1]
    )
    upscaler = code.load_minimax_h3_latent_upscaler(path, device=CPU, dtype=dtype, latents_mean=MEAN, latents_std=STD)
    return upscaler.upscale(latents[None], target)[0]


def drifting(frames):
    """Later frames are louder, so a GroupNorm over only some of them would show."""
    noise = torch.randn(24, frames, 4, 6, generator=torch.Generator().manual_seed(frames))
    return noise * torch.linspace(0.3, 1.5, frames).view(-1, 1, 1)


def test_the_published_sizes_give_their_tensors():
    code = their_code()
    with torch.device("meta"):
        network = code.MiniMaxH3LatentResizer3D(code.MiniMaxH3LatentUpscalerArch())
    assert UpscalerConfig().shapes == shapes_of(network)


@pytest.mark.parametrize(
    ("frames", "sizes"),
    [(1, {}), (8, {}), (17, {}), (9, {"temporal_kernel": 3}), (9, {"temporal_every": 0, "channels": 32})],
)
def test_the_network_matches(tmp_path, frames, sizes):
    path, latents = tmp_path / "upscaler.safetensors", drifting(frames)
    theirs = their_network(path, **sizes)(latents[None], scale=1.8, target_size=(frames, 7, 11))[0]
    ours = LatentUpscaler.load(path, CPU, torch.float32).network(latents, (7, 11), 1.8, lambda units: None)
    assert theirs.std() > 0.3
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


@pytest.mark.parametrize("size", [(8, 12), (6, 14), (4, 8), (4, 6)])
def test_the_whole_upscale_matches(tmp_path, size):
    their_network(path := tmp_path / "upscaler.safetensors")
    ours = LatentUpscaler.load(path, CPU, torch.float32)(drifting(12), size, MEAN, STD)
    torch.testing.assert_close(ours, their_upscale(path, drifting(12), size, torch.float32), atol=1e-5, rtol=0)


def test_bfloat16_loses_no_more_than_theirs(tmp_path):
    their_network(path := tmp_path / "upscaler.safetensors")
    exact, theirs = (their_upscale(path, drifting(9), (6, 8), dtype) for dtype in (torch.float32, torch.bfloat16))
    ours = LatentUpscaler.load(path, CPU, torch.bfloat16)(drifting(9), (6, 8), MEAN, STD)
    assert 0 < (ours - exact).norm() <= 1.1 * (theirs - exact).norm()
