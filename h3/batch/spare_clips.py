"""Finished clips that pending jobs can take back, as after ids are renumbered or a wrong flag is put right."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from h3.batch.checking import Verdict
from h3.batch.clip_folder import ClipFolder
from h3.batch.history import History, answers
from h3.batch.manifest import Entry


def spare_clips(pending: Sequence[Verdict], entries: Mapping[str, Entry], folder: ClipFolder) -> dict[str, Entry]:
    """A clip for each id that can have one. No clip goes to two jobs: identical jobs ask for different takes."""
    if not pending:
        return {}
    pasts = {name: History.of(entry) for name, entry in entries.items()}
    changing = {verdict.entry["id"] for verdict in pending}
    in_use = {past.last_clip.get("sha256") for name, past in pasts.items() if name not in changing}
    by_digest = defaultdict(list)
    for clip in (clip for past in pasts.values() for clip in past.clips if clip.get("sha256") not in in_use):
        for digest in clip.get("digests", ()):
            by_digest[digest].append(clip)

    spares = {}
    for verdict in pending:
        name, seed = verdict.entry["id"], verdict.entry["seed"]
        if answers(pasts[name].last_clip, verdict.digests) and not folder.clip(name).exists():
            continue  # to delete a clip is to ask for a new one
        own = [clip for clip in pasts[name].clips if answers(clip, verdict.digests)]
        for clip in (*own, *(clip for digest in verdict.digests for clip in by_digest[digest])):
            if clip.get("sha256") not in in_use and seed in (None, clip.get("seed")) and folder.has(clip):
                spares[name] = clip
                in_use.add(clip["sha256"])
                break
    return spares
