"""Job files, as people save them."""

import csv
import io
import json
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from h3 import InputError
from h3.batch import jobfile
from h3.batch.named_jobs import read_jobs

FOX, CAT = 'A fox, in "snow"', "Un chat à Zürich"
EXPECTED = [("a", FOX, 4.5, 7), ("b", CAT, 5, None)]
A, B = json.dumps({"id": "a", "prompt": FOX, "seconds": 4.5, "seed": 7}), f'{{"id": "b", "prompt": "{CAT}"}}'
CELL = '"A fox, in ""snow"""'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("jobs")


def read(folder, name, content, **defaults):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_jobs(folder / name, folder / "cache", defaults)


@pytest.mark.parametrize("saved", [str, lambda t: "\ufeff" + t.replace("\n", "\r\n"), lambda t: t.replace("\n", "\r")])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("j.jsonl", f"{A}\n{B}"),
        ("j.jsonl", f'{{"format": 1}}\n\n# shots\n  {A},\n\ufeff{B}  // the last\n\n'),
        ("j.json", json.dumps([json.loads(A), json.loads(B) | {"seed": None, "notes": "x"}], indent=2)),
        ("j.txt", f"```json\n{A}\n{B}\n```"),
        ("j.csv", f"id,prompt,seconds,seed\na,{CELL},4.5,7\nb,{CAT},,\n"),
        ("j.CSV", f"Shot list,,,\n\nID, Prompt, Seconds, Seed,\na, {CELL}, 4.5, 7.0,\n,,,,\n# later\nb, {CAT}\n"),
        ("j.csv", f"sep=;\nid;prompt;seconds;seed;Notes\na;{CELL};4,5;7;x\nb;{CAT};;;\n"),
        ("j.csv", f",id,prompt,seconds,seed,format\n0,a,{CELL},4.5,7,1\n,id,prompt,seconds,seed,format\n1,b,{CAT},,,1"),
        ("j.txt", f"id\tprompt\tseconds\tseed\na\t{FOX}\t4.5\t7\nb\t{CAT}\t\t\n"),
    ],
)
def test_every_way_of_saving_gives_the_same_jobs(folder, name, content, saved):
    jobs = read(folder, name, saved(content))
    assert [job.error for job in jobs] == [None, None]
    assert [(job.id, job.request.prompt, job.request.seconds, job.request.seed) for job in jobs] == EXPECTED


@pytest.mark.parametrize(("name", "header"), [("p.txt", ""), ("p", "# format: 1\n"), ("p.csv", "prompt\n")])
def test_one_prompt_a_line(folder, name, header):
    jobs = read(folder, name, f"{header}{FOX}\n\n# not this\n  #1 fan\u2028of cats \n[Shot 1] A dog\n", steps=4)
    assert [job.request.prompt for job in jobs] == [FOX, "#1 fan\u2028of cats", "[Shot 1] A dog"]
    assert [job.line - bool(header) for job in jobs] == [1, 4, 5] and {job.request.steps for job in jobs} == {4}


prompts = st.lists(st.text('ab ,;\t"\n#{}[]\\é猫', min_size=1).map(str.strip).filter(bool), min_size=1, max_size=5)


@example(["#", "# a"], "\t")
@example(["#"], "\t")
@example(["#\t;"], ",")
@given(prompts, st.sampled_from(",;\t"))
def test_prompts_survive_csv_and_json(folder, texts, delimiter):
    rows = [{"prompt": text, "seed": seed} for seed, text in enumerate(texts)]
    # Unquoted, a line that starts with "# " is a comment.
    quoting = csv.QUOTE_ALL if any(re.match(r"#+ ", text) for text in texts) else csv.QUOTE_MINIMAL
    writer = csv.DictWriter(table := io.StringIO(), ["prompt", "seed"], delimiter=delimiter, quoting=quoting)
    writer.writeheader()
    writer.writerows(rows)
    for name, content in (("h.csv", table.getvalue()), ("h.jsonl", "\n".join(map(json.dumps, rows)))):
        assert [job.request.prompt for job in read(folder, name, content)] == texts


