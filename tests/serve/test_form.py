"""What the studio works out from its form, without a browser."""

import random
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from PIL import Image

from h3 import InputError, Request
from h3.bench.gallery_speed import write_stand_ins
from h3.media import Mp4Writer
from h3.record import Record, request_json, settings_json
from h3.serve import plan_cache
from h3.serve.titles import title
from h3.serve.ui.examples import examples
from h3.serve.ui.form import MODES, Form, FormFile
from h3.serve.ui.reuse import form_after, form_of_job, form_of_mp4
from h3.serve.ui.review import review
from h3.serve.ui.rewrite import rewrite
from tests.serve.support import write_lora


@pytest.fixture
def service(open_service, media, tmp_path):
    write_lora(tmp_path / "loras/ink.safetensors")
    return open_service(media_dir=media, overrides={"files": {"loras": str(tmp_path / "loras")}})


def file(service, name, **more):
    found = service.uploads.describe(service.sources.resolve(name))
    return FormFile(found["id"], found["filename"], found["kind"], found["has_sound"], **more)


def notes(service, form, kind="error"):
    return [(note["at"], note["text"]) for note in review(service, form)["notes"] if note["kind"] == kind]


def dropped(service, tmp_path, request, preset):
    settings = service.catalogue.settings(preset)
    record = Record("demo", request_json(request), settings_json(settings), 32, 32, 1)
    with Mp4Writer(tmp_path / "clip.mp4", width=32, height=32, frames=1, record=record.to_json()) as writer:
        writer.write(np.zeros((1, 32, 32, 3), np.uint8))
    return service.uploads.uri(service.uploads.add([(tmp_path / "clip.mp4").read_bytes()], "clip.mp4"))


def test_the_review_shows_the_crop_that_the_model_gets_and_its_worst_warning_first(service):
    form = Form("Keyframes", {"last_frame": file(service, "wide.png")}, prompt="See <Picture 2>", aspect="9:16")
    found = review(service, form)
    assert [found["plan"][name] for name in ("width", "height", "frames")] == [96, 160, 124]
    shown = found["inputs"]["last_frame"]
    assert Image.open(service.planner.folder / shown["url"].removeprefix("studio/inputs/")).size == (96, 160)
    assert shown["labels"] == ["<Picture 1>"]
    first, *_, last = notes(service, form, "warning")
    assert first[0] == "prompt" and "<Picture 2>, which no input has" in first[1]
    assert last[0] == "last_frame" and "cropped" in last[1]


def test_typing_decodes_nothing_again(service, monkeypatch):
    form = Form("References", references=[file(service, "walk.mp4")], prompt="A")
    before = review(service, form)
    monkeypatch.setattr(plan_cache, "prepare_inputs", None)
    after = review(service, replace(form, prompt="A much longer prompt", seed="4", preset="fastest"))
    assert after["inputs"] == before["inputs"]
    assert after["plan"]["rows"] > before["plan"]["rows"]


SLIPS = [
    ("seconds", "40", "The length must be 0.5 to 15 s, not 40."),
    ("seconds", "", "The length must be a number."),
    ("seconds", "nan", 'The length must be a number, not "nan".'),
    ("seed", str(2**64), f"The seed must be 0 to {2**64 - 1}."),
    ("steps", "2.5", 'The number of steps must be a whole number, not "2.5".'),
    ("size", "0", 'The size must be a short edge such as 768, or 1344x768, not "0".'),
    ("size", "4000x4000", "The size 4000x4000 is over the limit of 4,194,304 pixels."),
    ("size", "5000", "The size 5000 is over the limit of 4,194,304 pixels."),
    ("size", "5000x32", "The size 5000x32: its shape, 156:1, is outside the model's range"),
    ("size", "100x100", "Width and height must be multiples of 16"),
    ("reference_size", "big", 'The reference edge, unless it is "match", must be a whole number'),
    ("loras", {"ink.safetensors": "half"}, 'The strength of ink.safetensors must be a number, not "half".'),
    ("loras", {"gone.safetensors": "1"}, "This server has no LoRA called 'gone.safetensors'"),
    ("preset", "slowest", "Unknown preset 'slowest'"),
    ("takes", 11, "The number of takes must be 1 to 10."),
    ("prompt", "x" * 20_001, "20,001 characters is over the limit of 20,000."),
]


