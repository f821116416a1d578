"""Where finished clips lie: a folder for each job. Only files under the names that h3 gives are ever removed."""

import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from h3.serve.stored_job import StoredOrder

KINDS = {"video": ".mp4", "thumbnail": ".jpg", "last_frame": "-last.png"}
LATENTS = ".latents.safetensors"
EXTENSION = ".extension"  # ends the name of the folder for an unfinished extension's windows

_SPARE_BYTES = 16 * 2**20  # left free, so that the store can still be written
_BYTES_PER_PIXEL = 0.5  # half for H.264, a generous 50 Mbit/s at 1344 x 768; half for two copies of the latents


class Clips:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(exist_ok=True)

    def file(self, job_id: str, take: int, kind: str = "video") -> Path:
        return self.folder / job_id / f"{take}{KINDS[kind]}"

    def latents(self, job_id: str, take: int) -> Path:
        return self.folder / job_id / f"{take}{LATENTS}"

    def job_ids(self) -> set[str]:
        return {path.name for path in self.folder.iterdir() if re.fullmatch("video_[0-9a-f]{24}", path.name)}

    def has_room(self, order: StoredOrder) -> bool:
        """For one more take of this size."""
        needed = _SPARE_BYTES + _BYTES_PER_PIXEL * order.width * order.height * order.frames
        return shutil.disk_usage(self.folder).free >= needed

    def remove(self, job_id: str, takes: Iterable[int]) -> None:
        for take in takes:
            latents = (self.folder / job_id).glob(f"{take}[.-]*latents.safetensors")
            for path in [*(self.file(job_id, take, kind) for kind in KINDS), *latents]:
                with suppress(OSError):  # Windows keeps a file that is being played; the next start removes it
                    path.unlink()
            shutil.rmtree(self.folder / job_id / f"{take}{EXTENSION}", ignore_errors=True)

    def tidy(self, job_id: str) -> None:
        """Remove what a killed worker was half way through writing. Kept latents stay, for `h3 decode`."""
        folder = self.folder / job_id
        with suppress(OSError):
            for partial in list(folder.glob(".h3-*.part")):
                partial.unlink()
            folder.rmdir()  # only if it is empty
