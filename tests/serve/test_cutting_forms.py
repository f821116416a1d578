"""What the studio works out from its tools and its storyboard, without a browser."""

import random
from dataclasses import replace

import pytest

from h3 import InputError
from h3.bench.gallery_speed import stand_in_take, write_stand_ins
from h3.record import Record, settings_json
from h3.serve.stored_job import TakeId
from h3.serve.ui.board import Board, BoardShot, review_board
from h3.serve.ui.board_files import board_of_file
from h3.serve.ui.form import FormFile
from h3.serve.ui.reuse import form_after, form_of_job
from h3.serve.ui.tool_form import ToolForm, review_tool, tool_order


@pytest.fixture
def service(open_service, media):
    return open_service(media_dir=media)


def finished(service, job):
    order = job.order
    settings = settings_json(service.catalogue.settings())
    record = Record("demo", order.request, settings, order.width, order.height, order.frames)
    write_stand_ins(service, job.id, 0, record.to_json())
    service.store.change(job.id, lambda now: now.starting().with_take(stand_in_take(order.request["seed"])))
    return job


@pytest.fixture
def tools(service):
    (job,) = service.submit({"prompt": "A red circle", "seconds": 3, "steps": 8, "sampler": "er_sde"}, "fast")
    return ToolForm.blank(service, TakeId(finished(service, job).id, 0))


def errors(review):
    return {note["at"]: note["text"] for note in review["notes"] if note["kind"] != "warning"}


def test_a_change_is_sampled_as_its_source_was_and_says_so_when_it_is_reused(service, tools):
    order = tool_order(service, replace(tools, tool="edit"))[0]
    assert (order.preset, order.steps, order.request["sampler"]) == ("fast", 8, "er_sde")
    assert order.details["used"]["picture"] == order.details["used"]["sound"] == pytest.approx([0, 73 / 24])
    job = finished(service, service.enqueue(order))
    assert "It was not made in one go" in form_of_job(service, job.id, 0)[1][-1]
    assert form_after(service, job.id, 0)[1] == []


def test_times_as_the_page_writes_them_mean_their_own_frames(service, tools):
    for seed in range(10):
        first, end = sorted(random.Random(seed).sample(range(74), 2))
        form = replace(tools, tool="edit", start=f"{first / 24:.3f}", end=f"{end / 24:.3f}")
        assert tool_order(service, form)[0].details["fields"]["during"] == [first / 24, end / 24]


def test_each_slip_in_a_tool_stands_at_its_own_field(service, tools):
    for tool, name, typed, words in (
        ("edit", "start", "soon", 'The start must be a number, not "soon".'),
        ("edit", "end", "9", "The end must be 0 to 3.04 s, not 9."),
        ("edit", "end", "0", "The span must end after it starts."),
        ("edit", "seed", "12x", "The seed must be a whole number"),
        ("edit", "prompt", "x" * 20_001, "over the limit of 20,000"),
        ("extend", "seconds", "700", "The length must be 0.5 to 600 s, not 700."),
        ("extend", "seconds", "599", "a film lasts at most 600"),
        ("upscale", "short_edge", "64", "is no larger"),
        ("upscale", "short_edge", "2000", "The short edge must be 1 to 1440."),
        ("upscale", "refine", "0", "The strength must be above 0"),
    ):
        found = errors(review_tool(service, replace(tools, tool=tool, **{name: typed})))
        assert list(found) == [name] and words in found[name], found
    assert errors(review_tool(service, replace(tools, tool="extend", start="soon"))) == {}


def test_each_fault_of_a_board_stands_at_its_shot_its_file_or_what_the_shots_share(service):
    upload = service.uploads.uri(service.sources.resolve("wide.png"))
    late = FormFile(upload, "wide.png", "picture", key="guide", at="9")
    first, second = BoardShot("a", "A red circle", name="One (or: two)"), BoardShot("b", "A blue square")
    for shared, own, place, words in (
        ({}, {"prompt": " "}, "b-prompt", "Say what this shot should show."),
        ({}, {"seconds": "long"}, "b-seconds", "The length must be a number"),
        ({}, {"seed": "-5"}, "b-seed", "The seed must be a whole number"),
        ({}, {"guides": [replace(late, id="")]}, "guide", "wide.png is not on this server"),
        ({}, {"guides": [late], "name": "Two (or: three)"}, "b", "a guide at 9 s lies outside"),
        ({}, {"references": [replace(late, use="sound")]}, "guide", "wide.png: "),
        ({}, {"seconds": "599"}, "plan", "The shots come to 604 s"),
        ({"size": "100x100"}, {}, "size", "multiples of 16"),
        ({"loras": {"gone": "1"}}, {}, "loras", "no LoRA called 'gone'"),
    ):
        found = errors(review_board(service, Board(shots=[first, replace(second, **own)], **shared)))
        assert list(found) == [place] and words in found[place], found
    assert errors(review_board(service, Board())) == {"shots": "Add a shot."}


def test_a_storys_file_cannot_name_the_servers_files_and_opens_without_a_lora_that_is_lacking(service, media):
    text = f"references = ['{media / 'wide.png'}']\nloras = ['/own/ink.safetensors']\nshots = ['A kite']"
    board, notes = board_of_file(service, text.encode(), [])
    assert (board.references, board.loras) == ([FormFile("", "wide.png", "missing")], {})
    assert notes == ["This server has no LoRA called ink.safetensors."]
    for text, words in (("shots = ", "not TOML"), ("[[shots]]\nprompt = 'A'\nsecnds = 2", "Shot 1: Unknown field")):
        with pytest.raises(InputError, match=words):
            board_of_file(service, text.encode(), [])
