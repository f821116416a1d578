"""A take's thumbnails and waveform, for a time line. They are made from its MP4 when first asked for."""

import json
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from h3.core.geometry import FPS
from h3.media import read_track, replacing
from h3.serve.stored_job import StoredJob

_THUMBNAILS, _HEIGHT, _PEAKS = 24, 96, 800
_SEEK_AFTER = 250  # frames. x264's keyframes are at most this far apart, so a shorter way is quicker to decode


class Overviews:
    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()

    def strip(self, job: StoredJob, take: int, video: Path) -> Path:
        """A JPEG of equally wide thumbnails in a row. Each shows the middle of its equal share of the clip."""
        with self._lock:
            if not (path := self._folder / f"{job.id}-{take}.jpg").is_file():
                order, count = job.order, min(_THUMBNAILS, job.order.frames)
                wanted = [int((number + 0.5) * order.frames / count) for number in range(count)]
                row = np.concatenate(list(thumbnails(video, wanted, order.width / order.height)), 1)
                with replacing(path) as partial:
                    Image.fromarray(row).save(partial, "JPEG", quality=80)
        return path

    def describe(self, job: StoredJob, take: int, video: Path) -> dict[str, Any]:
        """`waveform` is the loudest sample, from 0 to 1, in each equal share of the clip."""
        with self._lock:
            if not (path := self._folder / f"{job.id}-{take}.json").is_file():
                loudness = np.abs(read_track(video, job.order.frames / FPS)[0]).max(0)
                peaks = [round(min(1.0, float(part.max(initial=0))), 3) for part in np.array_split(loudness, _PEAKS)]
                with replacing(path) as partial:
                    partial.write_text(json.dumps(peaks))
            waveform, frames = json.loads(path.read_text()), job.order.frames
        return {"seconds": frames / FPS, "frames": frames, "thumbnails": min(_THUMBNAILS, frames), "waveform": waveform}

    def forget(self, job_id: str, takes: Iterable[int]) -> None:
        with self._lock:
            for take in takes:
                for suffix in (".jpg", ".json"):
                    (self._folder / f"{job_id}-{take}{suffix}").unlink(missing_ok=True)


def thumbnails(video: Path, numbers: list[int], aspect: float) -> Iterator[np.ndarray]:
    """uint8 (height, width, 3) of each of these frames, which are in order, from an MP4 that h3 wrote."""
    with av.open(f"file:{video}") as container:
        stream, last, width = container.streams.video[0], 0, round(_HEIGHT * aspect)
        frames = container.decode(stream)
        for number in numbers:
            if number - last > _SEEK_AFTER:
                container.seek(number * av.time_base // FPS)
                frames = container.decode(stream)
            frame, last = next(frame for frame in frames if round(frame.time * FPS) >= number), number
            yield frame.to_ndarray(format="rgb24", width=width, height=_HEIGHT, interpolation="AREA")
