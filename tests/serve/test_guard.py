import socket

import pytest

from h3 import InputError
from h3.cli import main
from h3.serve.serve_options import ServeOptions
from tests.serve.support import finish, refusal

KEY = "open sesame"
BROWSER = {"Accept": "text/html,*/*;q=0.8"}


def test_another_host_needs_a_key():
    assert ServeOptions().host == "127.0.0.1"
    for key in (None, "", " \n"):
        for host in ("0.0.0.0", "::", ""):
            with pytest.raises(InputError, match="set a key"):
                ServeOptions(host=host, api_key=key)
    assert ServeOptions(host="0.0.0.0", api_key=f"{KEY}\n").api_key == KEY


def test_the_key_guards_all_but_health(connect):
    client = connect(api_key=KEY)
    routes = ("/v1/videos", "/v1/videos/x/content", "/v1/models", "/studio/state", "/config", "/gradio_api/info")
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Cookie": f"h3_session={KEY}"}):
        for route in routes:
            refusal(client.get(route, headers=headers), 401)
        refusal(client.post("/v1/videos", json={"prompt": "A kite"}, headers=headers), 401)
    assert client.get("/health").json() == {"status": "starting"}
    assert client.get("/v1/videos", headers={"Authorization": f"Bearer {KEY}"}).json()["data"] == []


def test_signing_in(connect):
    client = connect(api_key=KEY)
    assert 'type="password"' in client.get("/").text
    assert client.post("/login", data={"password": "wröng"}).status_code == 401
    assert not client.cookies
    cookie = client.post("/login", data={"password": KEY}).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "sesame" not in cookie
    assert client.get("/v1/videos").status_code == 200


def test_a_clips_link_leads_through_sign_in_to_the_clip_until_sign_out(connect):
    client = connect(api_key=KEY)
    (job,) = client.service.submit({"prompt": "A kite"}, None, takes=2)
    finish(client.service, job.id, 0, 1)
    link = f"/v1/videos/{job.id}/content?variant=video&take=1"
    page = client.get(link, headers=BROWSER)
    assert (page.url.path, 'type="password"' in page.text) == ("/login", True)
    assert client.post(page.url, data={"password": KEY}, headers=BROWSER).text == "1.mp4"
    assert "Sign out" in client.get("/logout").text
    assert client.get(link).text == "1.mp4"
    assert client.post("/logout", headers=BROWSER).url.path == "/login"
    refusal(client.get(link), 401)


def test_signing_in_never_leads_to_another_site(connect):
    client, form = connect(), {"password": KEY}
    for onward in ("//elsewhere.invalid", "https://elsewhere.invalid", "\\\\elsewhere.invalid", "a\r\nb: c"):
        reply = client.post("/login", params={"next": onward}, data=form, headers=BROWSER, follow_redirects=False)
        assert reply.next_request.url.host == "127.0.0.1"
        assert reply.headers["location"].isprintable()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:7860", "Origin": "http://localhost:7860"}, 200),
        ({"Host": "[::1]:7860"}, 200),
        ({"Host": "rebound.invalid", "Origin": "http://rebound.invalid"}, 403),
        ({"Origin": "http://elsewhere.invalid"}, 403),
        ({"Host": "rebound.invalid", "X-Forwarded-Host": "localhost"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "navigate"}, 403),
    ],
)
def test_other_sites_cannot_use_a_visitors_browser(connect, headers, status):
    assert connect().post("/v1/videos", json={"prompt": "A kite"}, headers=headers).status_code == status


def test_a_busy_port_or_folder_is_one_line(open_service, tmp_path, capsys):
    command = ["serve", "--model", "demo", "--outputs", str(open_service().options.outputs), "--port"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for port, cause in ((taken.getsockname()[1], "Address already in use"), (0, "Another server is using")):
            with pytest.raises(SystemExit, match="2"):
                main([*command, str(port)])
            assert cause in capsys.readouterr().err
