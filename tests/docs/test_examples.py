"""Every example runs, or loads. reader.py says what does not, and stand_ins.py what is made smaller."""

import re
import shlex

import pytest

from h3.cli.help_examples import FIRST_STEPS, OPENINGS
from tests.docs.pages import ROOT, Block, Page, manual

PAGES = [page for page in manual() if page.blocks]
HELP = {"h3": FIRST_STEPS} | {name: opening.examples for name, opening in OPENINGS.items()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_can_be_followed(page, reader):
    for block in page.blocks:
        reader.follow(block)


@pytest.mark.parametrize("command", HELP)
def test_the_examples_in_help_run(command, reader):
    """But for those that a page has word for word, and so have run."""
    blocks = [block.text for page in PAGES for block in page.blocks if block.language == "sh"]
    done = [shlex.split(line, comments=True) for text in blocks for line in re.findall(r"(?m)^h3 .*[^\\\n]$", text)]
    lines = [line for line in HELP[command].splitlines() if shlex.split(line, comments=True) not in done]
    reader.follow(Block(f"the help of {command}", "sh", "\n".join(lines)))


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("examples/*.py")))
def test_a_program_in_examples_runs(name, reader, tmp_path):
    reader.follow(Block(f"examples/{name}", "python", (ROOT / "examples" / name).read_text(encoding="utf-8")))
    assert list(tmp_path.glob("*.mp4"))
    assert any(f"examples/{name}" in link for page in manual() for _, link in page.links)


@pytest.mark.parametrize(
    ("language", "text", "cause"),
    [
        ("sh", 'h3 generate "A ball" --sead 1', "No such option: --sead"),
        ("sh", 'h3 generate "A ball" --seconds 40', "at most 15 s"),
        ("sh", "h3 export never-made.mp4 -o master.mov", "no such file"),
        ("sh", "h3 inspect <Picture 1> dances", "Picture: No such file"),
        ("sh", "torchrun --nproc-per-node 8 scripts/batch.py jobs.jsonl --out clips", "No such option: --out"),
        ("sh", "docker run h3 serve --gpu 8", "No such option: --gpu"),
        ("sh", "h3 bench everything", "no benchmark"),
        ("sh", "make everything", "non-zero exit status"),
        ("sh", "ffmpeg -i fox.mp4 fox.mov", "cannot run ffmpeg"),
        ("python", 'h3.Request(prompt="A ball", secs=5)', "Unknown field 'secs'"),
        ("python", "from h3.m3 import Encoder", "cannot import name"),
        ("toml", "[attention]\nsparsity = 0.5", "Unknown field 'sparsity'"),
        ("toml", '[[shots]]\nwords = "A ball"', "Unknown field 'words'"),
        ("json", '{"prompt": "A ball", "length": 5}', "Unknown field 'length'"),
        ("csv", "prompt,seconds\nA ball,long", "seconds: should be"),
        ("", "h3 doctor", "Mark the block"),
    ],
)
def test_a_wrong_example_fails(language, text, cause, reader, capsys):
    (block,) = Page("new.md", f"Try this:\n\n```{language}\n{text}\n```\n").blocks
    with pytest.raises(Exception, match=r"In the block at new\.md:3") as failure:
        reader.follow(block)
    assert cause in str(failure.value) + capsys.readouterr().err
