import pytest

from h3.expansion import endpoint
from tests.expansion.server import serve


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(endpoint, "FIRST_PAUSE", 0.01)
    monkeypatch.delenv("H3_LLM_KEY", raising=False)
    with serve() as running:
        yield running