def test_a_comment_that_could_be_a_job_is_named(folder, caplog):
    jobs = read(folder, "c.csv", "prompt,seed\n# A note\n# A fox,1\nA dog,2")
    assert [job.request.prompt for job in jobs] == ["A dog"]
    assert [record.message[:31] for record in caplog.records] == ["Line 3 is skipped as a comment."]


@given(st.text('{}[]":,\n# aprompt1', max_size=60), st.sampled_from(["f.jsonl", "f.csv", "f.txt"]))
def test_any_text_gives_jobs_or_an_input_error(folder, text, name):
    try:
        jobs = read(folder, name, ("prompt,id\n" if name == "f.csv" else "") + text)
    except InputError:
        return
    assert all(bool(job.error) != bool(job.request) for job in jobs) and len({job.id for job in jobs}) == len(jobs)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"prompt": "cut off', "Not valid JSON"),
        ('{"prompt": "x"}, "seed": 3}', "More follows"),
        ('{\n  "prompt": "x"\n  "references": [\n    {"path": "a"}\n  ]\n}', "line 4, column 3"),
        ("A bare prompt", "JSON object"),
        ('{"prompt": "x", "prompt": "y"}', "given twice"),
        ('{"promt": "x"}', "prompt"),
        ('{"prompt": "x", "seconds": 99}', "at most 15"),
        ('{"prompt": "x", "id": "A"}', "taken by line 1"),
        ('{"prompt": "x", "id": "../up"}', "names a file"),
        ('{"prompt": "x", "id": 1.10}', "text or a whole number"),
        (json.dumps({"prompt": "x", "id": "猫" * 70}), "200 bytes"),
        ('{"prompt": "x", "task": "fl2va"}', "conditions"),
    ],
)
def test_a_bad_object_fails_alone(folder, bad, cause):
    first, job, last = read(folder, "j.jsonl", f"{A}\n{bad}\n{B}")
    assert first.request and last.request and (job.line, last.line) == (2, 3 + bad.count("\n"))
    assert cause in job.error


