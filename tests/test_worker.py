import io
import pickle
import threading

import numpy as np
import pytest
import torch
from PIL import Image

from h3 import Pipeline, Request
from h3.clip import LongClip
from h3.latents import Latents, latents_of
from h3.media import open_footage, read_clip
from h3.record import Record
from h3.serve.rank_messages import Answer, ExpandTask, GenerateTask, PreviewNews, ProgressNews
from h3.serve.take_files import finish_files
from h3.serve.worker import Worker
from tests.support.clips import write_take


class Finished(Exception):
    pass


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_rank_reports_previews_refusals_and_its_clip(device, tmp_path):
    pipeline = Pipeline.from_pretrained("demo", device=device)
    files = {"video": "0.mp4", "thumbnail": "0.jpg", "last_frame": "0.png"}
    files = {kind: tmp_path / name for kind, name in files.items()}
    request, settings = Request(prompt="A kite", seconds=0.9, steps=2), pipeline.settings
    tasks = [
        GenerateTask(request=request.replace(first_frame="absent.png"), settings=settings, files=files),
        GenerateTask(request=request, settings=settings, files=files),
        ExpandTask(request=request, settings=settings),
    ]

    def next_task():
        if not tasks:
            raise Finished
        return pickle.loads(pickle.dumps(tasks.pop(0)))

    said = []
    link = threading.Event()  # a cancel flag that is never set
    link.next_task, link.send = next_task, lambda message: said.append(pickle.loads(pickle.dumps(message)))
    with pytest.raises(Finished):
        Worker(pipeline, link).run()

    refused, made, expanded = (message for message in said if isinstance(message, Answer))
    assert "absent.png" in refused.error
    assert "integrated_multimodal_description" in expanded.prompt
    assert bool(made.peak_bytes) == (device == "cuda")
    reports = [message.progress for message in said if isinstance(message, ProgressNews)]
    assert [report.done for report in reports if report.stage == "denoise"] == [0, 1, 2]
    preview = next(message for message in said if isinstance(message, PreviewNews))
    strip = Image.open(io.BytesIO(preview.jpeg))
    assert (preview.frames, strip.size) == (7, (80, 7 * 48))
    assert np.asarray(Image.open(files["last_frame"])).shape == read_clip(files["video"])[0].shape[1:]


def test_a_films_pictures_come_from_its_file_and_its_latents_get_their_plain_name(tmp_path):
    files = {"video": write_take(tmp_path / "0.mp4", {}), "thumbnail": tmp_path / "0.jpg"}
    files["last_frame"], record = tmp_path / "0.png", Record.read(files["video"])
    (tmp_path / "0.latents.safetensors").write_text("Left by a try that was killed.")
    Latents(torch.ones(1), torch.ones(1), record).save(tmp_path / "0.2.latents.safetensors", of=files["video"])
    finish_files(LongClip(lambda: pytest.fail("decoded again"), record=record), files)
    last = list(open_footage(files["video"]).read())[-1][-1]
    assert np.array_equal(Image.open(files["last_frame"]), last)
    assert list(tmp_path.glob("*.safetensors")) == [latents_of(files["video"])] == [tmp_path / "0.latents.safetensors"]
