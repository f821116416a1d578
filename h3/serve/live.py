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
        if not (progress := self.progress) or not (progress.window or progress.stage in _SHARES):
            return 0.0
        number, count = progress.window or (1, 1)
        start, end = _SHARES["denoise" if progress.window else progress.stage]
        within = progress.done / progress.total if progress.stage in _SHARES else 0
        return start + (end - start) * (number - 1 + within) / count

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
        if progress.stage == "denoise" and progress.window:  # each of the later windows is taken to be like this one
            later += (progress.elapsed + left) * (progress.window[1] - progress.window[0])
        return max(0.0, left - (time.monotonic() - self.heard)) + later
