"""Give jobs the ids under which the output folder already has them."""

import logging
import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count

from h3.batch.digest import Digester
from h3.batch.history import History
from h3.batch.manifest import Entry
from h3.batch.named_jobs import BatchJob, folded
from h3.errors import InputError

log = logging.getLogger(__name__)

# An automatic id: words and a hash, a number if other jobs have the same, and which of a request body's outputs it is.
_AUTOMATIC = re.compile(r"(.*-[0-9a-f]{6})(?:_\d+)?(-\d+)?")

Family = tuple[str, str]  # an automatic id without its number: what comes before it, and what after


def with_known_ids(jobs: Sequence[BatchJob], entries: Mapping[str, Entry], digester: Digester) -> list[BatchJob]:
    """A job file numbers jobs of one automatic id by their places, which change. In a folder each keeps its number."""
    spellings = {folded(name): name for name in entries}
    ids = {job.id: _spelt(job.id, entries, spellings) for job in jobs if not job.said}  # by the id in the file
    taken = {folded(name) for name in ids.values()}

    def match(
        of_entry: Callable[[Entry], Iterable[Hashable]], of_job: Callable[[BatchJob], Iterable[Hashable]]
    ) -> None:
        free: dict[Family | None, dict[Hashable, deque[str]]] = defaultdict(lambda: defaultdict(deque))
        for name, entry in entries.items():
            for key in of_entry(entry) if folded(name) not in taken else ():
                free[_family(name)][key].append(name)
        for job in (job for job in jobs if job.id not in ids and _family(job.id) in free):
            for names in (free[_family(job.id)][key] for key in of_job(job)):
                while names and job.id not in ids:
                    if folded(name := names.popleft()) not in taken:
                        ids[job.id] = name
                        taken.add(folded(name))

    def digests(job: BatchJob) -> list[str]:
        with suppress(InputError):  # the job's check will report it
            return digester.typed(job)
        return []

    match(lambda entry: [entry.get("said")], lambda job: [job.said])
    match(_digests_in, digests)  # its files have moved, or the entry is from format 1, which has no `said`
    taken |= {folded(name) for name, entry in entries.items() if "said" in entry}
    numbers: dict[Family, Iterable[int]] = defaultdict(lambda: count(1))
    for job in (job for job in jobs if job.id not in ids):
        family = _family(job.id)
        assert family
        names = (f"{family[0]}{f'_{number}' if number > 1 else ''}{family[1]}" for number in numbers[family])
        ids[job.id] = next(name for name in names if folded(name) not in taken)
    return [replace(job, id=ids[job.id]) for job in jobs]


def _spelt(name: str, entries: Mapping[str, Entry], spellings: Mapping[str, str]) -> str:
    if name in entries or folded(name) not in spellings:
        return name
    log.warning(
        f"The id {name!r} counts as {spellings[folded(name)]!r}, which this folder has. The clip keeps that name."
    )
    return spellings[folded(name)]


def _family(name: str) -> Family | None:
    parts = _AUTOMATIC.fullmatch(name)
    return (parts[1], parts[2] or "") if parts else None


def _digests_in(entry: Entry) -> list[str]:
    past = History.of(entry)
    return [digest for each in (*past.attempts, past.last_clip) for digest in each.get("digests", ())]
