"""Decides whether a model's reply makes a prompt that is valid and is about what was asked."""

import re
from collections import Counter

from h3.expansion.brief import Brief
from h3.expansion.chat import Reply
from h3.expansion.instructions import lesson
from h3.expansion.reading import TOO_LONG, Unusable, read_script, until_last_line
from h3.expansion.script import Script, compose
from h3.prompt import check, parse
from h3.request import MAX_PROMPT_CHARACTERS

MOST_COPIED = 0.25  # of the script's five-word runs, found in the rules or the example
LEAST_KEPT = 0.25  # of an English request's longer words, found in the script
FEWEST_WORDS = 20
_REPEATS = re.compile(r"(?i)\b(?:repeat|again|twice|times|echo|chant|keeps|over and over|each|every)|重复|[次遍回]")


def accept(reply: Reply, brief: Brief) -> str:
    """The prompt. Raises Unusable with what the model should put right."""
    if not reply.finished and not until_last_line(reply.answer):
        raise Unusable(["The reply ran past the token limit. Write less."])
    script = read_script(reply.answer, brief)
    prompt = compose(script, brief)
    if len(prompt) > MAX_PROMPT_CHARACTERS:
        raise Unusable([TOO_LONG])
    errors = [found.message for found in check(prompt, brief.context) if found.severity == "error"]
    if problems := [*_strays(script, brief), *errors, *_padded(prompt, brief), *_repeated(script, prompt, brief)]:
        raise Unusable(list(dict.fromkeys(problems)))
    return prompt


def _padded(prompt: str, brief: Brief) -> list[str]:
    """Lines in which the model added words of its own to the user's."""
    locked = sorted({quote.words for quote in brief.quotes if quote.spoken}, key=len, reverse=True)
    lines = rf"(?<![A-Za-z])(?:{'|'.join(map(re.escape, locked))})(?![A-Za-z])"
    return [
        f"Add no words to a locked line: {block.words}"
        for block in parse(prompt).speech
        if locked and re.search(lines, block.words) and re.search(r"\w", re.sub(lines, "", block.words))
    ]


def _repeated(script: Script, prompt: str, brief: Brief) -> list[str]:
    """Lines that H3 would say more often than the user asked."""
    spoken = Counter(quote.words for quote in brief.quotes if quote.spoken)
    said, problems = Counter(block.words for block in parse(prompt).speech), []
    for words, times in spoken.items():
        if f'"{words}"' in f"{script.sound} {script.music}":
            problems.append(f"Speech belongs in the shots, not in SOUND or MUSIC: {words}")
        if said[words] > times and not _REPEATS.search(_unquoted(brief)):
            problems.append(f"This line is said {said[words]} times, and the request has it {times}: {words}")
    return problems


def _unquoted(brief: Brief) -> str:
    words = brief.words
    for quote in reversed(brief.quotes):
        words = f"{words[: quote.span[0]]} {words[quote.span[1] :]}"
    return words


def _strays(script: Script, brief: Brief) -> list[str]:
    """A weak model's well-formed script for some other clip would be worse than the template."""
    shots = " ".join(take.text for take in script.takes)
    taught = _runs(" ".join(message.text for message in lesson(brief.mode == "ref2va"))) - _runs(brief.words)
    if len(shots.split()) < FEWEST_WORDS:
        return ["Describe the shots in much more detail."]
    if len(_runs(shots) & taught) > MOST_COPIED * len(_runs(shots)):
        return ["The shots copy the rules or the example. Describe the request instead."]
    asked, written = _unquoted(brief), " ".join([script.style, shots, *(entry.what for entry in script.entries)])
    # A request in another language is translated, so its words cannot be looked for.
    english = re.search(r"(?i)\b(?:the|with|and|says)\b|\ba \w+ \w+ing\b", asked)
    if english and len(_stems(asked) & _stems(written)) < int(LEAST_KEPT * len(_stems(asked)) + 0.25):
        return ["The shots leave out most of what the request asks for."]
    return []


def _runs(text: str) -> set[tuple[str, ...]]:
    words = re.findall(r"\w+", text.lower())
    return {tuple(words[start : start + 5]) for start in range(len(words) - 4)}


def _stems(text: str) -> set[str]:
    return {word[:4] for word in re.findall(r"[a-z]{4,}", text.lower())} - {"with", "says", "that", "from", "then"}
