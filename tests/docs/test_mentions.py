"""The manual names what there is, and nothing else. Each check is also shown to catch the fault that it is for."""

import re

import pytest
from pydantic import create_model

from h3.config.settings import Mp4Settings, Settings
from tests.docs import mentions
from tests.docs.pages import ROOT, Page, manual

PAGES = manual()
CHECKS = [
    mentions.dead_links,
    mentions.unlinked,
    mentions.unknown_flags,
    mentions.unknown_names,
    mentions.undocumented_flags,
    mentions.undocumented_variables,
]


@pytest.mark.parametrize("check", CHECKS)
def test_the_manual(check):
    assert not (faults := list(check(PAGES))), "\n".join(faults)


def test_every_setting_is_documented():
    assert not (faults := list(mentions.undocumented_settings(PAGES, Settings))), "\n".join(faults)


def test_the_pages_that_the_code_names_exist():
    sources = [path for folder in ("h3", "scripts", "examples") for path in (ROOT / folder).rglob("*.py")]
    named = {name for path in sources for name in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text(encoding="utf-8"))}
    assert len(named) > 5
    assert {name for name in named if not (ROOT / name).exists()} == set()


@pytest.mark.parametrize(
    ("check", "text", "fault"),
    [
        (mentions.dead_links, "See [this](settings.md) and [that](setings.md).", "there is no setings.md"),
        (mentions.dead_links, "| A |\n|---|\n| ![It](gone.png) |", "there is no gone.png"),
        (mentions.dead_links, "[The cache](settings.md#cache)", "settings.md has no heading #cache"),
        (mentions.dead_links, "## `h3 x`, now\n[Up](#h3-x-now) [Down](#later)", "new.md has no heading #later"),
        (mentions.unknown_flags, "Give `--seed` or `--sead 1`.", "`--sead 1` has the unknown flag --sead"),
        (mentions.unknown_flags, "`h3 export --during`", "`h3 export --during` has the unknown flag --during"),
        (mentions.unknown_flags, "`h3 make`", "there is no command h3 make"),
        (mentions.unknown_flags, "`h3 bench all`", "there is no benchmark all"),
        (mentions.unknown_names, "`h3.Latents.load(x)` or `h3.Latents.read(x)`", "there is no h3.Latents.read"),
        (mentions.unknown_names, "`pipe.settings` or `pipe.make()`", "h3.Pipeline has no make"),
        (mentions.unknown_names, "`h3/cli` or `h3/utils.py`", "there is no h3/utils.py"),
        (
            mentions.unknown_names,
            "`Story` in `h3/story.py`, `Shot` in `h3/story.py`",
            "h3/story.py does not define Shot",
        ),
    ],
)
def test_a_slip_is_found(check, text, fault):
    found = [line for line in check([*PAGES, Page("docs/new.md", text)]) if line.startswith("docs/new.md:")]
    assert [line.partition(": ")[2] for line in found] == [fault]


@pytest.mark.parametrize(
    ("check", "word"),
    [
        (mentions.undocumented_flags, "--max-queue"),
        (mentions.undocumented_flags, "h3 check-prompt"),
        (mentions.undocumented_variables, "H3_PORT"),
        (mentions.unlinked, "studio.png"),
    ],
)
def test_a_gap_is_found(check, word):
    assert any(word in fault for fault in check([Page(page.name, page.text.replace(word, "x")) for page in PAGES]))


def test_a_new_setting_is_found():
    mp4 = create_model("Mp4", __base__=Mp4Settings, grain=(int, 0))
    settings = create_model("More", __base__=Settings, sharpness=(int, 0), mp4=(mp4 | None, None))
    faults = set(mentions.undocumented_settings(PAGES, settings)) - set(mentions.undocumented_settings(PAGES, Settings))
    assert faults == {"No page has the setting mp4.grain", "No page has the setting sharpness"}
