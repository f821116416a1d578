"""How the DiT is laid out for sampling."""

from dataclasses import dataclass

SLOTS = 2  # streamed blocks on the device: one computes while the next arrives


@dataclass(frozen=True)
class Split:
    resident: int  # blocks on the device, from the first
    pinned: int = 0  # blocks in pinned memory, from the last. Those between are streamed from their file's pages
    chunks: int = 1  # attention goes by groups of heads, and the MLP by runs of rows, in this many pieces