def test_any_mix_of_slips_marks_just_those_fields_and_leaves_the_files_in_sight(service):
    sound = Form("References", references=[file(service, "wide.png", key="k")], prompt="A red circle")
    mixes = [[slip] for slip in SLIPS] + [random.Random(seed).sample(SLIPS, 4) for seed in range(20)]
    for mix in mixes:
        slips = {name: (typed, words) for name, typed, words in mix}
        found = review(service, replace(sound, **{name: typed for name, (typed, _) in slips.items()}))
        errors = {note["at"]: note["text"] for note in found["notes"] if note["kind"] == "error"}
        assert errors.keys() == slips.keys()
        assert all(words in errors[name] for name, (_, words) in slips.items()), errors
        assert found["inputs"]["k"]["labels"] == ["<Picture 1>"]
        assert (found["plan"] is not None) == (slips.keys() <= {"seed", "prompt"})


def test_a_files_fault_is_its_own_and_that_of_the_whole_list_is_the_lists(service):
    late, picture = file(service, "walk.mp4", start="9", key="late"), file(service, "wide.png", key="picture")
    form = Form("References", references=[late, picture], prompt="As <Video 1>")
    assert notes(service, form) == [("late", "walk.mp4: the start, 9 s, is past its end.")]
    assert not [text for _, text in notes(service, form, "warning") if "cites" in text]
    assert list(review(service, form)["inputs"]) == ["picture"]
    form.references = [file(service, "voice.wav")]
    assert [place for place, _ in notes(service, form)] == ["references"]


def test_numbers_as_users_type_them():
    fields = Form(prompt="A", seconds=" 2,5 ", steps=" 8", size="128 × 64", loras={"ink": ".5"}).fields()
    assert [fields[name] for name in ("seconds", "steps", "width", "height", "loras")] == [2.5, 8, 128, 64, ["ink:0.5"]]
    assert [Form(prompt="A", seed=typed).fields()["seed"] for typed in ("", "Random ", "-1")] == [None] * 3


def test_a_job_that_cannot_fit_is_refused_before_it_is_queued(open_service):
    service = open_service(overrides={"memory": {"max_host": 0.5}})
    ((place, refusal),) = notes(service, Form())
    assert place == "plan" and "host memory" in refusal
    with pytest.raises(InputError, match="host memory"):
        service.submit({"prompt": "A kite"}, None)


def test_a_clip_gives_back_the_form_that_made_it(service, tmp_path):
    references = [file(service, "walk.mp4", use="video", start="0.5"), file(service, "wide.png")]
    settings = {"aspect": "1:1", "preset": "fast", "seed": str(2**63), "steps": "3", "reference_size": "match"}
    settings |= {"loras": {"ink.safetensors": "0.5"}, "size": "64", "sampler": "er_sde"}
    form = Form("References", {}, references, "A kite", "2", **settings)
    (job,) = service.submit(form.fields(), form.preset, takes=2)
    assert form_of_job(service, job.id, 1) == (replace(form, seed=str(2**63 + 1)), [])
    request = service.catalogue.request(job.order.request)
    assert form_of_mp4(service, dropped(service, tmp_path, request, "fast")) == (form, [])


def test_a_clip_keeps_its_steps_and_sampler_or_warns_when_the_config_has_changed(open_service):
    service = open_service(overrides={"steps": 7, "sampler": "dpmpp_2m"})
    (job,) = service.submit({"prompt": "A kite"}, None)
    record = Record("demo", job.order.request, settings_json(service.catalogue.settings()), 160, 96, 124)
    write_stand_ins(service, job.id, 0, record.to_json())
    warning = "No preset here has its settings (audio_shift), so the clip will differ."
    for overrides, expected in (
        ({"steps": 7, "sampler": "dpmpp_2m"}, ("", "", [])),
        ({"steps": 9}, ("7", "dpmpp_2m", [])),
        ({"audio_shift": 2}, ("7", "dpmpp_2m", [warning])),
    ):
        service.close()
        service = open_service(overrides=overrides)
        for take_over in (form_of_job, form_after):
            form, said = take_over(service, job.id, 0)
            assert (form.steps, form.sampler, said) == expected


