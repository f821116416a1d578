"""The manual's pages, parsed as GitHub parses them."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Block:
    where: str  # page:line
    language: str
    text: str
    file: str | None = None  # the name to save it under: the last of its kind in the paragraph before


@dataclass(frozen=True)
class Page:
    name: str  # from the repository's root
    text: str

    @classmethod
    def read(cls, path):
        return cls(path.relative_to(ROOT).as_posix(), path.read_text(encoding="utf-8"))

    @cached_property
    def _tokens(self):
        return MarkdownIt("commonmark").enable("table").parse(self.text)

    def _inline(self, *kinds):
        """Each token of these kinds within the text, with the place where its paragraph or row starts."""
        for token in self._tokens:
            for child in token.children or ():
                if child.type in kinds:
                    yield f"{self.name}:{token.map[0] + 1}", child

    @cached_property
    def blocks(self):
        blocks, before = [], ""
        for token in self._tokens:
            if token.type == "inline":
                before = token.content
            elif token.type in ("fence", "code_block"):
                endings = {"json": "jsonl?", "text": "txt", "python": "py"}.get(token.info, token.info)
                names = re.findall(rf"`([\w-]+\.{endings})`", before)
                where, before = f"{self.name}:{token.map[0] + 1}", ""
                blocks.append(Block(where, token.info, token.content, names[-1] if names else None))
        return blocks

    @cached_property
    def code(self):
        """(where, text) of what stands between backticks."""
        return [(where, token.content) for where, token in self._inline("code_inline")]

    @cached_property
    def all_code(self):
        """That and the blocks, a piece to a line."""
        return "\n".join([*(text for _, text in self.code), *(block.text for block in self.blocks)])

    @cached_property
    def links(self):
        """(where, target) of links and pictures."""
        return [(where, t.attrs.get("href", t.attrs.get("src"))) for where, t in self._inline("link_open", "image")]

    @cached_property
    def anchors(self):
        anchors = []
        for opening, heading in zip(self._tokens, self._tokens[1:], strict=False):
            if opening.type == "heading_open":
                words = "".join(child.content for child in heading.children).lower()
                anchor = re.sub(r"[^\w -]", "", words).replace(" ", "-")
                repeats = sum(bool(re.fullmatch(rf"{anchor}(-\d+)?", other)) for other in anchors)
                anchors.append(f"{anchor}-{repeats}" if repeats else anchor)
        return anchors


def manual():
    paths = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.md")]
    return [Page.read(path) for path in sorted(paths)]
