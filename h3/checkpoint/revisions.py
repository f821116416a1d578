"""Which commit of a Hub repository is used. It stays the same until the user asks for another.

The choice is kept as a ref in the Hub's own cache. So it lives and dies with the weights, and the cache's pruning,
which removes the snapshots that no ref names, spares them.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

_PIN = "h3-pinned"  # the ref's name


def is_commit(revision: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}", revision))


def cache_folder(repo: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).expanduser().resolve() / f"models--{repo.replace('/', '--')}"


def snapshot_folder(repo: str, commit: str) -> Path:
    return cache_folder(repo) / "snapshots" / commit


def snapshots(repo: str) -> list[Path]:
    """The cached commits' folders, the oldest first."""
    found = [path for path in (cache_folder(repo) / "snapshots").glob("*") if is_commit(path.name)]
    return sorted(found, key=lambda path: (path.stat().st_mtime_ns, path.name))


def read_ref(repo: str, name: str) -> str | None:
    """The commit that a branch or tag stood for when it was last looked up, if that commit is still cached."""
    with suppress(OSError, ValueError):
        commit = (cache_folder(repo) / "refs" / name).read_text().strip()
        if is_commit(commit) and snapshot_folder(repo, commit).is_dir():
            return commit
    return None


def write_ref(repo: str, name: str, commit: str) -> None:
    ref = cache_folder(repo) / "refs" / name
    ref.parent.mkdir(parents=True, exist_ok=True)
    partial = cache_folder(repo) / "refs" / f".{os.getpid()}"  # several ranks may start at once
    partial.write_text(commit)
    partial.replace(ref)


def pin(repo: str, commit: str) -> None:
    write_ref(repo, _PIN, commit)


def pinned(repo: str) -> str | None:
    """None if nothing of the repository is cached. A cache with no pin yet gets the commit that has most weights."""
    if commit := read_ref(repo, _PIN):
        return commit
    main = read_ref(repo, "main")

    def worth(snapshot: Path) -> tuple[int, bool]:
        weights = [path for path in snapshot.glob("*/*.safetensors") if path.exists()]
        return sum(path.stat().st_size for path in weights), snapshot.name == main

    if not (cached := snapshots(repo)):
        return None
    commit = max(reversed(cached), key=worth).name
    with suppress(OSError):  # a read-only cache cannot change either, so it gives the same answer next time
        pin(repo, commit)
    return commit


def cached_file(repo: str, name: str, commit: str | None = None) -> Path | None:
    """With no `commit`, from any: a file that is held stays in use, whatever else has been fetched since."""
    paths = [folder / name for folder in snapshots(repo) if commit in (None, folder.name)]
    return min((path for path in paths if path.exists()), key=lambda path: path.lstat().st_mtime_ns, default=None)
