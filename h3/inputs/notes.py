"""The warnings of one request."""

from collections.abc import Iterator
from contextlib import contextmanager

from h3.media.files import Warn, blame


class Notes:
    def __init__(self) -> None:
        self._lines: dict[str, None] = {}  # an ordered set: every frame of a video may say the same

    def add(self, line: str) -> None:
        self._lines[line] = None

    @contextmanager
    def about(self, name: str) -> Iterator[Warn]:
        """Errors in the block, and warnings given to the yielded function, start with `name`."""
        with blame(name):
            yield lambda line: self.add(f"{name}: {line}")

    @property
    def lines(self) -> tuple[str, ...]:
        return tuple(self._lines)
