import threading

import pytest
from huggingface_hub import constants

from tests.checkpoint.mock_hub import MockHub
from tests.support import packagings
from tests.support.clips import open_model, short, with_picture


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return packagings.write_source(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="session")
def comfy(source, tmp_path_factory):
    return packagings.write_comfy(source, tmp_path_factory.mktemp("ComfyUI") / "models")


@pytest.fixture(scope="session")
def pipeline(source):
    return open_model(source)


@pytest.fixture(scope="session")
def expected(pipeline):
    return with_picture(pipeline)


@pytest.fixture(scope="session")
def plain(pipeline):
    return short(pipeline)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """With no repositories yet, and an empty cache."""
    server = MockHub()
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", server.url)
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
