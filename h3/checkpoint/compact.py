"""The compact packaging: ComfyUI's default single files, kept in the Hub's cache. No torch and no network."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from h3.checkpoint.revisions import is_commit, pinned, read_ref, snapshot_folder
from h3.config.presets import known_files
from h3.errors import CheckpointError


@dataclass(frozen=True)
class Compact:
    repo: str
    files: dict[str, str]  # each part's path in the repository

    def snapshot(self, revision: str | None) -> Path:
        """A plan needs these files' headers, so unlike the official shards they cannot wait until a job runs."""
        repo = self.repo
        commit = pinned(repo) if revision is None else revision if is_commit(revision) else read_ref(repo, revision)
        if not (commit and snapshot_folder(repo, commit).is_dir()):
            flag = f" --revision {revision}" if revision else ""
            raise CheckpointError(f"{repo} has not been downloaded. Run `h3 download --packaging compact{flag}`.")
        return snapshot_folder(repo, commit)


@cache
def compact() -> Compact:
    return Compact(**known_files("checkpoints")["compact"])
