"""How the DiT is laid out for sampling."""

from dataclasses import dataclass

SLOTS = 2  # streamed blocks on the device: one computes while the next arrives


@dataclass(frozen=True)
class Split:
    resident: int  # how many of the first blocks stay on the device
    pinned: int = 0  # how many of the last are streamed from pinned memory; the rest are streamed from their file
    chunks: int = 1  # attention goes by groups of heads, and the MLP by runs of rows, in this many pieces
