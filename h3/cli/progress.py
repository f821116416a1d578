"""A job's stages as progress bars, or as plain lines when nobody is watching a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, TaskID, TextColumn
from rich.progress import Progress as Bars

from h3.events import Progress

_LINE_EVERY = 10  # seconds


def _status(progress: Progress) -> str:
    if progress.stage in ("download", "load"):
        unit, size = ("GiB", 2**30) if progress.total >= 2**30 else ("MiB", 2**20)
        amount = f"{progress.done / size:.1f}/{progress.total / size:.1f} {unit}"
    else:
        amount = f"{progress.done}/{progress.total}"
    if progress.done >= progress.total:
        return f"{amount} in {progress.elapsed:.1f} s"
    left = progress.seconds_left
    return amount if left is None else f"{amount}, {timedelta(seconds=round(left))} left"


@contextmanager
def show_progress() -> Iterator[Callable[[Progress], None]]:
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _lines()
        return
    tasks: dict[str, TaskID] = {}
    with Bars(
        TextColumn("{task.description:8}"), BarColumn(), TextColumn("{task.fields[status]}"), console=console
    ) as bars:

        def update(progress: Progress) -> None:
            if progress.stage not in tasks:
                tasks[progress.stage] = bars.add_task(progress.stage, status="")
            bars.update(tasks[progress.stage], completed=progress.done, total=progress.total, status=_status(progress))

        yield update


def _lines() -> Callable[[Progress], None]:
    last = 0.0

    def update(progress: Progress) -> None:
        nonlocal last
        if progress.done == 0:
            last = 0.0
        elif progress.done >= progress.total or progress.elapsed - last >= _LINE_EVERY:
            last = progress.elapsed
            print(f"{progress.stage}: {_status(progress)}", file=sys.stderr)

    return update
