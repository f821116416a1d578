"""MiniMax-M3: transformers' weights on our cache, sparse attention and EAGLE3 decode loop."""

from h3.m3.decoder import Decoder, Generation
from h3.m3.support import is_m3

__all__ = ["Decoder", "Generation", "is_m3"]
