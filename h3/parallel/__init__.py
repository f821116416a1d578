"""Run one job on several processes, called ranks, which together are a World. One GPU is a world of one rank."""

from h3.parallel.joining import join
from h3.parallel.ranks import RankError
from h3.parallel.world import World

__all__ = ["RankError", "World", "join"]
