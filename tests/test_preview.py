import io

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import avg_pool2d, pixel_unshuffle

from h3.core.geometry import Geometry
from h3.stages.preview import Preview, film_strip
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
