"""Follow docs/guide.md as a reader would, and draw what comes of it: python scripts/picture_guide.py [FOLDER].

Clips that FOLDER holds from an earlier run are drawn again without being made again.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from h3.editing.takes import strip
from h3.media import read_clip

DOCS = Path(__file__).resolve().parents[1] / "docs"
PICTURES = {
    "first": ["ball.mp4"],
    "prompt": ["square.mp4"],
    "character": ["hero.mp4"],
    "sound": ["danced.mp4"],
    "fix": ["ball.mp4", "fixed.mp4"],
    "film": ["film.mp4"],
    "finish": ["draft-2.mp4", "final.mp4"],
    "python": ["white.mp4"],
    "batch": ["night/red-1.mp4", "night/red-2.mp4", "night/blue.mp4", "night/longer.mp4"],
}


def follow(folder: Path) -> None:
    """A file's name is the last one that the text before its block mentions."""
    programs = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}
    environment = os.environ | {"H3_MODEL": "demo", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    guide = (DOCS / "guide.md").read_text(encoding="utf-8")
    for block in re.finditer(r"^```(\w+)\n(.*?)^```", guide, re.MULTILINE | re.DOTALL):
        language, text = block.groups()
        if language in programs:
            subprocess.run([*programs[language], text], cwd=folder, env=environment, check=True)
        else:
            name = re.findall(rf"`(\w+\.{language})`", guide[: block.start()])[-1]
            (folder / name).write_text(text, encoding="utf-8")


def draw(folder: Path) -> None:
    (DOCS / "guide").mkdir(exist_ok=True)
    for picture, names in PICTURES.items():
        rows = [strip(read_clip(folder / name)[0], name) for name in names]
        sheet = Image.new("RGB", (max(row.width for row in rows), sum(row.height for row in rows)))
        for row, top in zip(rows, np.cumsum([0, *(row.height for row in rows)]), strict=False):
            sheet.paste(row, (0, int(top)))
        sheet.quantize(128, dither=Image.Dither.NONE).save(DOCS / "guide" / f"{picture}.png", optimize=True)


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(sys.argv[1] if sys.argv[1:] else scratch)
    if not all((folder / name).exists() for names in PICTURES.values() for name in names):
        follow(folder)
    draw(folder)
