"""A batch is edited, reordered, killed and rerun at random. Nothing may be lost, and no wrong clip accepted."""

import errno
import os
import random
import re
from contextlib import suppress
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import h3
from h3.media import Mp4Writer
from h3.record import Record
from tests.batch.folders import clips, hashes, inputs_of, manifest, retouch, run, write_story
from tests.support.samples import picture

PICTURES = ("red/f.png", "blue/f.png")
CHANGES = [{"edit": "1", "during": "0-0.3"}, {"edit": "1", "strength": 0.5}, {"edit": "2", "keep": "sound"}]
CHANGES += [{"extend": "1", "seconds": 0.5}, {"upscale": "1", "short_edge": 64}, {"story": "film.toml"}]
BAD_ROW = "is taken by line|which failed|neither a job|one another|its own input|no such file|no larger"


class Killed(BaseException):
    pass


class Project:
    """A user's folder, and what the user may expect of it."""

    def __init__(self, pipeline, folder, seed):
        self.pipeline, self.folder, self.random = pipeline, folder, random.Random(seed)
        self.precious = set()  # the bytes of every MP4 that the user has not removed
        self.theirs = {}  # the user's own files and edits, which must also keep their names
        self.forgotten = set()  # the files that were there when the manifest was lost
        for name in PICTURES:
            (folder / name).parent.mkdir(parents=True)
        self.repaint()
        self.jobs, self.steps = [self.job() | {"id": "1"}, self.job(), self.change()], 1

    def job(self):
        choose = self.random.choice
        given = {"prompt": choose(["A ball", "A fox"]), "seed": choose([None, None, 1])}
        return given | {"first_frame": choose([None, *PICTURES]), "id": choose([None, *"12345"])}

    def change(self):
        return self.random.choice(CHANGES) | {name: self.job()[name] for name in ("id", "seed")}

    def repaint(self):
        write_story(self.folder, "A ball", shot := self.random.choice(["A fox", "A cat"]))
        self.last_shot = shot
        for name in PICTURES:
            picture(32, 32, seed=self.random.randrange(3)).save(self.folder / name)

    def edit_a_row(self):
        field = self.random.choice(["prompt", "seed", "first_frame", "id"])
        if field in (job := self.random.choice(self.jobs)):
            job[field] = self.job()[field]
        else:
            self.jobs[self.jobs.index(job)] = self.change() | {"id": job["id"]}

    def add_or_remove_a_row(self):
        place = self.random.randrange(len(self.jobs))
        self.jobs.insert(place, self.random.choice([self.job, self.change])()) if len(self.jobs) < 4 else self.jobs.pop(
            place
        )

    def reorder(self):
        self.random.shuffle(self.jobs)

    def renumber(self):
        for number, job in enumerate(self.jobs, 1):
            job["id"] = job["id"] and str(number)

    def change_the_steps(self):
        self.steps = 3 - self.steps

    def move(self):
        self.folder = self.folder.rename(self.folder.with_name(self.folder.name + "x"))

    def lose_the_manifest(self):
        (self.folder / "out/manifest.json").unlink(missing_ok=True)
        self.forgotten |= set(clips(self.folder).values())

    def touch_a_clip(self):
        if not (found := sorted(self.folder.glob("out/*.mp4"))):
            return
        clip, how = self.random.choice(found), self.random.choice(["delete", "cut", "edit", "own"])
        self.precious.discard(content := clip.read_bytes())
        self.theirs.pop(clip.name, None)
        if how == "delete":
            clip.unlink()
        elif how == "cut":
            clip.write_bytes(content[: len(content) // 2])
            self.forgotten.add(clip.read_bytes())
        else:
            with Mp4Writer(own := self.folder / "own.mp4", width=32, height=32, frames=1) as writer:
                writer.write(np.zeros((1, 32, 32, 3), np.uint8))
            with suppress(h3.InputError):
                if how == "edit":
                    retouch(own := clip, frames=3)
            self.theirs[clip.name] = own.replace(clip).read_bytes()

    def run(self, **options):
        jobs = [job | {"steps": self.steps} for job in self.jobs]
        return run(self.pipeline, self.folder, *jobs, keep_latents=self.random.random() < 0.3, **options)

    def run_badly(self):
        """Every write ends in a rename. One of them fails, or is the last thing before a kill or the first after."""
        fatal, how, calls = self.random.randrange(14), self.random.choice(["full", "before", "after"]), count()

        def replace(source, target, replace=Path.replace):
            if (number := next(calls)) < fatal or (number == fatal and how == "after"):
                replace(source, target)
            if number >= fatal:
                raise OSError(errno.ENOSPC, "No space left on device") if how == "full" else Killed

        before = clips(self.folder)
        with patch.object(Path, "replace", replace), suppress(Killed, h3.H3Error):
            self.run()
        for name, content in before.items():  # a failed write leaves what was there, or a whole new clip
            assert (clip := self.folder / "out" / name).read_bytes() == content or Record.read(clip)

    def run_well(self):
        reported = []
        outcome = self.run(report=reported.append)
        entries = list(manifest(self.folder).values())[: len(self.jobs)]
        assert [entry["line"] for entry in entries] == list(range(1, len(self.jobs) + 1))
        assert outcome.made + outcome.skipped + outcome.failed == len(self.jobs) and not outcome.pending
        failed = [entry for entry in entries if entry["state"] == "failed"]
        assert sorted(each["line"] for each in reported if "error" in each) == [each["line"] for each in failed]
        for job, entry in zip(self.jobs, entries, strict=True):
            clip = self.folder / "out" / f"{entry['id']}.mp4"
            if entry["state"] == "done":
                made = Record.read(clip).request
                assert made["steps"] == self.steps and job["id"] in (None, clip.stem)
                assert job["seed"] in (None, made["seed"]) and clip.name not in self.theirs
                self.check_clip(job, clip)
            elif not re.search(BAD_ROW, entry["error"]):  # else only a file that h3 cannot vouch for stops a job
                assert clip.name in self.theirs or clip.read_bytes() in self.forgotten or self.is_in_doubt(clip)
        before = clips(self.folder)
        assert self.run().made == 0 and clips(self.folder) == before

    def check_clip(self, job, clip):
        record = Record.read(clip)
        if "prompt" in job:
            assert record.request["prompt"] == job["prompt"] and not record.edits
            assert inputs_of(clip) == (hashes(self.folder / job["first_frame"]) if job["first_frame"] else [])
            return
        edit = record.edits[-1]
        if (named := job[edit["kind"]]) == "film.toml":
            assert record.request["prompt"] == self.last_shot
            return
        source = Record.read(clip.with_stem(named))
        assert edit["source_request"] == source.request and record.edits[:-1] == source.edits
        if edit["kind"] == "edit":
            assert (edit["strength"], edit["picture"][1] < 0.5) == (job.get("strength", 1), "during" in job)
        assert edit["kind"] == "extend" or record.warnings == source.warnings

    @staticmethod
    def is_in_doubt(clip):
        """A run that was cut short did not note it, and with a given seed its record may be another picture's too."""
        record = Record.read(clip)
        edit = record.edits[-1] if record.edits else {}
        from_a_picture = (edit.get("source_request") or record.request)["first_frame"]
        return from_a_picture and (record.request["seed"] == 1 or edit.get("kind") == "upscale")

    def check(self):
        found = clips(self.folder)
        assert self.precious <= set(found.values()) and self.theirs.items() <= found.items()
        self.precious |= set(found.values())


@pytest.mark.parametrize("seed", range(int(os.environ.get("H3_FUZZ", 1)) * 4))
def test_nothing_is_lost_or_mistaken(quick, pipeline, tmp_path, seed):
    project = Project(pipeline, tmp_path / "project", seed)
    common = [project.edit_a_row, project.add_or_remove_a_row, project.reorder, project.renumber, project.repaint]
    changes = [*common * 2, project.change_the_steps, project.move, project.lose_the_manifest]
    changes += [project.touch_a_clip] * 2
    for _ in range(10):
        for change in project.random.choices(changes, k=2):
            change()
        project.check()
        with (
            patch("h3.batch.turns.draw_seed", lambda: project.random.getrandbits(32)),
            patch("tempfile.tempdir", str(tmp_path)),
        ):
            project.random.choice([project.run_well, project.run_badly])()
        project.check()
