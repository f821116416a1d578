"""What a client does with single takes: cancel, undo, delete, mark, find and download them."""

from email.message import EmailMessage

import pytest
from hypothesis import given
from hypothesis import strategies as st

from h3.serve.titles import download_name
from tests.serve.support import finish, refusal


@pytest.fixture
def client(connect):
    return connect(max_queue=4)


def post(client, prompt="A kite", made=(), **more):
    job_id = client.post("/v1/videos", json={"prompt": prompt, **more}).raise_for_status().json()["id"]
    finish(client.service, job_id, *made)
    return job_id


def takes(reply):
    return {take["take"]: take["status"] for take in reply.raise_for_status().json()["takes"]}


def test_one_take_is_deleted_alone_and_the_others_keep_their_numbers(client):
    job_id = post(client, n=4, made=(0, 1))
    route, folder = f"/v1/videos/{job_id}", client.service.clips.folder / job_id
    assert takes(client.delete(f"{route}?take=0")) == {1: "completed", 2: "queued", 3: "queued"}
    assert sorted(path.name for path in folder.iterdir()) == ["1-last.png", "1.jpg", "1.mp4"]
    assert "has no take 0" in refusal(client.get(f"{route}/content?take=0"), 404)
    assert "has no take 0" in refusal(client.delete(f"{route}?take=0"), 404)
    assert client.get(f"{route}/content").text == "1.mp4"

    client.delete(f"{route}?take=2")
    finish(client.service, job_id, 3)
    video = client.get(route).json()
    assert (video["status"], video["num_outputs"], video["url"]) == ("completed", 2, video["urls"][0])
    assert [client.get(url).text for url in video["urls"]] == ["1.mp4", "3.mp4"]
    assert video["file_paths"] == [str(folder / "1.mp4"), str(folder / "3.mp4")]

    assert "deleted" not in client.delete(f"{route}?variant=1").json()
    assert client.delete(f"{route}?take=3").json()["deleted"]
    assert not folder.exists()
    refusal(client.get(route), 404)


def test_a_slip_in_naming_the_take_deletes_nothing(client):
    route = f"/v1/videos/{post(client, n=2, made=(0, 1))}"
    for query in ("take=", "take=-1", "take=one", "takes=1", "Take=1", "take=0&take=1", "variant=thumbnail"):
        assert "take=N" in refusal(client.delete(f"{route}?{query}"))
    refusal(client.delete(f"{route}?take=2"), 404)
    assert takes(client.get(route)) == {0: "completed", 1: "completed"}


def test_a_cancel_is_undone_with_its_place_and_its_finished_takes(client):
    first, second = post(client, n=3, made=(0,)), post(client)
    route = f"/v1/videos/{first}"
    assert takes(client.post(f"{route}/cancel?take=1")) == {0: "completed", 1: "cancelled", 2: "queued"}
    for _ in range(2):
        assert takes(client.post(f"{route}/cancel")) == {0: "completed", 1: "cancelled", 2: "cancelled"}
    assert [job.id for job in client.service.store.active()] == [second]
    for _ in range(2):
        assert takes(client.post(f"{route}/requeue")) == {0: "completed", 1: "cancelled", 2: "queued"}
    assert [job.id for job in client.service.store.active()] == [first, second]
    assert client.get(route).json().items() >= {"error": None, "completed_at": None, "status": "queued"}.items()
    client.post(f"{route}/cancel")
    assert takes(client.post(f"{route}/requeue?take=1")) == {0: "completed", 1: "queued", 2: "cancelled"}
    assert "finished already" in refusal(client.post(f"{route}/requeue?take=0"), 409)


def test_an_undone_cancel_needs_room_in_the_queue(client):
    route = f"/v1/videos/{post(client, n=2)}"
    client.post(f"{route}/cancel")
    post(client, n=3)
    refusal(client.post(f"{route}/requeue"), 429)
    assert takes(client.post(f"{route}/requeue?take=1")) == {0: "cancelled", 1: "queued"}


