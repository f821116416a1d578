import pytest

from tests.support import packagings
from tests.support.clips import open_model, with_picture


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
