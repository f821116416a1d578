"""A name says what a thing is without its folder."""

import re
from collections import Counter
from pathlib import Path

import h3

FILES = [path for path in Path(h3.__file__).parent.rglob("*.py") if path.name != "__init__.py"]


def repeated(names):
    return [name for name, count in Counter(names).items() if count > 1]


def test_no_two_files_share_a_name():
    assert len(FILES) > 100 and repeated(path.name for path in FILES) == []


def test_no_two_public_classes_share_a_name():
    assert (
        repeated(name for path in FILES for name in re.findall(r"^class ([A-Z]\w*)", path.read_text("utf-8"), re.M))
        == []
    )
