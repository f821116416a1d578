"""How long the server's store takes to open and to search when it holds many clips."""

import random
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from h3.serve.store import Store
from h3.serve.stored_job import StoredJob, StoredOrder, Take

CLIPS = 2000

_WORDS = 400  # in a prompt, as in an expanded one
_REPEATS = 9


def search_times(folder: Path) -> dict[str, float]:
    """Median milliseconds. Each clip is a job of its own, which is the slowest case."""
    draw, path = random.Random(0), folder / "many.sqlite"
    vocabulary = ["".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(5000)]
    jobs = []
    for seed in range(10**6, 10**6 + CLIPS):
        request = {"prompt": " ".join(draw.choices(vocabulary, k=_WORDS)), "seed": seed}
        order = StoredOrder(request, "exact", {}, 1, "demo", 160, 96, 124, 970, 50, [])
        jobs.append(StoredJob(order, state="running").with_take(Take(seed, 1.0, {}, None, "CPU", [])))
    with closing(Store(path)) as store:
        store.add(jobs, CLIPS)
        searches: dict[str, Callable[..., object]] = {
            "first_page": store.search,
            "last_page": partial(store.search, after=jobs[24].id),
            "two_words": partial(store.search, " ".join(vocabulary[:2])),
            "oldest_seed": partial(store.search, seed=10**6),
            "no_match": partial(store.search, "no-such-word"),
        }
        times = {name: _median_ms(search) for name, search in searches.items()}
    return times | {"open_and_check": _median_ms(lambda: Store(path).close())}


def _median_ms(work: Callable[..., object]) -> float:
    seconds = []
    for _ in range(_REPEATS):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return 1000 * statistics.median(seconds)
