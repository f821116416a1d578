"""MiniMax-M3 decoding at its real shape, on random weights: one layer's sparse attention, and a few whole layers."""

from typing import Any

from h3.bench import m3_attention, m3_layers


def run() -> dict[str, Any]:
    return {"attention": m3_attention.run(), "layers": m3_layers.run()}