def test_a_dropped_mp4_cannot_name_the_servers_files(service, media, tmp_path):
    request = Request(prompt="A kite", first_frame=media / "wide.png", loras=[write_lora(tmp_path / "own.safetensors")])
    form, said = form_of_mp4(service, dropped(service, tmp_path, request, "exact"))
    assert (form.prompt, form.loras) == ("A kite", {})
    assert form.keyframes == {"first_frame": FormFile("", "wide.png", "missing")}
    assert said == ["This server has no LoRA called own.safetensors."]
    assert notes(service, form) == [("first_frame", "wide.png is not on this server: add it again.")]
    with pytest.raises(InputError, match=r"^walk\.mp4: it holds no h3 record"):
        form_of_mp4(service, file(service, "walk.mp4").id)
    with pytest.raises(InputError, match=r"^wide\.png is a picture"):
        form_of_mp4(service, file(service, "wide.png").id)


@pytest.mark.parametrize("mode", MODES)
def test_the_examples_stay_in_the_demos_words_and_title_their_clips_when_expanded(service, mode):
    picture = file(service, "wide.png")
    for words in examples("demo").values():
        form = Form(mode, {"first_frame": picture}, [picture], words)
        form.prompt = rewrite(service, form)[0]
        assert not [text for _, text in notes(service, form, "warning") if "does not know" in text]
        assert title(form.prompt) == words


def test_expand_carries_shots_speech_and_music_between_any_two_forms(service):
    picture = file(service, "wide.png")
    forms = [Form(), Form("References", references=[picture, file(service, "voice.wav")])]
    frames = (["first_frame"], ["last_frame"], ["first_frame", "last_frame"])
    forms += [Form("Keyframes", dict.fromkeys(names, picture)) for names in frames] + [replace(forms[0], seconds="8")]
    words = 'Shot 1: A fox says "Good morning." Shot 2: Rain falls on a lake.'
    for before, after in permutations(forms, 2):
        written = rewrite(service, replace(before, prompt=words))[0].replace("N/A", "Slow strings.")
        repaired = replace(after, prompt=rewrite(service, replace(after, prompt=written))[0])
        assert review(service, repaired)["findings"]["right"], repaired.prompt
        for kept in (
            "A fox",
            "<d>[English] Good morning.</d>",
            "[Shot 2] At",
            "Rain falls on a lake.",
            "Slow strings.",
        ):
            assert repaired.prompt.count(kept) == 1, repaired.prompt
        assert "begins from" not in repaired.prompt or "first_frame" in after.keyframes
        assert "already has H3's structure" in rewrite(service, repaired)[1][0]


def test_guides_and_a_track_have_their_own_faults_and_leave_the_labels_alone(service):
    guides = [file(service, "walk.mp4", at="soon", key="a"), file(service, "tall 猫.jpg", at="9", key="b")]
    form = Form("References", references=[file(service, "wide.png", key="r")], prompt="As <Picture 1>", guides=guides)
    form.sound = file(service, "voice.wav", start="8", key="s")
    assert dict(notes(service, form)) == {
        "a": 'The time of walk.mp4 must be a number, not "soon".',
        "b": "tall 猫.jpg: a guide at 9 s lies outside the clip, which lasts 5.17 s.",
        "s": "voice.wav: the start, 8 s, is past its end.",
    }
    assert {place: shown["labels"] for place, shown in review(service, form)["inputs"].items()} == {
        "r": ["<Picture 1>"]
    }


@pytest.mark.parametrize("side", [9000, 20_000])  # below and above Pillow's own limit
def test_one_limit_is_quoted_for_a_picture_of_any_excess(service, side):
    with pytest.raises(InputError, match=r"^huge\.pbm: .* is over the limit of 67,108,864 pixels"):
        service.uploads.add([f"P4 {side} {side} ".encode(), bytes(100)], "huge.pbm")
