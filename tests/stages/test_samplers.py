"""The samplers on a problem with a known answer: Gaussian data of variance 1, whose flow ends where it began."""

import math
from itertools import pairwise

import pytest
import torch

from h3.core.schedule import Schedule
from h3.request import SAMPLERS
from h3.stages.flows import Flow
from h3.stages.held import Held, row_shares
from h3.stages.samplers import BY_NAME, ER_SDE_START


def solve(name, steps, stream, x):
    sigmas = getattr(Schedule.shifted(steps, 12.0, 3.0, most=ER_SDE_START if name == "er_sde" else 1), stream)
    flow = Flow("picture", sigmas, x, torch.Generator().manual_seed(1))
    for index, sigma in enumerate(sigmas[:-1]):
        estimate = (1 - sigma) * flow.x / ((1 - sigma) ** 2 + sigma**2)
        flow.step(index, (estimate - flow.x) / sigma, BY_NAME[name])
    return flow.x


def test_every_name_has_a_sampler():
    assert tuple(BY_NAME) == SAMPLERS


@pytest.mark.parametrize(
    ("name", "steps", "video", "audio"),
    [
        ("euler", 50, 0.900009, 0.964453),
        ("res_multistep", 20, 0.870011, 1.034990),
        ("dpmpp_2m", 20, 0.864436, 1.027861),
    ],
)
def test_the_known_ends(name, steps, video, audio):
    ends = [float(solve(name, steps, stream, torch.ones(1))) for stream in ("video", "audio")]
    assert ends == pytest.approx([video, audio], abs=1e-5)


@pytest.mark.parametrize("stream", ["video", "audio"])
@pytest.mark.parametrize("name", ["euler_ancestral", "er_sde"])
def test_a_sampler_that_adds_noise_ends_with_the_datas_variance(name, stream):
    start = torch.randn(20_000, generator=torch.Generator().manual_seed(0))
    end = solve(name, 600, stream, start)
    assert float(end.std()) == pytest.approx(1, abs=0.04)
    assert abs(float(torch.corrcoef(torch.stack([start, end]))[0, 1])) < 0.5  # Euler's is 1


def test_er_sde_is_exact_for_an_estimate_that_is_a_parabola_in_the_noise_ratio():
    """Without noise its equation is dy/dr = (y - D) phi'(r) / phi(r), for y = x / (1 - sigma). Here in fine steps."""
    sigmas, ratios = (0.8, 0.7, 0.6, 0.45), [sigma / (1 - sigma) for sigma in (0.8, 0.7, 0.6, 0.45)]

    def estimate(ratio):
        return torch.tensor([0.3 * ratio - 0.02 * ratio**2], dtype=torch.float64)

    def phi(ratio):
        return ratio * (math.exp(ratio**0.3) + 10)

    flow = Flow("sound", (*sigmas, 0.0), torch.ones(1, dtype=torch.float64), None)
    flow.estimates, flow._noise = (estimate(ratios[1]), estimate(ratios[0])), lambda: 0
    y, grid = flow.x / (1 - sigmas[2]), torch.linspace(ratios[2], ratios[3], 2001).tolist()
    for a, b in pairwise(grid):
        y = estimate((a + b) / 2) + (y - estimate((a + b) / 2)) * phi(b) / phi(a)
    flow.step(2, (estimate(ratios[2]) - flow.x) / sigmas[2], BY_NAME["er_sde"])
    # The published method takes the last slope as it is, without moving it on to this step, which leaves this much.
    assert float(flow.x) == pytest.approx(float(y) * (1 - sigmas[3]), abs=2e-3)
    assert float(flow.x) != pytest.approx(float(estimate(ratios[2])), abs=0.1)


def test_a_half_held_row_reaches_what_the_model_aims_at():
    x, source, target = torch.randn(3, 5, generator=torch.Generator().manual_seed(0))
    held, sigma = Held(source, source, torch.ones(5), torch.full((5,), 0.5), torch.full((5,), 0.5)), 0.8
    velocity = (target - held.shown(x)) / (0.5 * sigma)
    torch.testing.assert_close(held.estimate(x, velocity, sigma), target)


def test_a_mask_of_many_levels_is_rounded_up_to_eighths():
    mask = torch.rand(3, 8, 8, generator=torch.Generator().manual_seed(0)) ** 4
    shares, most = row_shares(mask, (1, 2, 2)), mask.view(3, 4, 2, 4, 2).amax((2, 4))
    assert len(shares.unique()) <= 9
    assert ((shares >= most) & (shares < most + 1 / 8)).all()
