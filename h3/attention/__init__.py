"""Attention: one interface, and the back ends behind it."""

from h3.attention.base import Attention
from h3.attention.choosing import check_attention, plan_attention
from h3.attention.library import batched_attention

__all__ = ["Attention", "batched_attention", "check_attention", "plan_attention"]
