"""Files as each format version wrote them. They are never written again: every release must open them whole."""

from pathlib import Path

import torch

from h3 import Request
from h3.config.presets import load_settings
from h3.latents import Latents
from h3.record import Record

STORED = Path(__file__).parent / "stored"
REQUEST = Request(
    prompt='A kite, "凧"', first_frame="/clips/kite.png", seconds=0.5, width=32, height=32, steps=3, seed=7
)


def check_settings(settings):
    sparse = settings.attention.sparse
    assert (settings.fp8, settings.attention.bits, sparse.query_block, sparse.sparsity) == (True, 8, 128, 0.75)
    assert (settings.cache.threshold, settings.mp4.crf) == (0.08, 30)


def test_an_mp4_of_format_1():
    record = Record.read(STORED / "1.mp4")
    assert record.to_request() == REQUEST
    check_settings(record.to_settings())


def test_latents_of_format_1():
    latents = Latents.load(STORED / "1.latents.safetensors")
    assert latents.record == Record.read(STORED / "1.mp4")
    assert torch.equal(latents.video, torch.arange(224.0).view(8, 7, 2, 2))
    assert torch.equal(latents.audio, -torch.arange(296.0).view(2, 37, 4))


def test_settings_of_format_1():
    check_settings(load_settings(config=STORED / "1.toml"))
