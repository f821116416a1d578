"""Download the weight files that a job needs, and no others."""

import logging
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from h3.checkpoint.revisions import cache_folder, cached_file
from h3.errors import CheckpointError, H3Error, one_line
from h3.events import Monitor

# The Hub's client takes half a second to import, which a job on local files need not wait for.
if TYPE_CHECKING:
    from h3.checkpoint.transfers import HubFile

log = logging.getLogger(__name__)


def download(repo: str, snapshot: Path, paths: list[Path], monitor: Monitor) -> None:
    """Fetch those of `paths` that the cache's `snapshot` folder lacks. With none missing, nothing is sent."""
    fetch(look_up_missing(repo, snapshot, paths), monitor)


def download_file(repo: str, name: str, monitor: Monitor, *, revision: str | None = None, advice: str) -> Path:
    """One file, unless the Hub's cache has it. `advice` says what to do if that fails."""
    from h3.checkpoint.transfers import HubFile

    if cached := cached_file(repo, name, revision):
        return cached
    with explained(f"{name} cannot be had from {repo}. {advice}"):
        file = HubFile.look_up(repo, name, revision)
    fetch([file], monitor)
    return file.path


def look_up_missing(repo: str, snapshot: Path, paths: Iterable[Path]) -> list["HubFile"]:
    from h3.checkpoint.transfers import HubFile

    names = [path.relative_to(snapshot).as_posix() for path in paths if not path.exists()]
    with explained(f"Downloading {repo} failed, and the cache lacks {len(names)} of its files at {snapshot.name}"):
        return [HubFile.look_up(repo, name, snapshot.name) for name in names]


def bytes_left(files: Iterable["HubFile"]) -> int:
    return sum({(file.repo, file.etag): file.bytes_left for file in files}.values())


def size_text(nbytes: int) -> str:
    return f"{nbytes / 2**30:.1f} GiB" if nbytes >= 2**30 else f"{nbytes / 2**20:.1f} MiB"


def fetch(files: Sequence["HubFile"], monitor: Monitor) -> None:
    """The size is logged, and the disk checked, before the first byte."""
    if not files:
        return
    repos, cache = " and ".join(dict.fromkeys(file.repo for file in files)), cache_folder(files[0].repo).parent
    with explained(f"Downloading {repos} failed. Run again to go on from there"):
        cache.mkdir(parents=True, exist_ok=True)
        needed, free = bytes_left(files), shutil.disk_usage(cache).free
        if needed > free:
            raise CheckpointError(
                f"This needs {needed / 2**30:.1f} GiB more of {repos}, and {cache} has {free / 2**30:.1f} GiB free. "
                "Make room, or set HF_HOME to a larger disk."
            )
        if needed:
            log.info("Downloading %s of %s into %s", size_text(needed), repos, cache)
        with monitor.stage("download", needed) as advance:
            for file in files:
                file.fetch(advance)


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """The Hub's client raises several unrelated families of errors. Each becomes one line."""
    from huggingface_hub.errors import OfflineModeIsEnabled, RevisionNotFoundError

    try:
        yield
    except H3Error:
        raise
    except OfflineModeIsEnabled as error:
        raise CheckpointError(f"{failure}: HF_HUB_OFFLINE is set.") from error
    except RevisionNotFoundError as error:
        advice = "`h3 download --revision main` takes the newest"
        raise CheckpointError(f"{failure}: the Hub has no such revision. {advice}.") from error
    except Exception as error:
        raise CheckpointError(f"{failure}: {one_line(error)}") from error
