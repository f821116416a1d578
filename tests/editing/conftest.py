import pytest
from huggingface_hub import constants

from h3.cli import main
from h3.stages.residency import Models
from h3.stages.stages import Stages
from tests.editing.takes import REQUEST, write_foreign
from tests.support.clips import open_model


@pytest.fixture(scope="package")
def pipe(checkpoint):
    return open_model(checkpoint, steps=1)


@pytest.fixture(scope="package")
def saved(tmp_path_factory):
    return tmp_path_factory.mktemp("take") / "take.mp4"


@pytest.fixture(scope="package")
def take(pipe, saved):
    """56 frames of 64x32, also at `saved` with its latents."""
    return pipe.generate(REQUEST, output=saved, keep_latents=True)


@pytest.fixture(scope="package")
def foreign(tmp_path_factory):
    """1.5 s of 75x41 at 30 fps, with sound at 48 kHz."""
    return write_foreign(tmp_path_factory.mktemp("foreign") / "phone.mov", 45, rate=48_000)


@pytest.fixture(autouse=True)
def _here_and_offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("H3_MODEL", raising=False)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


@pytest.fixture
def command(capsys):
    """Runs `h3`, and gives its status, its output and its errors."""

    def run(*arguments):
        with pytest.raises(SystemExit) as status:
            main([str(argument) for argument in arguments])
        return status.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def no_weights(take, monkeypatch):
    monkeypatch.setattr(Models, "open", lambda *_, **__: pytest.fail("Weights were opened."))


@pytest.fixture
def jobs(monkeypatch):
    """Every job that is sampled from here on."""
    sample, seen = Stages.sample, []
    monkeypatch.setattr(Stages, "sample", lambda self, job, *a, **k: seen.append(job) or sample(self, job, *a, **k))
    return seen
