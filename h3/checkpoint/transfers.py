"""Bring one file from the Hub into its cache, counting each byte once and going on from where a run stopped."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.file_download import are_symlinks_supported, http_get
from huggingface_hub.utils import build_hf_headers, tqdm

from h3.checkpoint.revisions import cache_folder, snapshot_folder
from h3.errors import CheckpointError
from h3.events import Advance

# Xet is the faster way, but the Hub's client throws away a file that it does not finish. So Xet gets only the files
# that are cheap to start again, such as the official shards, and larger ones come by HTTP, which can resume.
_XET_UP_TO = 6 << 30


class HiddenBar(tqdm):
    """Given to the Hub's client, so that it draws no bars of its own."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "disable": True})


@dataclass(frozen=True)
class HubFile:
    repo: str
    name: str
    commit: str
    etag: str  # names the content, in every commit that has it. A large file's is its SHA-256
    size: int
    by_xet: bool

    @classmethod
    def look_up(cls, repo: str, name: str, revision: str | None) -> "HubFile":
        found = get_hf_file_metadata(hf_hub_url(repo, name, revision=revision))
        commit, etag, size = found.commit_hash or "", found.etag or "", found.size or 0
        if not re.fullmatch(r"[\w-]+/[\w-]+", f"{commit}/{etag}"):  # both become paths
            raise CheckpointError(f"The reply for {name} of {repo} is not the Hub's. Check HF_ENDPOINT and any proxy.")
        cheap = size <= _XET_UP_TO and found.xet_file_data is not None and not constants.HF_HUB_DISABLE_XET
        return cls(repo, name, commit, etag, size, cheap or size > constants.MAX_HTTP_DOWNLOAD_SIZE)

    @property
    def path(self) -> Path:
        return snapshot_folder(self.repo, self.commit) / self.name

    @property
    def bytes_left(self) -> int:
        """0, if another commit has the same content: that file is only linked again."""
        if self.path.exists() or self._blob.exists():
            return 0
        return self.size - (0 if self.by_xet else self._bytes_kept)

    def fetch(self, advance: Advance) -> Path:
        """Calls `advance` with `bytes_left` in all."""
        tally = _Tally(self.bytes_left, advance)
        if not self.by_xet:
            self._fetch_by_http(tally)
        # After HTTP, this only links the file into its commit's folder.
        hf_hub_download(self.repo, self.name, revision=self.commit, tqdm_class=tally.bar_class())
        tally.reach(tally.total)
        return self.path

    @property
    def _blob(self) -> Path:
        return cache_folder(self.repo) / "blobs" / self.etag

    @property
    def _partial(self) -> Path:
        return self._blob.with_name(f"{self.etag}.h3.incomplete")

    @property
    def _bytes_kept(self) -> int:
        kept = self._partial.stat().st_size if self._partial.exists() else 0
        return kept if kept <= self.size else 0

    def _fetch_by_http(self, tally: "_Tally") -> None:
        folder = cache_folder(self.repo)
        lock = FileLock(folder.parent / ".locks" / folder.name / f"{self.etag}.h3.lock")
        while not lock.is_locked:  # another process is fetching this file
            try:
                lock.acquire(timeout=1)
            except Timeout:
                tally.advance(0)  # which lets a cancel through
        try:
            if not (self.path.exists() or self._blob.exists()):
                self._finish_partial(tally)
                # Where there are no links, as on most Windows machines, the client would keep two copies.
                target = self._blob if are_symlinks_supported(folder) else self.path
                target.parent.mkdir(parents=True, exist_ok=True)
                self._partial.replace(target)
        finally:
            lock.release()

    def _finish_partial(self, tally: "_Tally") -> None:
        self._partial.parent.mkdir(parents=True, exist_ok=True)
        kept, url = self._bytes_kept, hf_hub_url(self.repo, self.name, revision=self.commit)
        with self._partial.open("r+b" if kept else "wb") as file:
            file.seek(kept)
            headers, bar = build_hf_headers(), tally.bar_class()
            http_get(url, file, resume_size=kept, headers=headers, expected_size=self.size, tqdm_class=bar)
        if kept and len(self.etag) == 64:  # a crash or a power cut may have left wrong bytes in the part that was kept
            with self._partial.open("rb") as file:
                whole = hashlib.file_digest(file, "sha256").hexdigest() == self.etag
            if not whole:
                self._partial.unlink()
                raise CheckpointError(f"{self.name} was damaged on disk while half downloaded. Run again to fetch it.")


@dataclass
class _Tally:
    """One file's progress, which never goes back and never passes `total`."""

    total: int
    advance: Advance
    done: int = 0

    def reach(self, count: int) -> None:
        if (gain := min(count, self.total) - self.done) > 0:
            self.done += gain
            self.advance(gain)

    def bar_class(self) -> Any:
        """The Hub's client reports only to tqdm bars. Xet makes two for a file, one for the bytes received and one
        for those written, so the bar that is furthest on counts, and not their sum."""
        reach = self.reach

        class Bar(HiddenBar):
            _count = 0

            def update(self, n: float | None = 1) -> None:
                self._count += int(n or 0)
                reach(self._count)

        return Bar
