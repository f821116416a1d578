"""Where finished clips lie: a folder for each job."""

import shutil
from pathlib import Path

KINDS = {"video": ".mp4", "thumbnail": ".jpg", "last_frame": "-last.png"}


class Clips:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(exist_ok=True)

    def file(self, job_id: str, take: int, kind: str = "video") -> Path:
        return self.folder / job_id / f"{take}{KINDS[kind]}"

    def remove(self, job_id: str) -> None:
        shutil.rmtree(self.folder / job_id, ignore_errors=True)

    def tidy(self, job_id: str) -> None:
        """Remove what a killed worker was half way through writing. Kept latents stay, for `h3 decode`."""
        folder = self.folder / job_id
        for partial in list(folder.glob("*.part")):
            partial.unlink(missing_ok=True)
        if folder.is_dir() and not any(folder.iterdir()):
            self.remove(job_id)
