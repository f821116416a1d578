"""The take that is being made. This is never stored: after a restart the take begins again."""

import time
from dataclasses import dataclass, field, replace

from h3.events import Progress
from h3.serve.rank_messages import News, PreviewNews

_SHARES = {"denoise": (0.05, 0.9), "decode": (0.9, 0.99)}  # of a take's progress; the other stages come before


@dataclass(frozen=True)
class Live:
    job_id: str
    take: int
    decode_seconds: float  # expected, from the clip before; 0 when there was none
    progress: Progress | None = None
    heard: float = field(default_factory=time.monotonic)
    preview: bytes = field(default=b"", repr=False)  # a JPEG film strip
    preview_frames: int = 0
    previews: int = 0  # how many have come

    def after(self, news: News) -> "Live":
        if isinstance(news, PreviewNews):
            return replace(self, preview=news.jpeg, preview_frames=news.frames, previews=self.previews + 1)
        return replace(self, progress=news.progress, heard=time.monotonic())

    @property
    def share(self) -> float:
        if not self.progress or self.progress.stage not in _SHARES:
            return 0.0
        start, end = _SHARES[self.progress.stage]
        return start + (end - start) * self.progress.done / self.progress.total

    @property
    def seconds_left(self) -> float | None:
        """Of this take, once a step has been timed; of a download, while that is going on."""
        progress = self.progress
        if not progress or progress.stage not in ("download", "denoise", "decode"):
            return None
        left = progress.seconds_left
        if left is None and progress.stage == "decode":
            left = self.decode_seconds
        if left is None:
            return None
        later = self.decode_seconds if progress.stage == "denoise" else 0
        return max(0.0, left - (time.monotonic() - self.heard)) + later