def test_search_by_words_seed_and_favourite(client):
    ball = post(client, "A red ball at the Café", n=3, seed=100, made=(0, 1, 2))
    square = post(client, "A RED square, 50% of 101", seed=2**64 - 1, made=(0,))
    cat = post(client, "一只猫", n=2, seed=10, made=(0,))
    never, _waiting = post(client, "A red kite"), post(client, "A red moon")
    for job_id in (cat, never):
        client.post(f"/v1/videos/{job_id}/cancel")

    def found(**query):
        return [(video["id"], video["matches"]) for video in client.get("/v1/videos", params=query).json()["data"]]

    assert found(search="") == [(cat, [0]), (square, [0]), (ball, [0, 1, 2])]
    assert found(search="red", order="asc") == [(ball, [0, 1, 2]), (square, [0])]
    assert found(search="red", cancelled=True)[0] == (never, [])
    assert found(search=" cafe\u0301\tBALL") == found(search="cafe") == [(ball, [0, 1, 2])]
    assert found(search="猫") == found(seed=10) == [(cat, [0])]
    assert found(search="%") == found(seed=2**64 - 1) == [(square, [0])]
    assert found(search="101") == [(square, [0]), (ball, [1])]
    assert found(seed=101) == found(search="ball 101") == [(ball, [1])]
    assert found(search="_") == found(search="' OR 1") == found(search="100 102") == found(favourites=True) == []
    assert client.put(f"/v1/videos/{ball}/favourite?take=2").json()["takes"][2]["favourite"]
    assert found(favourites=True) == [(ball, [2])]
    assert found(favourites=True, seed=101) == []
    client.delete(f"/v1/videos/{ball}/favourite?take=2")
    assert found(favourites=True) == []
    refusal(client.put(f"/v1/videos/{never}/favourite"), 404)
    assert "at most 50 words" in refusal(client.get("/v1/videos", params={"search": "a " * 51}))


def test_a_search_keeps_its_place_while_clips_come_and_go(client):
    made, seen, after = [post(client, made=(0,)) for _ in range(5)], [], None
    while page := client.service.store.search("kite", after=after, limit=2):
        seen += [found.job.id for found in page]
        client.service.delete(after := seen[-1])
        post(client, made=(0,))
    assert seen == made[::-1]


@pytest.mark.parametrize(
    ("prompt", "name"),
    [
        ("A red ball bounces to the right, twice.", "a-red-ball-bounces-to-the-43.mp4"),
        ('The cat\'s "toy"\r\nSet-Cookie: ../a', "the-cats-toy-set-cookie-a-43.mp4"),
        ("नमस्ते, 猫", "नमस्ते-猫-43.mp4"),
        ("🎈!", "clip-43.mp4"),
    ],
)
def test_a_download_is_named_after_its_prompt_and_seed(client, prompt, name):
    reply = client.get(f"/v1/videos/{post(client, prompt, n=2, made=(0, 1))}/content?variant=1")
    (headers := EmailMessage())["Content-Disposition"] = reply.headers["content-disposition"]
    assert headers.get_filename() == name


def test_a_structured_prompt_is_named_after_the_users_words(client):
    prompt = client.service.expand({"prompt": "A red ball bounces to the right"}).prompt
    assert download_name(prompt, 1, "thumbnail") == "a-red-ball-bounces-to-the-1.jpg"


@given(st.text(max_size=300))
def test_any_prompt_gives_a_plain_file_name(prompt):
    name = download_name(prompt, 2**64 - 1, "last_frame")
    assert name.isprintable() and len(name.encode()) <= 255
    assert not set(name) & set(' /\\:*?"<>|;%') and name[0] not in ".-"


def test_a_browser_must_ask_before_it_uses_its_copy(client):
    route = f"/v1/videos/{post(client, made=(0,))}"
    first = client.get(f"{route}/content")
    again = client.get(f"{route}/content", headers=(held := {"If-None-Match": first.headers["etag"]}))
    assert (again.status_code, again.content) == (304, b"")
    assert first.headers["cache-control"] == again.headers["cache-control"] == "private, no-cache"
    client.delete(route)
    refusal(client.get(f"{route}/content", headers=held), 404)
