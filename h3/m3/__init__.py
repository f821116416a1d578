"""MiniMax-M3, the language model that expands prompts: transformers' weights, with our cache and decode loop."""

from h3.m3.decoder import Decoder, Generation
from h3.m3.support import is_m3

__all__ = ["Decoder", "Generation", "is_m3"]
