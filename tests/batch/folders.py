"""Running batches in a test's folder, and a stand-in for the models."""

import hashlib
import json
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch

from h3.batch.job_rows import KINDS
from h3.batch.runner import Batch
from h3.clip import Clip
from h3.editing.source import Source
from h3.latents import Latents
from h3.media import Mp4Writer, read_record
from h3.record import Record, request_json, settings_json
from h3.request import Sound
from h3.stages.stages import Stages
from h3.stages.start import Start

SMALL = {"seconds": 0.2, "steps": 1, "width": 32, "height": 32}


def write(folder, *jobs):
    jobs = ({"steps": 1} | job if job.keys() & KINDS.keys() else {"prompt": "A fox"} | SMALL | job for job in jobs)
    (folder / "jobs.jsonl").write_text("\n".join(map(json.dumps, jobs)))


def write_story(folder, *prompts):
    shots = (f'[[shots]]\nprompt = "{prompt}"\nseconds = 0.9\n' for prompt in prompts)
    (folder / "film.toml").write_text("\n".join(["width = 32\nheight = 32", *shots]))


def run(pipeline, folder, *jobs, check_only=False, **options):
    write(folder, *jobs)
    return Batch(folder / "jobs.jsonl", folder / "out", **options).run(pipeline, check_only=check_only)


def manifest(folder):
    stored = json.loads((folder / "out/manifest.json").read_bytes())
    assert stored["format"] == 2
    return {entry["id"]: entry for entry in stored["jobs"]}


def clips(folder):
    """The bytes of every MP4 in the output folder, by its path from there."""
    return {path.relative_to(folder / "out").as_posix(): path.read_bytes() for path in folder.glob("out/**/*.mp4")}


def retouch(clip, frames=None):
    """Edit a clip with a tool that keeps its tags."""
    record = read_record(clip)
    _write(clip, record, frames or record["frames"], shade=99)
    return clip.read_bytes()


def hashes(*files):
    return [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]


def inputs_of(clip):
    """The hashes of the files that the stand-in really read for a clip, or for the source of an edit."""
    return Record.read(clip).warnings


@contextmanager
def stand_in():
    """Plans, records and files are real, but no model runs."""

    def sample(stages, job, state=None, **_):
        size = job.inputs.canvas
        request = request_json(job.request.replace(seed=job.seed, steps=job.steps, sampler=job.sampler))
        made = (stages.models.configs.name, request, settings_json(job.settings), size.width, size.height)
        video, audio = _blank(stages, size, job.inputs.frames)
        read = state.source.record.warnings if state else hashes(*job.request.files)
        edits = Start.of(job, state, stages.models.configs).edits
        return Latents(video, audio, Record(*made, job.inputs.frames, warnings=read, edits=edits))

    def encode(stages, runs, size, frames, samples):
        return _blank(stages, size, frames)

    def decode(models, latents, picture, later, output, world, monitor):
        with monitor.stage("decode", 1):
            frames = output.target and _write(output.target, latents.record.to_json(), latents.record.frames, shade=0)
        return Clip(frames, np.zeros((2, 1), np.float32), 32000, latents.record, monitor.seconds, latents)

    with (
        patch.object(Stages, "sample", sample),
        patch.object(Stages, "open_vaes"),
        patch.object(Stages, "encode", encode),
        patch.object(Stages, "decode_video", return_value=[np.zeros((999, 2, 2, 3), np.uint8)]),
        patch.object(Source, "sound", return_value=Sound(np.zeros((2, 1), np.float32), 32000)),
        patch("h3.stages.vae_stages.decode_clip", decode),
    ):
        yield


def _blank(stages, size, frames):
    configs = stages.models.configs
    video = torch.zeros(configs.part("vae")["latent_channels"], *configs.geometry.cells(size, frames))
    return video, torch.zeros(2, configs.geometry.audio_latents(frames), configs.part("audio_vae")["latent_channels"])


def _write(path, record, count, shade):
    frames = np.full((count, record["height"], record["width"], 3), shade, np.uint8)
    with Mp4Writer(path, width=record["width"], height=record["height"], frames=count, record=record) as writer:
        writer.write(frames)
    return frames
