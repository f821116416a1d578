import base64
import io
import logging
import threading
import traceback

import pytest
from PIL import Image

from h3 import Cancelled, InputError
from h3.config.expansion_settings import ExpansionSettings
from h3.events import Monitor
from h3.expansion import EndpointError
from tests.expansion.samples import LINE, expand
from tests.expansion.server import DROP, GOOD, HANG, ask, completion, failure, serve

KEY = "sk-made-up-for-this-test"


def test_the_request(server):
    expansion = ask(server, GOOD, mode="i2va", model="MiniMaxAI/MiniMax-M3", seed=2**40 + 5, max_tokens=99)
    assert expansion.source == "model" and LINE in expansion.prompt
    ((body,), (headers,)) = server.bodies, server.headers
    assert headers["path"] == "/v1/chat/completions"
    assert (body["seed"], body["max_completion_tokens"], body["temperature"], body["top_p"]) == (5, 99, 1.0, 0.95)
    assert body["chat_template_kwargs"]["thinking_mode"] == "disabled"
    caption, picture, _ = body["messages"][-1]["content"]
    image = Image.open(io.BytesIO(base64.b64decode(picture["image_url"]["url"].partition(",")[2])))
    assert caption["text"] == "<Picture 1>:" and image.getpixel((0, 0)) == pytest.approx((255, 0, 0), abs=2)


@pytest.mark.parametrize(
    "response",
    [
        (429, failure("slow down (1002)"), ("retry-after", "0")),
        (529, "overloaded"),
        (502, "<html><h1>Bad Gateway</h1></html>"),
        (200, {"base_resp": {"status_code": 1001, "status_msg": "timeout"}}),
        DROP,
    ],
)
def test_failures_that_may_pass_are_retried(server, response):
    assert ask(server, response, GOOD).source == "model"
    with pytest.raises(EndpointError, match="2 tries"):
        ask(server, response, retries=1)
    assert len(server.bodies) == 4


@pytest.mark.parametrize(
    ("response", "said"),
    [
        ((401, failure("invalid key")), "H3_LLM_KEY"),
        ((404, {"detail": "Not Found"}), "Check the url"),
        ((400, {"message": "too\nlong"}), "too long"),
        ((413, "<html><h1>Too Large</h1></html>"), "HTTP 413: Too Large"),
        ((500, failure("sensitive (1026)")), "Moderation"),
        ((429, failure("usage limit (2056)")), "quota is spent"),
        ((429, failure("pay", code="insufficient_quota")), "pay"),
        ((200, {"base_resp": {"status_code": 1008, "status_msg": "no funds"}}), "balance"),
        ((200, "<html>Welcome</html>"), "not a chat completion"),
        (completion("", "content_filter"), "moderation"),
    ],
)
def test_lasting_failures_are_one_line_and_not_retried(server, response, said):
    with pytest.raises(EndpointError, match=said) as caught:
        ask(server, response, dialect="sglang")
    assert len(server.bodies) == 1 and "\n" not in str(caught.value)


def test_a_time_out_hangs_up_and_is_not_retried(server):
    ask(server, GOOD)  # the client's first use is slow
    with pytest.raises(EndpointError, match="no reply in 1 s"):
        ask(server, HANG, timeout=1)
    assert server.hung_up.wait(10) and len(server.bodies) == 2


@pytest.mark.parametrize("response", [HANG, (429, "wait", ("retry-after", "60"))])
def test_a_cancel_is_heard_while_waiting(server, response):
    cancel = threading.Event()
    with pytest.raises(Cancelled):
        ask(server, response, monitor=Monitor(lambda _: server.headers and cancel.set(), cancel))
    assert len(server.bodies) == 1


@pytest.mark.parametrize("settings", [{}, {"key_variable": "MY_KEY"}])
def test_the_key_is_sent_and_never_repeated(server, monkeypatch, caplog, settings):
    monkeypatch.setenv(settings.get("key_variable", "H3_LLM_KEY"), f"{KEY}\n")
    caplog.set_level(logging.DEBUG)
    with pytest.raises(EndpointError) as caught:
        ask(server, (503, failure(f"busy for {KEY}")), (401, failure(f"bad key {KEY}")), **settings)
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    assert "busy for ***" in caplog.text
    assert KEY not in caplog.text + "".join(traceback.format_exception(caught.value))


def test_a_missing_key_is_refused_before_anything_is_sent(server):
    with pytest.raises(InputError, match="is not set"):
        ask(server, GOOD, key_variable="H3_TEST_UNSET")
    assert not server.bodies


def test_nothing_goes_where_the_user_did_not_say(server, monkeypatch):
    with serve() as other:
        other.script = [GOOD]
        for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
            monkeypatch.setenv(name, KEY)
        for name in ("OPENAI_BASE_URL", "http_proxy"):
            monkeypatch.setenv(name, other.url)
        with pytest.raises(EndpointError, match="Redirects are not followed"):
            ask(server, (307, "", ("location", f"{other.url}/chat/completions")))
        assert expand().source == "template"
        assert not other.bodies and KEY not in str(server.headers) and "authorization" not in server.headers[0]


@pytest.mark.parametrize("url", ["http://gpu:8000", " http://gpu:8000/v1/ ", "http://gpu:8000/v1/chat/completions"])
def test_addresses_as_people_paste_them(url):
    assert ExpansionSettings(model="m", url=url).url == "http://gpu:8000/v1"


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"url": f"http://me:{KEY}@gpu/v1"}, "no password"),
        ({"url": f"http://gpu/v1?key={KEY}"}, "no password or query"),
        ({"url": "gpu:8000"}, "such as http"),
        ({"url": "http://gpu", "key_variable": KEY}, "not the key"),
        ({"url": "http://gpu", "key": KEY}, "Unknown field"),
        ({"url": "http://gpu", "model": None}, "needs `model`"),
        ({"url": "http://gpu", "draft": "d"}, "A draft needs M3"),
    ],
)
def test_settings_that_are_refused_without_repeating_a_key(fields, said):
    with pytest.raises(InputError, match=said) as caught:
        ExpansionSettings(**{"model": "m", **fields})
    assert KEY not in str(caught.value)
