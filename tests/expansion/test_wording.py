"""Servers that want a request put another way. The refusals are in the words of the servers named beside them."""

import pytest

from h3.config.expansion_settings import ExpansionSettings
from h3.events import Monitor
from h3.expansion import EndpointError, Expander
from h3.expansion.wording import Wording
from tests.expansion.samples import MODES, REFERENCE_SCRIPT, SCRIPT, WORDS, expand
from tests.expansion.server import GOOD, ask, completion, failure
from tests.media.samples import prepare

SWITCH = "chat_template_kwargs"


def captions(body):
    content = body["messages"][-1]["content"]
    return [] if isinstance(content, str) else [part["text"] for part in content[:-1] if "text" in part]


@pytest.mark.parametrize(
    ("url", "dialect", "off", "on"),
    [
        ("https://api.minimax.io/v1", "auto", {"thinking": {"type": "disabled"}}, {"thinking": {"type": "adaptive"}}),
        (
            "http://gpu:30000",
            "auto",
            {SWITCH: {"thinking_mode": "disabled", "enable_thinking": False}},
            {SWITCH: {"thinking_mode": "enabled", "enable_thinking": True}},
        ),
        ("http://gpu:11434", "auto", {"reasoning_effort": "none"}, {}),
        ("http://gpu:8080", "ollama", {"reasoning_effort": "none"}, {}),
        ("http://gpu:30000", "openai", {}, {}),
    ],
)
def test_each_dialects_thinking_switch_and_token_limit(url, dialect, off, on):
    for thinking, fields in ((False, off), (True, on)):
        body = Wording().body(ExpansionSettings(url=url, model="any", dialect=dialect, thinking=thinking), [], 0)
        assert body["extra_body"] == fields
    limit = "max_tokens" if "reasoning_effort" in off else "max_completion_tokens"
    assert {name: value for name, value in body.items() if "tokens" in name} == {limit: 4096}


def test_a_strict_server_loses_the_switch_once_and_keeps_the_pictures(server):
    server.script = [lambda body: (400, failure("Bad request")) if SWITCH in body else GOOD]
    expander = Expander(ExpansionSettings(model="m", url=server.url))
    for _ in range(2):
        expansion = expander.expand(WORDS, prepare(**MODES["i2va"]), seed=0, monitor=Monitor())
        assert (expansion.source, expansion.warnings) == ("model", ())
    assert [(SWITCH in body, len(captions(body))) for body in server.bodies] == [(True, 1), (False, 1), (False, 1)]


def test_a_model_that_must_think_is_let_to_and_given_room(server):
    said = 'invalid params, model "MiniMax-M3.1-Flash" requires adaptive thinking (2013)'
    expansion = ask(server, (400, failure(said)), GOOD, dialect="minimax", max_tokens=100)
    sent = [(body["thinking"]["type"], body["max_completion_tokens"]) for body in server.bodies]
    assert sent == [("disabled", 100), ("adaptive", 400)]
    assert expansion.source == "model" and "Set thinking = true" in expansion.warnings[0]


def test_thinking_that_took_every_token_is_repaired_or_blamed(server):
    thought = completion(None, "length", reasoning_content=SCRIPT)
    assert ask(server, thought, GOOD).source == "repaired"
    assert "on thinking, although thinking is off" in ask(server, thought).warnings[0]
    assert "or set thinking = false" in ask(server, completion("<think>Well", "length"), thinking=True).warnings[0]


@pytest.mark.parametrize(
    ("status", "said", "requests"),
    [
        (500, "image input is not supported", 2),  # llama.cpp
        (400, "At most 0 image(s) may be provided in one prompt", 2),  # vLLM
        (500, "this model is missing data required for image input", 2),  # Ollama
        (404, "No endpoints found that support image input", 2),  # OpenRouter
        (413, "Too large", 2),
        (400, "Content must be a string", 3),  # the switch is suspected first
    ],
)
def test_a_model_that_cannot_see_is_asked_again_without_pictures(server, status, said, requests):
    expansion = ask(server, lambda body: (status, failure(said)) if captions(body) else GOOD, mode="i2va")
    assert "without seeing them" in expansion.warnings[0] and said in expansion.warnings[0]
    assert [type(body["messages"][-1]["content"]) for body in server.bodies] == [list] * (requests - 1) + [str]
    assert SWITCH in server.bodies[-1]


def test_a_limit_on_pictures_keeps_each_file_and_a_videos_ends(server):
    limit = 400, failure("At most 3 image(s) may be provided in one prompt. (parameter=image)")
    expansion = ask(server, limit, completion(REFERENCE_SCRIPT), mode="ref2va")
    every, kept = map(captions, server.bodies)
    assert len(every) == 5 and kept == [every[0], every[1], every[-1]]
    assert "seeing 3 of the 5" in expansion.warnings[0]


def test_a_server_that_refuses_everything_is_tried_each_way_once_and_nothing_is_given_up(server):
    expander, inputs = Expander(ExpansionSettings(model="m", url=server.url)), prepare(**MODES["i2va"])
    server.script = [(400, failure("No"))] * 4 + [GOOD]
    with pytest.raises(EndpointError, match="HTTP 400: No"):
        expander.expand(WORDS, inputs, seed=0, monitor=Monitor())
    assert not expander.expand(WORDS, inputs, seed=0, monitor=Monitor()).warnings
    sent = [(SWITCH in body, len(captions(body))) for body in server.bodies]
    assert sent == [(True, 1), (False, 1), (True, 0), (False, 0), (True, 1)]


@pytest.mark.parametrize("response", [(401, failure("invalid key")), (400, failure("image not supported (1026)"))])
def test_a_bad_key_or_moderation_is_not_argued_with(server, response):
    server.script = [response]
    with pytest.raises(EndpointError):
        expand(mode="i2va", model="m", url=server.url)
    assert len(server.bodies) == 1
