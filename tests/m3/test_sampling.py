import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from h3.m3.token_choice import Sampler


@pytest.mark.parametrize(
    ("temperature", "top_p", "top_k"), [(1, 1, 0), (0.5, 0.8, 0), (2, 1, 5), (1.5, 0.7, 6), (1, 1, 99)]
)
def test_draws_follow_transformers_distribution(device, temperature, top_p, top_k):
    draws = 40000
    logits = expected = torch.randn(1, 12, generator=torch.Generator().manual_seed(0))
    for warp in (TemperatureLogitsWarper(float(temperature)), TopKLogitsWarper(top_k or 12), TopPLogitsWarper(top_p)):
        expected = warp(None, expected)
    expected = expected.softmax(1)[0] * draws
    tokens = Sampler(temperature, top_p, top_k, 0, draws)(logits.to(device).expand(draws, -1), 0)
    assert ((tokens.cpu().bincount(minlength=12) - expected).abs() <= 4 * expected.sqrt()).all()


@pytest.mark.parametrize(("temperature", "top_p", "top_k"), [(1e-30, 1, 0), (1, 1e-30, 0), (1, 1, 1)])
def test_the_narrowest_settings_are_greedy(temperature, top_p, top_k):
    logits = torch.randn(50, 12, generator=torch.Generator().manual_seed(0))
    assert torch.equal(Sampler(temperature, top_p, top_k, -1, 50)(logits, 0), logits.argmax(1))
