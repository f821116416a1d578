"""The two sets of files that `h3 download` offers, by their published sizes. No torch."""

import math
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from h3.checkpoint.compact import compact
from h3.checkpoint.model_configs import RELEASED
from h3.checkpoint.revisions import cache_folder
from h3.models.dit.names import block_shapes
from h3.planning.job import Job
from h3.planning.machine import GIB
from h3.planning.planner import with_needs

TURBO_GIB = 1.3  # a turbo preset's LoRA


@dataclass(frozen=True)
class Packaging:
    name: str
    repo: str
    download_gib: float  # for one task
    dit_gib: float
    text_gib: float  # the text encoder's first 50 layers
    vaes_gib: float
    int8: bool  # whether the DiT's blocks are int8 ConvRot

    @property
    def cache(self) -> Path:
        return cache_folder(self.repo).parent

    @property
    def left_gib(self) -> float:
        """What is still to download, going by the bytes that the Hub's cache holds of this repository."""
        files = (path for path in cache_folder(self.repo).rglob("*") if path.is_file() and not path.is_symlink())
        return max(0.0, self.download_gib - sum(path.stat().st_size for path in files) / GIB)

    @property
    def free_gib(self) -> float:
        """On the cache's disk. The folder itself may not exist yet."""
        return shutil.disk_usage(next(up for up in (self.cache, *self.cache.parents) if up.exists())).free / GIB

    @property
    def fits_disk(self) -> bool:
        return self.left_gib + TURBO_GIB <= self.free_gib

    def resized(self, job: Job) -> Job:
        """`job`, which was planned for the official files, planned for these."""
        if not self.int8:
            return job
        config, weights = job.needs.config, job.needs.weights
        blocks = (sum(map(math.prod, block_shapes(config).values())),) * config.num_layers
        packed = not job.settings.eight_bit_linear
        weights = replace(weights, stored=blocks, resting=blocks, packed=packed, eight_bit="int8")
        return with_needs(job, replace(job.needs, weights=weights))


def packagings() -> dict[str, Packaging]:
    """The more precise first."""
    return {
        "official": Packaging("official", RELEASED, 134.1, 61.7, 48.0, 10.3, int8=False),
        "compact": Packaging("compact", compact().repo, 39.6, 19.5, 14.6, 5.4, int8=True),
    }
