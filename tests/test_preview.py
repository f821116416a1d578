import io
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from torch.nn.functional import avg_pool2d, pixel_unshuffle

from h3.checkpoint.model_configs import find_model
from h3.core.geometry import Geometry
from h3.stages.preview import Preview, TinyPreview, film_strip
from tests.support.samples import frames

GEOMETRY = Geometry(short_edge=128)


def scrambler(seed):
    """An encoder with H3's shapes that keeps 2 x 2 colours a cell, in channels that only it knows."""
    generator = torch.Generator().manual_seed(seed)
    mix, offset = torch.randn(24, 12, generator=generator), torch.randn(24, 1, 1, 1, generator=generator)

    def encode(video):
        cells = pixel_unshuffle(avg_pool2d(torch.tensor(video).permute(0, 3, 1, 2) / 255, 8), 2)
        groups = cells.split([1, 4, 4, 4, 4, 1, 4])
        mixed = torch.einsum("kc,tchw->kthw", mix, torch.stack([group.mean(0) for group in groups]))
        return (3 * mixed + offset).tanh().add(mixed) + 0.02 * torch.randn(mixed.shape, generator=generator)

    return encode


def test_the_preview_follows_whichever_encoder_it_was_fitted_to():
    video, ours, another = frames(22, 192, 128, seed=5), scrambler(0), scrambler(1)
    truth = np.stack([Image.fromarray(video[n]).resize((48, 32), Image.Resampling.BOX) for n in (0, 21)]).astype(float)

    def error(fitted_to):
        return np.abs(Preview.fit(fitted_to, GEOMETRY).frames(ours(video))[[0, -1]] - truth).mean()

    assert error(ours) < 15 < 45 < error(another)


def test_the_longest_clip_gives_a_small_strip_that_spans_it():
    latents = torch.linspace(0, 1, 107).view(1, -1, 1, 1).expand(1, 107, 48, 84)
    shown = Preview(torch.ones(1, 48), torch.zeros(48)).frames(latents)
    assert shown.shape == (40, 128, 224, 3)
    assert (shown[0].max(), shown[-1].min()) == (0, 255)
    assert Image.open(io.BytesIO(film_strip(shown))).size == (224, 40 * 128)


class Remembering(nn.Module):
    """taeh3's residual block, over all frames at once."""

    def __init__(self, width):
        super().__init__()
        first, second, third = (nn.Conv2d(n * width, width, 3, padding=1) for n in (2, 1, 1))
        self.conv = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), third)

    def forward(self, x):
        return (x + self.conv(torch.cat([x, torch.cat([0 * x[:1], x[:-1]])], 1))).relu()


class Growing(nn.Module):
    def __init__(self, width, frames):
        super().__init__()
        self.conv = nn.Conv2d(width, frames * width, 1, bias=False)

    def forward(self, x):
        return self.conv(x).reshape(-1, *x.shape[1:])


def test_taeh3_beside_the_model_shows_each_latents_last_frame(tmp_path, device, monkeypatch, caplog):
    torch.manual_seed(0)
    layers = [nn.Identity(), nn.Conv2d(8, 256, 3, padding=1), nn.ReLU()]
    for width, following, grown in ((256, 128, 1), (128, 64, 2), (64, 64, 2)):
        layers += [*(Remembering(width) for _ in range(3)), nn.Upsample(scale_factor=2), Growing(width, grown)]
        layers.append(nn.Conv2d(width, following, 3, padding=1, bias=False))
    network = nn.Sequential(*layers, nn.ReLU(), nn.Conv2d(64, 12, 3, padding=1), nn.PixelShuffle(2))
    network.requires_grad_(False)[22].weight.mul_(60)
    network[22].bias.fill_(0.5)
    latents = 3 * torch.randn(8, 3, 2, 3)
    expected = 255 * network(3 * (latents.transpose(0, 1) / 3).tanh())[3::4].clamp(0, 1).movedim(1, -1).numpy()

    monkeypatch.delenv("H3_TAEH3", raising=False)
    configs, path = replace(find_model("demo"), store=tmp_path), tmp_path / "vae_approx/taeh3.safetensors"
    assert TinyPreview.find(configs) is None and not caplog.text
    path.parent.mkdir()
    save_file(network.state_dict(prefix="decoder.") | {"encoder.0.bias": torch.ones(1)}, path)
    assert expected.std() > 20 and np.abs(TinyPreview.find(configs).frames(latents.to(device)) - expected).max() < 1.5

    save_file({"0.weight": torch.ones(1)}, other := tmp_path / "another network.safetensors")
    monkeypatch.setenv("H3_TAEH3", str(other))
    assert TinyPreview.find(configs) is None and "does without taeh3" in caplog.text