@pytest.mark.parametrize(
    ("bad", "cause"),
    [("1,A fox, unquoted", "under no column"), ('1,"Hi" she says', "quote"), ("1.2E+18,x", "seed"), ("1,", "prompt")],
)
def test_a_bad_row_fails_alone(folder, bad, cause):
    first, job, last = read(folder, "j.csv", f'seed,prompt\n1,"two\nlines"\n{bad}\n2,A cat')
    assert first.request and last.request and (job.line, last.line) == (4, 5) and cause in job.error


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("j.txt", "\n# nothing\n", "holds no jobs"),
        ("j.csv", "prompt\n", "holds no jobs"),
        ("j.csv", "id,text\na,b", "no header"),
        ("j.csv", "prompt,secnds\na,5", "line 1 has the unknown column 'secnds'. Did you mean 'seconds'?"),
        ("j.csv", "prompt,seed,Seed\na,1,2", "'seed' twice"),
        ("j.csv", 'prompt,seed\n"a,1\nb,2\n', "quote on line 2"),
        ("j.txt", "A fox\nCafé".encode("cp1252"), "line 2 is not UTF-8"),
        ("j.txt", "A fox".encode("utf-16-le"), "not UTF-8"),
        ("j.txt", "integrated_multimodal_description: A fox\n\noverall_soundscape: Wind", "line 3 is part of"),
        ("j.xlsx", b"PK", "save it as CSV"),
        ("j.jsonl", '{"format": 2}\n{"prompt": "x"}', "format 2"),
        ("j.txt", "# format: 2\nA fox", "format 2"),
        ("j.csv", "a,A red ball\nb,A blue square\nid,prompt\nk,A green ball", "line 1 looks like a job"),
        ("j.csv", "id,prompt\na,A red ball\nid,promt\nb,A fox", "line 3 has the unknown column 'promt'"),
        ("j.txt", "id,promt,seed\na,A red ball,3", "unknown column 'promt'"),
        ("j.txt", "id\tseed\na\t3", "no column called prompt"),
        ("j.json", '[{"prompt": "a"}, {"prompt": "b",}, {"prompt": "c"}]', "cannot be known"),
        ("j.json", '[{\n "prompt": "a",\n}, {\n "prompt": "b"\n}]', "cannot be known"),
        ("j.json", '[{"prompt: "a"}, {"prompt": "b"}]', "cannot be known"),
        ("j.csv", "prompt\nx" + "\n" * 50, "over 50 lines"),
        ("j.txt", "x\n" * 11, "over 10 jobs"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(folder, name, content, cause, monkeypatch):
    monkeypatch.setattr(jobfile, "MAX_JOBS", 10)
    monkeypatch.setattr(jobfile, "MAX_LINES", 50)
    with pytest.raises(InputError, match=f"{name}: .*{re.escape(cause)}"):
        read(folder, name, content)


def test_paths_start_from_the_file(folder):
    (folder / "in").mkdir()
    for name in ("in/a.png", "style.safetensors"):
        (folder / name).touch()
    table = "prompt,First frame,Ref 1,Ref 2,lora,aspect\nx,in\\a.png,,,style.safetensors:0.5|known,16:09:00\n"
    first, second = read(folder, "j.csv", table + 'y,,a.png | /b.png,"[{""path"": ""c.mp4"", ""start"": 2}]"')
    assert first.request.first_frame == folder / "in/a.png" and first.request.aspect == "16:9"
    assert first.request.loras == (f"{folder}/style.safetensors:0.5", "known")
    found = [(str(file.path), file.start) for file in second.request.references]
    assert found == [(f"{folder}/a.png", 0), ("/b.png", 0), (f"{folder}/c.mp4", 2)]


def test_a_made_id_outlasts_lines_added_above_it(folder):
    lines = ['{"prompt": "A fox!", "seconds": 6}', '{"prompt": "A fox!"}', '{"prompt": "A fox!"}']
    before = [job.id for job in read(folder, "j.jsonl", "\n".join(lines[1:]))]
    after = [job.id for job in read(folder, "j.jsonl", "\n".join(lines))]
    assert after[1:] == before and len(set(after)) == 3
    assert before == ["a-fox-54fa13", "a-fox-54fa13_2"]  # users' folders are named by this, in every release


def test_a_made_id_does_not_depend_on_how_the_job_was_typed(folder):
    def made_id(prompt, seconds):
        body = {"task": "t2va", "prompt": prompt, "target": {"duration_seconds": seconds}}
        return read(folder, "j.json", json.dumps(body))[0].id

    assert made_id("Un café", 8) == made_id("Un\xa0cafe\u0301", 8.0) != made_id("Un café", 9)


def test_a_request_body_gives_a_job_for_each_output(folder):
    condition = {"type": "image", "uri": "a.png", "role": "keyframe", "frame_index": 0}
    body = {"id": "x", "task": "fl2va", "prompt": "A fox", "conditions": [condition], "n": 2, "flow_shift": 8}
    jobs = read(folder, "body.json", json.dumps(body, indent=2), steps=3)
    assert [(job.id, job.request.seed, job.request.steps) for job in jobs] == [("x-0", 42, 3), ("x-1", 43, 3)]
    assert jobs[0].request.first_frame == folder / "a.png" and jobs[0].overrides == {"video_shift": 8}


def test_flags_give_way_to_a_bodys_size_and_to_sglangs_names(folder):
    (folder / "wash.safetensors").touch()
    body = {"task": "t2va", "prompt": "A fox", "width": 64, "height": 32, "enhance_prompt": False, "seed": [9, 2]}
    flags = {"short_edge": 256, "loras": ["ink"], "expand": True, "sampler": "er_sde"}
    jobs = read(folder, "body.json", json.dumps(body | {"lora": {"path": "wash.safetensors", "scale": 2}}), **flags)
    assert [job.request.seed for job in jobs] == [9, 2]
    request = jobs[0].request
    assert (request.width, request.short_edge, request.expand, request.sampler) == (64, None, False, "er_sde")
    assert request.loras == (f"{folder / 'wash.safetensors'}:2.0",)


def test_flags_fill_in_what_a_request_body_lacks_and_do_not_rename_it(folder):
    flags = {"seconds": 8, "aspect": "1:1", "short_edge": 256, "steps": 3, "seed": 5, "loras": ["ink"], "expand": True}

    def job(defaults, **fields):
        (found,) = read(folder, "body.json", json.dumps({"task": "t2va", "prompt": "A fox", **fields}), **defaults)
        return found

    def taken(**fields):
        return {name for name, value in job(flags, **fields).request if name in flags and value in filled}

    filled = [*flags.values(), ("ink",)]
    assert taken() == taken(target={"short_edge": None}, seed=None) == set(flags)
    assert taken(seconds=6, target={"aspect_ratio": "auto"}) == set(flags) - {"seconds", "aspect"}
    target = {"duration_seconds": 6, "aspect_ratio": "16:9", "short_edge": 768}
    assert taken(target=target, num_inference_steps=9, seed=0, loras=[], expand=False) == set()
    assert "target" in job(flags, target="wide").error
    assert job(flags).id == job({}).id


def said(jobs, *names):
    return [(job.id, *(getattr(job.request, name) for name in names)) for job in jobs]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("j.csv", "id,prompt,seed,steps\na,A ball,700,2\nsteps,Seed,prompt,id\n3,800,A fox,b"),
        ("j.csv", "prompt,id,seed,steps\nA ball,a,700,2\n\n\ufeffid;prompt;steps;seed\nb;A fox;3;800"),
        ("j.txt", "Shot list\n,id,prompt,seed,steps\n0,a,A ball,700,2\n1,b,A fox,800,3"),
        (
            "j.md",
            "| id | prompt | seed | steps |\n|---|:--|---|---|\n| a | A ball | 700 | 2 |\n| b | A fox | 800 | 3 |",
        ),
        ("j.csv", 'format,id,prompt,seed,steps\n1,a,A ball,700.0,2\n1.0,b,A fox,800,"3"  '),
    ],
)
def test_a_header_is_known_wherever_it_stands(folder, name, content):
    assert said(read(folder, name, content), "prompt", "seed", "steps") == [
        ("a", "A ball", 700, 2),
        ("b", "A fox", 800, 3),
    ]


