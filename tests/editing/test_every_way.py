"""Every kind of change under each preset, with a user's sampler, and on several ranks."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

import h3
from h3.checkpoint.loras.known import known_loras
from h3.stages.samplers import euler
from tests.editing.takes import REQUEST, changed, ends, names, write_foreign
from tests.parallel.ranks import on_ranks
from tests.support import loras
from tests.support.clips import open_model
from tests.support.samples import stereo
from tests.support.upscalers import write_small_upscaler

SHORT = REQUEST.replace(seconds=0.9, width=32)
SHOTS = [{"prompt": "Dawn", "seconds": 0.9}, {"prompt": "Noon", "seconds": 0.7, "join": "continue"}]
STORY = h3.Story(shots=SHOTS, width=32, height=32, seed=1)


@pytest.mark.parametrize("preset", ["fast", "fastest", "quick", "turbo", "turbo4"])
def test_every_preset(checkpoint, take, tmp_path, jobs, preset):
    for known in known_loras():
        if known.preset and known.variant == "fl2va":
            loras.write_lora(loras.draw(checkpoint, only="to_q"), tmp_path / known.name)
    pipe = open_model(checkpoint, preset=preset, files={"loras": tmp_path})
    edited = pipe.edit(take, during="0.8-1.2", context=0, steps=2)
    assert ends(changed(edited.latents.video, take.latents.video, 1)) == (6, 9)
    film = pipe.story(STORY.replace(steps=2, folder="kept"))
    assert torch.equal(pipe.story(STORY.replace(steps=2, folder="kept")).latents.video, film.latents.video)
    larger = pipe.upscale(pipe.extend(film, seconds=0.5, steps=2), short_edge=64, steps=2)
    assert larger.frames.shape == (56, 64, 64, 3)
    assert [len(job.recipe.loras) for job in jobs] == [preset.startswith("turbo")] * 5


def test_a_users_own_sampler(pipe, take, tmp_path):
    streams = []

    def own(step):
        streams.append(step.stream)
        return euler(step)

    for order in (h3.Edit(source=take, during="0-0.2", seed=1), STORY.replace(folder="kept")):
        plain = pipe.run(order)
        assert torch.equal(pipe.run(order.replace(sampler=own)).latents.video, plain.latents.video)
    assert streams == ["picture", "sound"] * 3 and len(names(tmp_path / "kept")) == 2


def every_change(world, model, folder):
    os.chdir(folder)
    pipe, rank = open_model(model, world=world, steps=1), world.rank if world else 0
    first = pipe.generate(SHORT, output="first.mp4", keep_latents=True)
    made = [
        pipe.edit("first.mp4", during="0.3-0.5", seed=1),
        pipe.edit("../phone.mov", "A kite.", mask=np.eye(32), seed=1),
        pipe.extend("../phone.mov", "A kite.", seconds=0.5, seed=1, output="longer.mp4"),
        pipe.upscale(first.latents, short_edge=64),
        pipe.upscale(first, short_edge=64, upscaler=next(Path("../network").iterdir())),
        *(
            pipe.story(STORY.replace(sound=h3.Sound(stereo(9_000), 8_000)), output=f"film.{kind}")
            for kind in ("mp4", "wav")
        ),
    ]
    errors = []
    for order in [
        h3.Edit(source="absent.mp4" if rank == 1 else "first.mp4", keep="sound"),
        h3.Edit(source=first, during=(0, 9 if rank == 1 else 0.5)),
        h3.Edit(source=first, during=(0, 0.2 if rank == 1 else 0.5)),
        h3.Extend(source=first.latents if rank == 1 else first, seconds=0.5),
        STORY.replace(shots=SHOTS[:1]) if rank == 1 else STORY,
        STORY.replace(folder="first.mp4"),
    ] * bool(world):
        with pytest.raises(h3.InputError) as refusal:
            pipe.run(order)
        errors.append(str(refusal.value))
    made.append(pipe.story(STORY.replace(seed=None if world else 1)))
    return [(clip.frames, clip.audio) for clip in made], errors


def test_three_ranks_give_one_ranks_clips_and_share_its_errors(ten_heads, tmp_path):
    for name in ("alone", "together", "network"):
        (tmp_path / name).mkdir()
    write_foreign(tmp_path / "phone.mov", 25, size=(32, 32), rate=48_000)
    write_small_upscaler(tmp_path / "network")
    alone, _ = every_change(None, ten_heads, tmp_path / "alone")
    (first, errors), *others = on_ranks(3, every_change, ten_heads, tmp_path / "together")
    for (frames, audio), (frames_alone, audio_alone) in zip(first[:-1], alone, strict=False):
        assert np.abs(frames.astype(int) - frames_alone).max() <= 1
        np.testing.assert_allclose(audio, audio_alone, atol=1e-3)
    for clips, theirs in others:
        assert all(
            np.array_equal(a, b)
            for ours, other in zip(first, clips, strict=True)
            for a, b in zip(ours, other, strict=True)
        )
        assert [error.split(": ")[-1] for error in theirs] == [error.split(": ")[-1] for error in errors]
    causes = ["absent.mp4", "lies outside", "another source", "another source", "another source", "Cannot write"]
    assert all(cause in error for cause, error in zip(causes, errors, strict=True))
    assert names(tmp_path / "together") == names(tmp_path / "alone")
