"""Damaged job files, manifests, settings and records give h3's own errors. H3_FUZZ=100 tries 100 times as many."""

import copy
import json
import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

import h3
from h3.batch.digest import recipe_of
from h3.batch.named_jobs import read_jobs
from h3.batch.runner import Batch
from h3.config.presets import Choices, load_settings
from h3.media import read_record
from h3.record import Record

STORED = Path(__file__).parents[1] / "stored"
EFFORT = int(os.environ.get("H3_FUZZ", 1))

PIECES = [
    *"{}[]\"',;:|=#@~.\t\n\r \\/-\0\ufeff\xa0é²",
    '""',
    "\\ud800",
    "\\u0000",
    "1e999",
    "9" * 400,
    "null",
    "prompt",
]
VALUES = [
    None,
    True,
    False,
    0,
    -1,
    1.5,
    2**70,
    10**400,
    float("nan"),
    "",
    " ",
    "x",
    "1",
    "..",
    "\0",
    "\ud800",
    "a" * 5000,
]
VALUES += [
    [],
    [None],
    [[]],
    ["x"],
    [{}],
    {},
    {"": {}},
    {"self": 1},
    {"path": 1},
    {"in_memory": True},
    "done",
    "running",
]
JOBS = [
    {"id": "a", "prompt": "A fox", "seconds": 4.5, "seed": 7, "aspect": "16:9", "loras": ["ink:0.5"], "format": 1},
    {"prompt": "<Picture 1>", "references": ["a.png", {"path": "b.mp4", "start": 2}], "sampler": "euler"},
    {"prompt": "A cat", "first_frame": "a.png", "guides": [{"source": "a.png", "at": 1}, "b.png@2"], "sound": "c.wav"},
    {"task": "t2va", "prompt": "A fox", "target": {"short_edge": 32}, "seed": [1, 2], "loras": "ink", "flow_shift": 3},
    {"edit": "a", "during": [1, 2], "mask": "a.png", "seed": 1, "takes": 2, "guides": ["b.png@2"]},
    {"upscale": "b.mp4", "upscaler": "pixels", "strength": 0.5},
]
FILES = {
    "j.jsonl": "\n".join(map(json.dumps, JOBS)),
    "j.json": json.dumps(JOBS, indent=1),
    "j.csv": 'Shots\nid,prompt,seed,ref 1,guides\na,"A fox,\nrunning",7,"[""a.png""]",b.png@2\n# no\nprompt,id\ncat,b',
    "j.tsv": "prompt\tseconds\taspect\tlora\nA fox\t4,5\t16:09:00\tink:0.5\n",
    "j.txt": "# format: 1\nA fox\n\nA cat, running\n",
}
SETTINGS = """format = 1
preset = "fastest"
sampler = "euler"
turbo = 8
steps = 9
cache = {threshold = 0.1}
attention = {bits = 8, sparse = {sparsity = 0.5}}
files = {weights = ["a.gguf"], variant = "fl2va"}
memory = {max_gpu = "20"}
expansion = {model = "m", thinking = false}
"""


def mistyped(text, rng):
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(["", *PIECES]) + text[at + rng.choice([0, 0, 1, 8]) :]
    return text


def misfilled(tree, rng):
    """JSON with a value or two removed, or replaced by one of any type."""
    tree = copy.deepcopy(tree)
    for _ in range(rng.randint(1, 2)):
        places, boxes = [], [tree]
        for box in boxes:
            for key in box if isinstance(box, dict) else range(len(box)):
                places.append((box, key))
                boxes += [box[key]] if isinstance(box[key], dict | list) else []
        box, key = rng.choice(places)
        box[key] = copy.deepcopy(rng.choice(VALUES))
        if rng.random() < 0.15:
            del box[key]
    return tree


def tried(count, attempt):
    """Some must be read and some refused, or the damage is too light or too heavy to show anything."""
    rng, read = random.Random(0), 0
    for _ in range(count * EFFORT):
        with suppress(h3.InputError):
            attempt(rng)
            read += 1
    assert 0 < read < count * EFFORT


def test_job_files(tmp_path):
    def attempt(rng):
        name = rng.choice(list(FILES))
        by_value = "json" in name and rng.random() < 0.5
        (tmp_path / name).write_bytes(
            (json.dumps(misfilled(JOBS, rng)) if by_value else mistyped(FILES[name], rng)).encode()
        )
        jobs = read_jobs(tmp_path / name, tmp_path / "cache", rng.choice([{}, {"steps": 2}]))
        assert all(bool(job.error) != bool(job.request) for job in jobs) and len({job.id for job in jobs}) == len(jobs)

    tried(400, attempt)


def test_jobs_that_are_read_are_then_checked(quick, pipeline, tmp_path):
    shutil.copy(STORED / "1.batch/first.png", tmp_path / "a.png")
    jobs = [
        JOBS[0] | {"loras": []},
        {"prompt": "A cat", "first_frame": "a.png", "guides": [{"source": "a.png", "at": 1}]},
        {"extend": "a", "seconds": 1},
    ]

    def attempt(rng):
        (tmp_path / "j.json").write_text(json.dumps(misfilled(jobs, rng)))
        if Batch(tmp_path / "j.json", tmp_path / "out", {"short_edge": 32}).run(pipeline, check_only=True).failed:
            raise h3.InputError("A job is refused.")

    tried(25, attempt)


def test_settings_files(tmp_path):
    def attempt(rng):
        text = mistyped(SETTINGS, rng)
        if rng.random() < 0.5:
            lines = SETTINGS.splitlines()
            key = lines.pop(rng.randrange(len(lines))).split()[0]
            value = rng.choice(
                ["false", "true", "0", "8.0", "nan", '""', "[]", "[{}]", "{}", "{self = 1}", "2026-01-01"]
            )
            text = "\n".join([*lines, f"{key} = {value}"])
        (tmp_path / "s.toml").write_bytes(text.encode())
        load_settings(config=tmp_path / "s.toml")

    tried(300, attempt)


@pytest.mark.parametrize("clip", ["1.mp4", "2.batch/fast/the-shape-moves-down-d65646.mp4"])
def test_records(clip):
    stored = read_record(STORED / clip)

    def attempt(rng):
        record = Record.from_json(misfilled(stored, rng), clip)
        for use in (recipe_of, lambda record: (record.files, record.to_request(short_edge=64, references=["a.png"]))):
            with suppress(h3.InputError):
                use(record)
        record.again({}, record.to_settings())

    tried(200, attempt)


@pytest.mark.parametrize(("version", "seconds"), [(1, 0.9), (2, 0.2)])
def test_manifests(quick, pipeline, tmp_path, version, seconds):
    stored = json.loads((STORED / f"{version}.batch/fast/manifest.json").read_text())
    attempted = stored["jobs"][0] | {"state": "failed", "latents": "x", "earlier": []}
    stored["jobs"][0].setdefault("earlier", []).append(attempted)

    def attempt(rng):
        shutil.rmtree(folder := tmp_path / "batch", ignore_errors=True)
        shutil.copytree(STORED / f"{version}.batch", folder)
        before = {clip.read_bytes() for clip in folder.glob("fast/*.mp4")}
        (folder / "fast/manifest.json").write_text(json.dumps(misfilled(stored, rng)))
        (jobs := folder / "jobs.jsonl").write_text(jobs.read_text().replace("right", rng.choice(["right", "left"])))
        Batch(jobs, folder / "fast", {"seconds": seconds, "short_edge": 32}, choices=Choices.read("fast")).run(pipeline)
        assert before <= {clip.read_bytes() for clip in folder.glob("fast/**/*.mp4")}

    tried(12, attempt)
