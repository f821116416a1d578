"""Ask, check, repair, and fall back to the template."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from h3.config.expansion_settings import ExpansionSettings
from h3.errors import InputError
from h3.events import Monitor
from h3.expansion import instructions
from h3.expansion.brief import Brief, prompt_context
from h3.expansion.chat import Chat
from h3.expansion.endpoint import Endpoint
from h3.expansion.judge import accept
from h3.expansion.reading import Unusable
from h3.expansion.template import template
from h3.inputs.types import Inputs
from h3.prompt import check, is_structured
from h3.request import MAX_PROMPT_CHARACTERS

logger = logging.getLogger(__name__)

REPAIRS = 2
MOST_PROBLEMS = 8  # named at once, to a model or a user

Source = Literal["model", "repaired", "template", "passthrough"]


@dataclass(frozen=True)
class Expansion:
    """A rewritten prompt."""

    prompt: str
    """In H3's structured form."""
    source: Source
    """Whether the model wrote it, at once or after repairs; or the template; or the user."""
    warnings: tuple[str, ...] = ()
    """For the caller to show."""


class Expander:
    """Cheap to make: a model in this process is loaded by the first prompt that needs it."""

    def __init__(self, settings: ExpansionSettings) -> None:
        self.settings = settings
        self._chat: Chat | None = None

    def expand(self, prompt: str, inputs: Inputs, *, seed: int, monitor: Monitor) -> Expansion:
        """A model that cannot be loaded or reached raises. One that answers badly gives the template."""
        with monitor.stage("expand", 1) as advance:
            if is_structured(prompt):
                errors = [found for found in check(prompt, prompt_context(inputs)) if found.severity == "error"]
                warnings = (f"Prompt, line {error.line}: {error.message}" for error in errors[:MOST_PROBLEMS])
                expansion = Expansion(prompt, "passthrough", tuple(warnings))
            else:
                expansion = self._write(Brief.of(prompt, inputs), seed, partial(advance, 0))
            advance(1)
        return expansion

    def release(self) -> None:
        """Free the model's memory. The next prompt loads it again."""
        if self._chat:
            self._chat.release()
        self._chat = None

    def _write(self, brief: Brief, seed: int, pulse: Callable[[], None]) -> Expansion:
        fallback = template(brief)
        if len(fallback) > MAX_PROMPT_CHARACTERS:
            raise InputError(
                f"The prompt is too long to expand: it would be over {MAX_PROMPT_CHARACTERS:,} characters."
            )
        if not self.settings.model:
            warning = (
                "No language model is set, so a template holds your words as they are. "
                "Name one with --llm, or as `model` under [expansion] in a config file."
            )
            return Expansion(fallback, "template", (warning, *_guesses(brief, fallback)))

        lesson = instructions.lesson(brief.mode == "ref2va")
        task = instructions.task(brief, vision=self.settings.vision)
        turns = [task]
        for attempt in range(1 + REPAIRS):
            reply = self._connect().reply([*lesson, *turns], seed + attempt, pulse)
            try:
                prompt = accept(reply, brief)
            except Unusable as unusable:
                problems = unusable.problems[:MOST_PROBLEMS]
                logger.info("Expansion attempt %d was not usable: %s", attempt + 1, unusable)
                turns = instructions.correction(task, reply, problems, brief)
                continue
            return Expansion(prompt, "repaired" if attempt else "model", (*reply.notes, *_guesses(brief, prompt)))
        cause = _thinking_advice(self.settings) if reply.only_thought else f"It was last told: {problems[0]}"
        warning = (
            f"{self.settings.model} wrote no usable prompt in {1 + REPAIRS} tries, so a template holds your words as "
            f"they are. {cause}"
        )
        return Expansion(fallback, "template", (warning, *_guesses(brief, fallback)))

    def _connect(self) -> Chat:
        if self._chat is None:
            if self.settings.url:
                self._chat = Endpoint(self.settings)
            else:
                from h3.expansion.local import LocalModel  # brings torch

                self._chat = LocalModel(self.settings)
        return self._chat


def _thinking_advice(settings: ExpansionSettings) -> str:
    if settings.thinking:
        return "It spent all its tokens on thinking. Raise max_tokens, or set thinking = false."
    dialect = ", or set the `dialect` by which its server is told not to think" if settings.url else ""
    return f"It spent all its tokens on thinking, although thinking is off. Raise max_tokens{dialect}."


def _guesses(brief: Brief, prompt: str) -> list[str]:
    """What the request's quotations left open, and how `prompt` settled it."""
    notes = []
    for quote in brief.quotes:
        if not quote.certain:
            taken = "text on screen" if f'"{quote.words}"' in prompt else "speech"
            notes.append(f'"{quote.words}" was taken as {taken}. To settle it, put `says` or `reads` just before it.')
        if not quote.marked and brief.words[quote.span[1] :].partition("\n")[0].strip():
            notes.append(f'A line was taken to be "{quote.words}". Put quotation marks around what is said.')
    return notes[:MOST_PROBLEMS]


def runs_here(settings: ExpansionSettings, prompt: str) -> bool:
    """Whether expanding `prompt` loads a language model into this process."""
    return bool(settings.model and not settings.url and not is_structured(prompt))