def test_a_columns_name_in_a_prompt_makes_no_header(folder):
    prompts = ["Prompt 1", "A prompt, polite waiter", "A seed, a sprout, seconds later a tree", "Steps"]
    assert [job.request.prompt for job in read(folder, "j.txt", "\n".join(prompts))] == prompts
    table = "id;prompt\n" + "\n".join(f"seed{number};{prompt}" for number, prompt in enumerate(prompts))
    assert [job.request.prompt for job in read(folder, "j.csv", table)] == prompts


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ('id,prompt\na,"A red ball\nb,A blue square\nc,A ball of 12"', "Lines 2 to 4 look like rows"),
        ('prompt,id\n"A red ball,a\nA ball of 12",b', "Lines 2 to 3 look like rows"),
        ("A red ball\nprompt\nThe fox", "Line 1 is above the header"),
        ("a,A red ball,\nid,prompt,seed\nk,A fox,", "Line 1 is above the header"),
        ('sep=,\n# shots\n,\nid,prompt\na,"A ball, red\n\nIt bounces\nThen, it stops"', None),
    ],
)
def test_lines_that_may_be_lost_jobs_are_named(folder, caplog, content, warning):
    assert len(read(folder, "j.csv", content)) == 1
    assert warning in caplog.text if warning else not caplog.text


