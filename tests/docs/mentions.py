"""Checks of what the pages mention against what there is, and the reverse. Each gives its faults, a line for each."""

import re
from pkgutil import resolve_name
from typing import get_args
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel

import h3
from h3.cli.bench import NAMES
from tests.docs.commands import commands, flags_of
from tests.docs.pages import ROOT

_FLAG = r"(?<![\w-])--[a-z][\w-]*"
# Flags that the text names alone, and that are other programs'.
_OTHERS_FLAGS = {"--help", "--stage", "--ipc", "--user", "--build-arg", "--node-rank", "--index-url"}


def dead_links(pages):
    """Links to other sites are not followed."""
    anchors = {ROOT / page.name: page.anchors for page in pages}
    for page in pages:
        for where, link in page.links:
            parts = urlsplit(link)
            if parts.scheme:
                continue
            target = ((ROOT / page.name).parent / unquote(parts.path)).resolve() if parts.path else ROOT / page.name
            if target not in anchors and not target.exists():
                yield f"{where}: there is no {link}"
            elif parts.fragment and unquote(parts.fragment) not in anchors.get(target, ()):
                yield f"{where}: {target.name} has no heading #{parts.fragment}"


def unlinked(pages):
    """What lies in docs/ and cannot be found from another page."""
    linked = {((ROOT / page.name).parent / urlsplit(link).path).resolve() for page in pages for _, link in page.links}
    for path in sorted((ROOT / "docs").rglob("*.*")):
        if path not in linked:
            yield f"No page links to {path.relative_to(ROOT)}"


def unknown_flags(pages):
    """In the running text: `h3 edit --during 2-3` must be a command with its own flags, and `--seed` some command's."""
    everyones = {flag for name in commands() for flag in flags_of(name)}
    for where, text in (code for page in pages for code in page.code):
        words, known = text.split(), everyones
        if words[0] == "h3" and words[1:] and not words[1].startswith("-") and words[1].islower():
            if words[1] not in commands():
                yield f"{where}: there is no command h3 {words[1]}"
                continue
            if (
                words[1] == "bench"
                and words[2:]
                and words[2].islower()
                and words[2] not in (*NAMES, "--json", "--help")
            ):
                yield f"{where}: there is no benchmark {words[2]}"
            known = flags_of(words[1])
        elif not words[0].startswith("--"):
            continue
        for flag in set(re.findall(_FLAG, text)) - {*known, *_OTHERS_FLAGS}:
            yield f"{where}: `{text}` has the unknown flag {flag}"


def unknown_names(pages):
    """Paths in the repository, and names such as `h3.Latents.load` and `pipe.edit`."""
    owners = {"pipe": h3.Pipeline, "clip": h3.Clip, "job": h3.Job}
    for where, text in (code for page in pages for code in page.code):
        if re.fullmatch(r"(h3|tests|scripts|configs|docs|examples)/[\w./*-]*", text) and not any(ROOT.glob(text)):
            yield f"{where}: there is no {text}"
        for name in re.findall(r"(?<![\w./-])h3(?:\.[A-Za-z_]\w*)+", text):
            try:
                resolve_name(name)
            except (ImportError, AttributeError):
                yield f"{where}: there is no {name}"
        for owner, name in re.findall(r"(?<![\w./-])(pipe|clip|job)\.(?!mp4|mov)([a-z_]+)", text):
            if not hasattr(owners[owner], name) and not _sets(owners[owner], name):
                yield f"{where}: h3.{owners[owner].__name__} has no {name}"
    for page in pages:
        for name, path in re.findall(r"`(\w+)`\s+in\s+`([\w/]+\.py)`", page.text):
            source = (ROOT / path).read_text(encoding="utf-8") if (ROOT / path).exists() else ""
            if not re.search(rf"(def |class |\n){name}\b", source):
                yield f"{page.name}: {path} does not define {name}"


def _sets(kind, name):
    return name in kind.__init__.__code__.co_names or name in getattr(kind, "__annotations__", ())


def undocumented_flags(pages):
    """A flag stands on a page that names a command which takes it. An order's field counts as its flag."""
    fields = {name for kind in (h3.Request, h3.Edit, h3.Extend, h3.Upscale, h3.Story) for name in kind.model_fields}
    users = {}
    for name in commands():
        if not any(_has(page, f"h3 {name}") for page in pages):
            yield f"No page names h3 {name}"
        for flag, option in flags_of(name).items():
            users.setdefault((flag, option.name), []).append(name)
    for (flag, field), names in users.items():
        spellings = [flag, *([field] if field in fields and flag == f"--{field.replace('_', '-')}" else [])]
        spellings += ["-o"] if flag == "--output" else []
        about = [page for page in pages if any(_has(page, f"h3 {name}") for name in names)]
        if not any(_has(page, spelling) for page in about for spelling in spellings):
            yield f"No page that names h3 {' or '.join(names)} has {flag}"


def undocumented_settings(pages, settings):
    """A key stands whole, as `mp4.crf`, or alone on a page that names its table."""
    for *tables, key in _keys(settings):
        whole = ".".join([*tables, key])
        about = [page for page in pages if _has(page, tables[-1])] if tables else pages
        if not any(_has(page, key) for page in about if tables or page.name.endswith("settings.md")):
            yield f"No page has the setting {whole}"


def undocumented_variables(pages):
    paths = (path for path in (ROOT / "h3").rglob("*.py") if not path.is_relative_to(ROOT / "h3/bench"))
    source = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    for name in sorted(set(re.findall(r'"(H3_[A-Z_]+)"', source))):
        if not any(_has(page, name) for page in pages):
            yield f"No page has the variable {name}"


def tables_in(table):
    """This class of settings, and those within it."""
    inner = [kind for entry in table.model_fields.values() for kind in _tables(entry)]
    return [table, *(kind for each in inner for kind in tables_in(each))]


def _keys(table):
    for name, entry in table.model_fields.items():
        yield from [[name, *key] for inner in _tables(entry) for key in _keys(inner)] or [[name]]


def _tables(entry):
    kinds = (entry.annotation, *get_args(entry.annotation))
    return [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]


def _has(page, words):
    return re.search(rf"(?<![\w-]){re.escape(words)}(?![\w-])", page.all_code)
