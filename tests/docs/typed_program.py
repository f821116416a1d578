"""A user's program, which mypy checks and nothing runs. An ignored error that goes away is itself an error."""

from pathlib import Path
from typing import assert_type

import numpy as np

import h3


def right(pipe: h3.Pipeline) -> None:
    assert_type(h3.Pipeline.from_pretrained("demo", "fast", steps=30), h3.Pipeline)
    request = h3.Request(prompt="A kite", first_frame="kite.jpg", references=["me.jpg", Path("voice.wav")])
    request = request.replace(seed=1, guides=["low.png@0", h3.Guide("high.png", at=2.5)])
    clip = pipe.generate(h3.Request(prompt="A kite", references=[h3.MediaFile(path="film.mkv", start=95)]))
    assert_type(request.seconds, float)
    assert_type(clip.frames, np.ndarray)
    assert_type(pipe.sample(pipe.plan(request)), h3.Latents)
    assert_type(pipe.edit(clip, "It dives", during=(2, 3.5), output="dive.mp4").save("dive.mov"), Path)
    pipe.run(h3.Upscale(source="dive.mp4"))
    pipe.story(h3.Story(shots=["A fox wakes", h3.StoryShot(prompt="It stretches", seconds="1:30")]))
    assert_type(h3.record.Record.read("dive.mp4").to_request(), h3.Request)
    assert_type(h3.media.open_footage("film.mkv").frames, int)


def wrong(pipe: h3.Pipeline) -> None:
    h3.Pipelines()  # type: ignore[attr-defined]
    h3.Request(seconds=5)  # type: ignore[call-arg]
    h3.Request(prompt="A kite", secs=5)  # type: ignore[call-arg]
    h3.Request(prompt="A kite", seed="seven")  # type: ignore[arg-type]
    pipe.generate("A kite")  # type: ignore[arg-type]
    pipe.extend("kite.mp4", during=(2, 3))  # type: ignore[call-arg]
