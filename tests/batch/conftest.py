import pytest

import h3
from tests.batch.folders import stand_in


@pytest.fixture(scope="package")
def pipeline():
    return h3.Pipeline.from_pretrained("demo", device="cpu")


@pytest.fixture
def quick():
    with stand_in():
        yield
