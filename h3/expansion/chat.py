"""A conversation with a language model, wherever it runs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from PIL.Image import Image


@dataclass(frozen=True)
class Picture:
    caption: str
    image: Image
    rank: int = 0  # where a server takes only a few, the lowest are shown


@dataclass(frozen=True)
class Message:
    """There is no system role: some chat templates refuse one, and M3's drops any but the first."""

    role: Literal["user", "assistant"]
    text: str
    pictures: tuple[Picture, ...] = ()


@dataclass(frozen=True)
class Reply:
    text: str  # thinking included
    finished: bool  # False if the token limit cut it short
    notes: tuple[str, ...] = ()  # warnings for the user, such as that the model saw no pictures

    @property
    def answer(self) -> str:
        """What follows the thinking. M3's template writes the opening tag itself, so only the closing one counts."""
        text = re.split(r"</(?:mm:)?think>", self.text)[-1]
        return re.sub("[\ud800-\udfff\0]", "", re.split(r"<(?:mm:)?think>", text)[0]).strip()

    @property
    def only_thought(self) -> bool:
        """Whether the tokens ran out before the answer began."""
        return not self.finished and not self.answer


class Chat(Protocol):
    def reply(self, messages: Sequence[Message], seed: int, pulse: Callable[[], None]) -> Reply:
        """`pulse` is called often while waiting, and raises to cancel."""
        ...

    def release(self) -> None:
        """Give back what the model holds. It is not used again."""
        ...


def thinking_switches(thinking: bool) -> dict[str, str | bool]:
    """For a chat template. M3's reads the first, and most others the second."""
    return {"thinking_mode": "enabled" if thinking else "disabled", "enable_thinking": thinking}