@pytest.mark.parametrize("content", ["id,prompt,seconds,seed\na,A ball,4,5,", "id,prompt,notes\na,A ball, bouncing,"])
def test_a_row_with_a_cell_too_many_fails_though_it_is_empty(folder, content):
    assert "under no column" in read(folder, "j.csv", content)[0].error


def test_an_inch_mark_changes_nothing_in_later_rows(folder):
    jobs = read(folder, "j.csv", 'id,prompt\na,A 12" ball\n# b,A square\nc,"A ""fox"" \n# runs  \nid,prompt\nfar"')
    assert said(jobs, "prompt") == [("a", 'A 12" ball'), ("c", 'A "fox" \n# runs  \nid,prompt\nfar')]


def test_numbered_columns_give_the_order(folder):
    (job,) = read(folder, "j.csv", "prompt,ref 10,ref 2,ref 1\nx,c.png,b.png,a.png")
    assert [file.name for file in job.reads] == ["a.png", "b.png", "c.png"]


def test_a_key_given_twice_costs_one_job_of_an_array_on_one_line(folder):
    jobs = read(folder, "j.json", '[{"prompt": "a"}, {"prompt": "b", "seed": 1, "seed": 2}, {"prompt": "c"}]')
    assert [job.error or job.request.prompt for job in jobs] == ["a", "'seed' is given twice.", "c"]


@pytest.mark.parametrize(
    ("typed", "seed"),
    [("42.0", 42), ("1e6", 10**6), ("123456789012.0", 123456789012), (str(2**64 - 1), 2**64 - 1)]
    + [(typed, None) for typed in ("1.23E+17", "1.23E+11", "12345678901234567.0", "1.000", "1.234", "4.5")],
)
def test_a_seed_is_exact_or_refused_in_every_format(folder, typed, seed):
    files = {
        "j.csv": f"prompt,seed\nx,{typed}",
        "j.jsonl": f'{{"prompt": "x", "seed": {typed}}}',
        "body.json": f'{{"task": "t2va", "prompt": "x", "seed": {typed}}}',
    }
    for name, content in files.items():
        (job,) = read(folder, name, content)
        assert job.request.seed == seed if seed else job.error.startswith("seed")


def test_two_spellings_of_an_accent_are_one_id(folder):
    assert "taken by line 2" in read(folder, "j.csv", "id,prompt\ncaf\xe9,x\nCafe\u0301,y")[1].error


@pytest.mark.parametrize("stated", ['{"format": "1"}', '{"format": 1.0}', '# format = "1"'])
def test_the_format_may_be_typed_as_text(folder, stated):
    assert said(read(folder, "j.jsonl", f"{stated}\n{B}"), "prompt") == [("b", CAT)]


def test_guides_and_sound_start_from_the_file_and_tell_automatic_ids_apart(folder):
    lines = [{"prompt": "x", "guides": [{"source": "a.png", "at": at}, "b.png@2"], "sound": "c.wav"} for at in (0, 1)]
    first, second = read(folder, "j.jsonl", "\n".join(map(json.dumps, lines)))
    (row,) = read(folder, "j.csv", "prompt,Guide 2,Guide 1,sound\nx,b.png@2,a.png@1,c.wav")
    assert first.reads == row.reads == [folder / name for name in ("a.png", "b.png", "c.wav")]
    assert row.id == second.id and not second.id.startswith(first.id)


def test_no_break_spaces_in_a_prompt_stay_and_are_named(folder, caplog):
    jobs = read(folder, "j.txt", "Un chat\xa0!\nA\xa0fox")
    assert jobs[1].request.prompt == "A\xa0fox" and "Line 2 has no-break spaces in its prompt." in caplog.text
