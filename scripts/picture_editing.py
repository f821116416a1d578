"""Draw the manual's picture of editing on the demo model: python scripts/picture_editing.py docs/editing.png."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import h3
from h3.editing.takes import strip

pipe = h3.Pipeline.from_pretrained("demo")
request = h3.Request(prompt="A red ball moves to the right with a low tone", seconds=4, seed=0)
take = pipe.generate(request)
low = Image.fromarray(np.roll(take.frames[64], 22, axis=0))
clips = {
    "A take": take,
    "With a guide at 2.7 s, the fourth picture, that shows the ball lower": pipe.generate(
        request.replace(guides=[h3.Guide(low, at=64 / 24)])
    ),
    "A retake from 1.5 to 3 s, which fits what lies on each side": pipe.edit(take, during=(1.5, 3), seed=1),
    "Extended by 4 s": pipe.extend(take, seconds=4, seed=1),
    "Upscaled to 320x192, shown at half size": pipe.upscale(take, short_edge=192),
}
rows = []
for title, clip in clips.items():
    small = np.stack([np.asarray(Image.fromarray(frame).resize((160, 96))) for frame in clip.frames])
    rows.append(np.asarray(strip(small, title)))
Image.fromarray(np.concatenate(rows)).save(Path(sys.argv[1]), optimize=True)
