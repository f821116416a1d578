"""What the studio works out from its form, without a browser."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from h3 import InputError, Request
from h3.media import Mp4Writer
from h3.record import Record, request_json, settings_json
from h3.serve import plan_cache
from h3.serve.ui.examples import examples
from h3.serve.ui.feed import _title
from h3.serve.ui.form import MODES, Form
from h3.serve.ui.reuse import form_of_job, form_of_mp4
from h3.serve.ui.review import review
from tests.serve.support import write_lora


@pytest.fixture
def service(open_service, media, tmp_path):
    write_lora(tmp_path / "loras/ink.safetensors")
    return open_service(media_dir=media, overrides={"files": {"loras": str(tmp_path / "loras")}})


def file(service, name, **more):
    return service.uploads.describe(service.sources.resolve(name)) | more


def dropped(service, tmp_path, request, preset):
    settings = service.catalogue.settings(preset)
    record = Record("demo", request_json(request), settings_json(settings), 32, 32, 1)
    with Mp4Writer(tmp_path / "clip.mp4", width=32, height=32, frames=1, record=record.to_json()) as writer:
        writer.write(np.zeros((1, 32, 32, 3), np.uint8))
    return service.uploads.uri(service.uploads.add([(tmp_path / "clip.mp4").read_bytes()], "clip.mp4"))


def test_the_review_shows_the_crop_that_the_model_gets(service):
    form = Form("Keyframes", {"last_frame": file(service, "wide.png")}, prompt="See <Picture 2>", aspect="9:16")
    plan, _ = review(service, form)
    assert (plan["width"], plan["height"], plan["frames"]) == (96, 160, 124)
    (shown,) = plan["inputs"]
    assert Image.open(service.planner.folder / shown["url"].removeprefix("studio/inputs/")).size == (96, 160)
    assert shown["labels"] == ["<Picture 1>"]
    assert "cropped" in plan["warnings"][0]
    assert "<Picture 2>, which no input has" in plan["warnings"][1]


def test_typing_decodes_nothing_again(service, monkeypatch):
    form = Form("References", references=[file(service, "walk.mp4")], prompt="A")
    before, _ = review(service, form)
    monkeypatch.setattr(plan_cache, "prepare_inputs", None)
    after, _ = review(service, replace(form, prompt="A much longer prompt", seed="4", preset="fastest"))
    assert after["inputs"] == before["inputs"]
    assert after["rows"] > before["rows"]


def test_a_job_that_cannot_fit_is_refused_before_it_is_queued(open_service):
    service = open_service(overrides={"memory": {"max_host": 0.5}})
    assert "host memory" in review(service, Form())[0]["error"]
    with pytest.raises(InputError, match="host memory"):
        service.submit({"prompt": "A kite"}, None)


def test_a_clip_gives_back_the_form_that_made_it(service, tmp_path):
    references = [file(service, "walk.mp4", use="video", start=0.5), file(service, "wide.png", use="all", start=0)]
    settings = {"aspect": "1:1", "preset": "fast", "seed": str(2**63), "steps": "3", "reference_size": "match"}
    form = Form("References", {}, references, "A kite", 2, loras={"ink.safetensors": 0.5}, size="64", **settings)
    second = service.submit(form.fields(), form.preset, takes=2, apart=True)[1]
    expected = replace(form, seed=str(2**63 + 1))
    assert form_of_job(service, second.id, 0) == (expected, [])
    request = service.catalogue.request(second.order.request)
    assert form_of_mp4(service, dropped(service, tmp_path, request, "fast")) == (expected, [])


def test_a_dropped_mp4_cannot_name_the_servers_files(service, media, tmp_path):
    request = Request(prompt="A kite", first_frame=media / "wide.png", loras=[write_lora(tmp_path / "own.safetensors")])
    form, notes = form_of_mp4(service, dropped(service, tmp_path, request, "exact"))
    assert (form.prompt, form.keyframes, form.loras) == ("A kite", {"first_frame": None}, {})
    assert notes == ["This server has no LoRA called own.safetensors.", "wide.png is not on this server: add it again."]
    with pytest.raises(InputError, match=r"^walk\.mp4: it holds no h3 record"):
        form_of_mp4(service, file(service, "walk.mp4")["id"])
    with pytest.raises(InputError, match=r"^wide\.png is a picture"):
        form_of_mp4(service, file(service, "wide.png")["id"])


@pytest.mark.parametrize("typed", ["", "Random ", "-1"])
def test_ways_to_ask_for_any_seed(typed):
    assert Form(seed=typed).fields()["seed"] is None


@pytest.mark.parametrize("mode", MODES)
def test_the_examples_stay_in_the_demos_words_and_title_their_clips_when_expanded(service, mode):
    picture = file(service, "wide.png")
    for words in examples("demo").values():
        form = Form(mode, {"first_frame": picture}, [picture], words)
        form.prompt = service.expand(form.fields()).prompt
        assert not [warning for warning in review(service, form)[0]["warnings"] if "does not know" in warning]
        assert _title(form.prompt) == words
