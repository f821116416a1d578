"""Bad input gets a clear error before any weights load, and nothing is overwritten."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import h3
from h3.editing.edit_plan import plan_edit
from h3.editing.upscale_plan import plan_upscale
from h3.latents import OwnSound
from tests.editing.takes import REQUEST, facts, names
from tests.media.samples import write
from tests.support.samples import picture, stereo


@pytest.mark.parametrize(
    ("kind", "fields", "words"),
    [
        ("edit", {}, "Say what to change"),
        ("edit", {"during": "2-3"}, "2 s to 3 s, lies outside The clip, which lasts 2.33 s"),
        ("edit", {"during": "9-"}, "9 s to the end, lies outside"),
        ("edit", {"mask": np.ones((32, 32))}, "32x32, which is another shape than the clip's 64x32"),
        ("edit", {"mask": np.ones((9, 32, 64))}, "the mask lasts 0.38 s"),
        ("edit", {"mask": np.zeros((32, 64))}, "The mask is black"),
        ("edit", {"mask": "absent.png"}, "absent.png"),
        ("edit", {"mask": np.ones((32, 64)), "keep": "picture"}, "cannot go with keeping the picture"),
        ("edit", {"strength": 1.5}, "strength: "),
        ("edit", {"durign": "1-2"}, "Did you mean 'during'"),
        ("edit", {"keep": "sound", "guides": h3.Guide(picture(8, 8), 9)}, "A guide at 9 s lies outside"),
        ("edit", {"keep": "sound", "output": "out.avi"}, "must end in .mp4"),
        ("extend", {"seconds": 599}, "a film lasts at most 600"),
        ("extend", {"seconds": 1, "guides": h3.Guide(picture(8, 8), 3)}, "a guide at 3 s lies outside"),
        ("extend", {"sound": "absent.wav"}, "absent.wav"),
        ("upscale", {"short_edge": 32}, "is 64x32 already"),
        ("upscale", {"short_edge": 2160}, "1440"),
        ("upscale", {"short_edge": 64, "upscaler": "absent.safetensors"}, "absent.safetensors"),
    ],
)
def test_a_bad_order(pipe, take, no_weights, tmp_path, kind, fields, words):
    with pytest.raises(h3.InputError, match=words):
        getattr(pipe, kind)(take, **{"output": "out.mp4"} | fields)
    assert names(tmp_path) == []


def test_a_bad_source(pipe, take, foreign, no_weights, tmp_path):
    picture(64, 32).save("still.png")
    write(tmp_path / "song.wav", sound=stereo(8_000), audio={"codec": "pcm_s16le"})
    Path("junk.safetensors").write_text("junk")
    replace(take.latents, own_sound=OwnSound(stereo(8), 0)).save("rate.safetensors")
    for source, words in [
        (replace(take.latents, video=take.latents.video[:3]), "do not fit"),
        (replace(take.latents, record=replace(take.record, model="demo")), "made with demo, and do not fit"),
        (replace(take.latents, record=replace(take.record, edits=[{"kind": "story"}])), "damaged at 'edits'"),
        (foreign, "phone.mov was not made by h3, so it has no prompt"),
        ("still.png", "still.png: it is a still picture"),
        ("song.wav", "song.wav: it is a sound"),
        ("absent.mp4", "absent.mp4"),
        ("junk.safetensors", "not a file of latents"),
        ("rate.safetensors", "its own sound is damaged"),
        (take.frames, "expected a Clip, Latents or a file's path, not ndarray"),
    ]:
        with pytest.raises(h3.InputError, match=words):
            pipe.edit(source, strength=0.5)


def test_a_span_or_a_film_too_long_for_one_run(pipe):
    film, geometry = facts(17 * 40 + 5), pipe.models.configs.geometry
    with pytest.raises(h3.InputError, match="Give a shorter span"):
        plan_edit(h3.Edit(source="a.mp4", keep="picture"), film, geometry)
    with pytest.raises(h3.InputError, match="upscales at most 15 s"):
        plan_upscale(h3.Upscale(source="a.mp4"), film, geometry)


def test_a_fault_in_the_last_shot_is_found_first(pipe, no_weights, tmp_path):
    shots = ["Dawn.", {"prompt": "Noon.", "name": "lunch", "join": "continue", "guides": "absent.png@1"}]
    with pytest.raises(h3.InputError, match=r"Shot 2 \('lunch'\): absent.png"):
        pipe.story(h3.Story(shots=shots, short_edge=32), output="out.mp4")
    assert names(tmp_path) == []


@pytest.mark.parametrize(
    "arguments",
    [
        "edit a.mp4 --keep sound -o a.mp4",
        "edit a.mp4 --keep sound -o link.mp4",
        "edit a.mp4 --mask b.mp4 -o b.mp4",
        "extend a.mp4 -o ./a.mp4",
        "extend a.mp4 --guide b.mp4@0 -o b.mp4",
        "upscale a.mp4 -o a.mp4",
        "export a.mp4 -o a.mp4",
        "story --prompt Dawn --sound a.mp4 -o a.mp4",
        "generate --from a.mp4 -o a.mp4",
        "generate Dawn --sound a.mp4 -o a.mp4",
        "generate Dawn --ref a-2.mp4 --takes 2 -o a.mp4",
    ],
)
def test_no_command_replaces_its_own_source(command, saved, no_weights, arguments):
    for name in ("a.mp4", "b.mp4", "a-2.mp4"):
        shutil.copy(saved, name)
    Path("link.mp4").symlink_to("a.mp4")
    status, _, errors = command(*arguments.split())
    assert status == 2 and "would replace its own input" in errors


def test_a_contact_sheet_does_not_replace_a_keyframe(pipe, no_weights):
    picture(64, 32).save("out-takes.jpg")
    with pytest.raises(h3.InputError, match="would replace its own input"):
        pipe.takes(REQUEST.replace(first_frame="out-takes.jpg"), 2)


def test_an_edit_spares_its_sources_references_and_latents(pipe, take, saved):
    shutil.copy(saved, "a.mp4")
    before = Path(shutil.copy(saved.with_suffix(".latents.safetensors"), "a.latents.safetensors")).read_bytes()
    request = take.record.request | {"references": [str(Path("a.mp4").absolute())]}
    with pytest.raises(h3.InputError, match="would replace its own input"):
        pipe.edit(replace(take.latents, record=replace(take.record, request=request)), keep="sound", output="a.mp4")
    pipe.edit("a.latents.safetensors", keep="sound", output="a.mp4", keep_latents=True)
    assert Path("a.latents.safetensors").read_bytes() == before and Path("a.2.latents.safetensors").exists()
