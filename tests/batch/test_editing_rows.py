"""Edits, extensions, upscales, stories and takes, as a job file says them."""

import json

import pytest

import h3
from h3.batch.named_jobs import read_jobs
from tests.batch.folders import write_story

FLAGS = {"seconds": 8, "aspect": "1:1", "short_edge": 256, "steps": 3, "expand": True}


def read(folder, name, content, **flags):
    (folder / name).write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)))
    return read_jobs(folder / name, folder / "cache", flags)


def test_a_table_and_json_give_the_orders_of_python(tmp_path):
    write_story(tmp_path, "A ball")
    expected = [
        h3.Edit(source=tmp_path / "a.mp4", during=(2, 3.5), mask=tmp_path / "m.png", strength=0.5),
        h3.Extend(source=tmp_path / "a.mp4", seconds=8, prompt="It sleeps"),
        h3.Upscale(source=tmp_path / "a.mp4", upscaler="pixels"),
        h3.Story.load(tmp_path / "film.toml").replace(seed=7),
    ]
    table = """Story
Edit;Extend;Upscale;Story;During;Mask;Strength;Seconds;Prompt;Upscaler;Seed
a.mp4;;;;2 to 3,5;m.png;0,5
;a.mp4;;;;;;8;It sleeps
;;a.mp4;;;;;;;pixels
;;;film.toml;;;;;;;7.0"""
    objects = [
        {"edit": "a.mp4", "during": "2-3.5", "mask": "m.png", "strength": 0.5, "prompt": ""},
        {"extend": "a.mp4", "seconds": 8, "prompt": "It sleeps"},
        {"upscale": "a.mp4", "upscaler": "pixels", "edit": None},
        {"story": "film.toml", "seed": 7},
    ]
    rows, lines = read(tmp_path, "j.csv", table), read(tmp_path, "j.jsonl", objects)
    assert [job.request for job in rows] == [job.request for job in lines] == expected
    assert [job.id for job in rows] == [job.id for job in lines]
    assert [job.id[:-7] for job in rows] == ["edit-a", "extend-a", "upscale-a", "story-film"]
    write_story(tmp_path, "A fox")
    assert read(tmp_path, "j.csv", table)[3].id == rows[3].id


@pytest.mark.parametrize("table", ["upscale\nedit", "id,upscale\nextend,edit", "Upscale,Seed\nedit,\nid,prompt\na,b"])
def test_a_table_needs_no_prompts_and_a_kinds_name_may_be_an_id(tmp_path, table):
    assert read(tmp_path, "j.csv", table)[0].request == h3.Upscale(source=tmp_path / "edit")


@pytest.mark.parametrize("saved", ["3-Feb", "Feb-03", "03. Feb", "2/3/2026", "2026-02-03", "02.03.26", "2月3日", 46056])
def test_a_span_that_became_a_date_is_refused_as_one(tmp_path, saved):
    (job,) = read(tmp_path, "j.csv", f"id,edit,during\nfix,a.mp4,{saved}")
    assert job.id == "fix" and "a date" in job.error and "2 to 3" in job.error


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"edit": "a.mp4"}, "Say what to change"),
        ({"edit": "a.mp4", "during": "3-2"}, "must end after"),
        ({"edit": "a.mp4", "during": "2-3", "seconds": 4}, "'seconds' does not go with edit"),
        ({"edit": "a.mp4", "upscale": "a.mp4"}, "both edit and upscale"),
        ({"prompt": "A fox", "during": "2-3"}, "during is for a job that has a clip under edit"),
        ({"extend": ["a.mp4"]}, "extend: expected a file's path"),
        ({"extend": "a.mp4", "seed": "1.000"}, "thousands"),
        ({"upscale": "a.mp4", "takes": 2}, "Give it a seed"),
        ({"story": "gone.toml"}, "gone.toml"),
        ({"prompt": "A fox", "takes": 101}, "takes"),
        ({"prompt": "A fox", "takes": 2, "seed": 2**64 - 1}, "seed"),
        ({"prompt": "A fox", "takes": 2, "task": "t2va", "n": 2}, "not both"),
    ],
)
def test_a_bad_row_names_its_cause(tmp_path, job, cause):
    assert cause in read(tmp_path, "j.jsonl", [job])[0].error


def test_a_broken_array_cannot_hide_an_edit(tmp_path):
    with pytest.raises(h3.InputError, match="cannot be known"):
        read(tmp_path, "j.json", '[{"prompt": "a",}, {"upscale": "a.mp4"}]')


def test_flags_apply_only_where_they_make_sense(tmp_path):
    (tmp_path / "own.toml").write_text('steps = 9\nshots = ["A ball"]')
    write_story(tmp_path, "A ball")
    jobs = [{"edit": "a", "keep": "sound"}, {"extend": "a", "prompt": "x"}, {"upscale": "a"}, {"story": "film.toml"}]
    jobs += [{"story": "own.toml", "aspect": "9:16"}]
    orders = (dict(job.request) for job in read(tmp_path, "j.jsonl", jobs, **FLAGS))
    assert [[name for name in FLAGS if order.get(name) == FLAGS[name]] for order in orders] == [
        ["steps"],
        ["seconds", "steps", "expand"],
        ["steps"],
        ["steps", "expand"],
        ["short_edge", "expand"],
    ]


def test_takes_count_up_from_a_seed_and_keep_an_automatic_id(tmp_path):
    table = "id,prompt,seed,takes,upscale\na,x,5,3.0\nb,x\nc,x,,1\nd,,,,a-2\n,A fox!,,2"
    assert [(job.id, job.request.seed) for job in read(tmp_path, "j.csv", table, takes=2)] == [
        *[("a-1", 5), ("a-2", 6), ("a-3", 7), ("b-1", None), ("b-2", None), ("c", None), ("d", None)],
        *[("a-fox-54fa13-1", None), ("a-fox-54fa13-2", None)],
    ]


def test_takes_count_towards_the_limit_on_jobs(tmp_path, monkeypatch):
    monkeypatch.setattr("h3.batch.named_jobs.MAX_JOBS", 5)
    with pytest.raises(h3.InputError, match="over 5 jobs"):
        read(tmp_path, "j.txt", "A fox\nA cat", takes=3)
