"""Download the weight files that a job needs, and no others."""

import logging
import shutil
from pathlib import Path
from typing import Any

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.utils import tqdm

from h3.errors import CheckpointError, H3Error, one_line
from h3.events import Advance, Monitor

log = logging.getLogger(__name__)


def download(repo: str, snapshot: Path, paths: list[Path], monitor: Monitor) -> None:
    """Fetch those of `paths` that the cache's `snapshot` folder lacks. With none missing, nothing is sent."""
    names = [path.relative_to(snapshot).as_posix() for path in paths if not path.exists()]
    if not names:
        return
    try:
        files = [get_hf_file_metadata(hf_hub_url(repo, name, revision=snapshot.name)) for name in names]
        # After a commit to the repository, its unchanged files are only linked again.
        sizes = {
            file.etag: file.size or 0 for file in files if not (snapshot.parents[1] / f"blobs/{file.etag}").exists()
        }
        needed, free = sum(sizes.values()), shutil.disk_usage(snapshot).free
        if needed > free:
            raise CheckpointError(
                f"This job needs {needed / 2**30:.1f} GiB more of {repo}, and {snapshot.parents[2]} has "
                f"{free / 2**30:.1f} GiB free. Make room, or set HF_HOME to a larger disk."
            )
        log.info("Downloading %d files of %s, %.1f GiB", len(sizes), repo, needed / 2**30)
        with monitor.stage("download", needed) as advance:
            for name in names:
                hf_hub_download(repo, name, revision=snapshot.name, tqdm_class=_reporter(advance))
    except H3Error:
        raise
    except Exception as error:  # the Hub client raises several unrelated families
        raise CheckpointError(f"Downloading {repo} failed; finished files are kept: {one_line(error)}") from error


def download_file(repo: str, name: str, monitor: Monitor, *, revision: str | None = None, advice: str) -> Path:
    """One file, into the Hub's cache. `advice` says what to do if that fails."""
    if revision and isinstance(cached := try_to_load_from_cache(repo, name, revision=revision), str):
        return Path(cached)
    try:
        size = get_hf_file_metadata(hf_hub_url(repo, name, revision=revision)).size or 0
        log.info("Downloading %s from %s, %.1f GiB", name, repo, size / 2**30)
        with monitor.stage("download", size) as advance:
            return Path(hf_hub_download(repo, name, revision=revision, tqdm_class=_reporter(advance)))
    except H3Error:
        raise
    except Exception as error:
        raise CheckpointError(f"{name} cannot be had from {repo}. {advice}: {one_line(error)}") from error


def _reporter(advance: Advance) -> type:
    """The Hub client reports bytes only to a tqdm class."""

    class Reporter(tqdm):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **{**kwargs, "disable": True})
            advance(kwargs.get("initial", 0))

        def update(self, n: float | None = 1) -> None:
            advance(int(n or 0))

    return Reporter
