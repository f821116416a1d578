"""Several ranks on one job. One GPU is a world of one."""

from h3.parallel.joining import join
from h3.parallel.ranks import RankError
from h3.parallel.world import World

__all__ = ["RankError", "World", "join"]
