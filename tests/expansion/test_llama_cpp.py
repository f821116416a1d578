"""`make test-llm`. It needs `llama-server` on the PATH, and downloads a model of 270 MB."""

import shutil

import pytest

from h3.config.expansion_settings import ExpansionSettings
from h3.expansion import EndpointError
from h3.expansion.chat import Message, Picture
from h3.expansion.endpoint import Endpoint
from tests.expansion.llama_cpp import llama_server, write_gguf
from tests.expansion.samples import LINE, RED, errors, expand

pytestmark = pytest.mark.llm

KEY, QUESTION = "made-up-for-this-test", "What is the capital of France?"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    if not (program := shutil.which("llama-server")):
        pytest.skip("llama.cpp's llama-server is not on the PATH")
    folder = tmp_path_factory.mktemp("llama")
    with llama_server(program, write_gguf(folder / "model.gguf"), KEY, folder / "server.log") as address:
        yield address


@pytest.fixture
def settings(url, monkeypatch):
    monkeypatch.setenv("H3_LLM_KEY", KEY)
    return {"model": "smol", "url": url, "temperature": 0, "max_tokens": 280}


def say(settings, text, *pictures):
    return Endpoint(ExpansionSettings(**settings)).reply([Message("user", text, pictures)], 0, lambda: None)


def test_a_good_reply(settings):
    reply = say(settings, QUESTION)
    assert "Paris" in reply.answer and reply.finished and not reply.notes


def test_a_good_script_becomes_the_prompt(settings):
    """So small a model can do little but follow its example, so the request is for that clip, in detail."""
    words = (
        "A medium view of a brick cellar lit by one caged bulb. An elderly locksmith in a leather apron kneels on the "
        "left with an ear against a green iron safe. The camera pushes in at slow speed as her fingertips ease the "
        "brass dial round. Then the camera cuts to a close-up from inside the safe. The door swings back, dust drifts "
        'through the light, and the locksmith says in a dry, low voice, "Patience pays."'
    )
    expansion = expand(words, **settings)
    assert expansion.source in ("model", "repaired"), expansion.warnings
    assert not errors(expansion.prompt) and "<d>[English] Patience pays.</d>" in expansion.prompt


@pytest.mark.parametrize("dialect", ["auto", "ollama", "openai"])
def test_the_token_limit_holds_under_either_name(settings, dialect):
    reply = say(settings | {"max_tokens": 3, "dialect": dialect}, QUESTION)
    assert not reply.finished and 1 <= len(reply.answer.split()) <= 3


def test_replies_cut_short_end_as_the_template(settings):
    expansion = expand(**settings | {"max_tokens": 8})
    assert expansion.source == "template" and "token limit" in expansion.warnings[0]
    assert not errors(expansion.prompt) and LINE in expansion.prompt


def test_a_model_with_no_vision_answers_without_the_pictures_and_without_a_pause(settings, caplog):
    reply = say(settings, QUESTION, Picture("<Picture 1>:", RED))
    assert "Paris" in reply.answer and "without seeing them" in reply.notes[0]
    assert "retrying" not in caplog.text


@pytest.mark.parametrize("key", ["another-key", ""])
def test_a_wrong_or_missing_key(settings, monkeypatch, key):
    monkeypatch.setenv("H3_LLM_KEY", key)
    with pytest.raises(EndpointError, match=r"failed: HTTP 401: .* Check the key in H3_LLM_KEY"):
        expand(mode="i2va", **settings)


def test_a_prompt_past_the_servers_context(settings):
    with pytest.raises(EndpointError, match=r"failed: HTTP 400: .*context size"):
        expand("A fox trots through the snow. " * 400, **settings)
