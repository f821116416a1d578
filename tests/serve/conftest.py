import wave
from functools import partial

import pytest
from starlette.testclient import TestClient

from h3.media import Mp4Writer
from h3.serve import worker_group
from h3.serve.app import build_api, guarded
from h3.serve.serve_options import ServeOptions
from h3.serve.service import Service
from tests.serve.scripted_rank import run_rank
from tests.support.samples import frames, picture, stereo


@pytest.fixture(scope="session")
def media(tmp_path_factory):
    folder = tmp_path_factory.mktemp("media")
    picture(120, 80).save(folder / "wide.png")
    picture(60, 100, seed=1).save(folder / "tall 猫.jpg")
    with Mp4Writer(folder / "walk.mp4", width=96, height=64, frames=56, audio=stereo(75_000)) as writer:
        writer.write(frames(56, 96, 64))
    with wave.open(str(folder / "voice.wav"), "wb") as file:
        file.setparams((2, 2, 32_000, 0, "NONE", ""))
        file.writeframes((stereo(70_000).T * 32767).astype("<i2").tobytes())
    (folder / "notes.png").write_text("These are not pixels.")
    return folder


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    """Services start a scripted rank in place of a real one."""
    monkeypatch.setattr(worker_group, "run_rank", partial(run_rank, tmp_path))


@pytest.fixture
def open_service(tmp_path):
    """A service whose ranks have not been started, so its jobs stay queued."""
    opened = []

    def open_service(**options):
        opened.append(
            Service(ServeOptions(**{"model": "demo", "device": "cpu", "outputs": tmp_path / "out", **options}))
        )
        return opened[-1]

    yield open_service
    for service in opened:
        service.close()


@pytest.fixture
def connect(open_service):
    def connect(**options):
        service = open_service(**options)
        client = TestClient(guarded(build_api(service), service.options), base_url="http://127.0.0.1")
        client.service = service
        return client

    return connect
