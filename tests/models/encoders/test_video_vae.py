import numpy as np
import pytest
import torch
from diffusers import AutoencoderKLMiniMaxH3
from hypothesis import given
from hypothesis import strategies as st

from h3.checkpoint.locate import shard_paths
from h3.checkpoint.model_configs import find_model
from h3.checkpoint.shards import Shards
from h3.kernels.block import choose_kernels
from h3.models.encoders.tiles import MIN_OVERLAP, Axis
from h3.models.encoders.video_vae import VideoVae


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
