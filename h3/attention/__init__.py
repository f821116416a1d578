"""Attention: one interface, and the back ends behind it."""

from h3.attention.base import Attention
from h3.attention.plan import plan_attention

__all__ = ["Attention", "plan_attention"]
