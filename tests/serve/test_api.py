import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.serve.support import data_uri, keyframe_body, refusal, write_lora


def order_of(client, reply):
    assert reply.status_code == 200, reply.text
    return client.service.store.get(reply.json()["id"]).order


def test_a_new_job_has_sglangs_fields_and_its_true_size_and_length(connect):
    client = connect()
    target = {"short_edge": 96, "aspect_ratio": "9:16", "duration_seconds": 4}
    video = client.post("/v1/videos", json={"task": "t2va", "prompt": "A kite", "target": target, "n": 2}).json()
    expected = {"object": "video", "model": "demo", "status": "queued", "progress": 0, "size": "96x160"}
    assert video.items() >= (expected | {"seconds": "4.458", "seed": 42, "n": 2}).items()
    unset = ("completed_at", "url", "file_path", "error", "inference_time_s", "peak_memory_mb")
    assert [video[name] for name in unset] == [None] * 6
    assert client.get(f"/v1/videos/{video['id']}").json() == video
    assert "not finished" in refusal(client.get(f"/v1/videos/{video['id']}/content"), 404)


@pytest.mark.parametrize("task", ["t2va", "fl2va", "ref2va"])
def test_minimaxs_bodies_need_only_their_addresses_changed(connect, media, reference_data, task):
    client, body = connect(media_dir=media), json.loads((reference_data / "requests" / f"{task}.json").read_bytes())
    for condition in body["conditions"]:
        condition["uri"] = {"image": "wide.png", "video": "walk.mp4", "audio": "voice.wav"}[condition["type"]]
    request = client.service.catalogue.request(order_of(client, client.post("/v1/videos", json=body)).request)
    assert (request.task, request.prompt, request.seed) == (task, body["prompt"].strip(), 0)


def test_the_three_dialects_give_the_same_job(connect, media):
    client, picture = connect(), media / "wide.png"
    uri = client.post("/v1/files", files={"file": ("wide.png", picture.read_bytes())}).json()["id"]
    nested = {
        f"conditions[][{name}]": (None, str(value)) for name, value in keyframe_body(uri)["conditions"][0].items()
    }
    form = {"prompt": "A kite", "seconds": "4", "seed": "7"}
    replies = [
        client.post("/v1/videos", json=keyframe_body(uri, seed=7, target={"duration_seconds": 4})),
        client.post("/v1/videos", json={"prompt": "A kite", "first_frame": uri, "seconds": 4, "seed": 7}),
        client.post("/v1/videos", data=form, files={"input_reference": ("wide.png", picture.read_bytes())}),
        client.post("/v1/videos", data=form, files={"input_reference[file_id]": (None, uri)}),
        client.post("/v1/videos", data=form | {"task": "fl2va"}, files=nested),
    ]
    first, *rest = (order_of(client, reply) for reply in replies)
    assert first.request["first_frame"] == uri
    assert rest == [first] * 4


def test_a_size_is_rounded_to_the_models_grid(connect):
    client = connect()
    sizes = [
        client.post("/v1/videos", json={"prompt": "A kite", "size": "190x100", "target": target}).json()["size"]
        for target in (None, {"duration_seconds": 4}, {"aspect_ratio": "1:1"})
    ]
    assert sizes == ["192x96", "192x96", "96x96"]


def test_a_form_loses_no_repeated_field(connect, media):
    client, names = connect(), ["wide.png", "voice.wav"]

    def post(field, **more):
        files = [(field, (name, (media / name).read_bytes())) for name in names]
        return client.post("/v1/videos", data={"prompt": "A kite", **more}, files=files)

    order = order_of(client, post("references", seed="007"))
    assert [entry["path"].rpartition("/")[2] for entry in order.request["references"]] == names
    assert order.request["seed"] == 7
    assert refusal(post("first_frame")) == "The form gives 'first_frame' twice."
    assert "'loras' is not JSON" in refusal(post("references", loras="['ink']"))


def test_guides_and_a_sound_are_uploads_like_any_other_file(connect, media, tmp_path):
    client, closed = connect(media_dir=media), connect(outputs=tmp_path / "closed")
    picture, voice = str(media / "wide.png"), str(media / "voice.wav")
    spellings = [
        {"guides": [f"{picture}@1.5"], "sound": voice},
        {"guides": {"source": picture, "at": 1.5}, "sound": {"path": voice}},
        {"guides": [{"source": {"path": picture}, "at": 1.5}], "sound": voice},
    ]
    for fields in spellings:
        order = order_of(client, client.post("/v1/videos", json={"prompt": "A kite", "seconds": 2, **fields}))
        request = client.service.catalogue.request(order.request)
        assert [path.name for path in request.files] == ["wide.png", "voice.wav"]
        assert all(path.is_relative_to(client.service.uploads.folder) for path in request.files)
        assert request.guides[0].at == 1.5
        for name, value in fields.items():
            assert "reads no paths" in refusal(closed.post("/v1/videos", json={"prompt": "A kite", name: value}))
    assert len(client.service.store.uploads()) == 2


def test_routes_as_people_type_them(connect):
    client = connect()
    assert client.post("/v1/videos/", json={"prompt": "A kite"}).json()["status"] == "queued"
    assert len(client.get("/v1/videos/?limit=1").json()["data"]) == 1
    assert client.head("/health").status_code == 503
    assert refusal(client.post("/v1/videos/1/dub"), 404) == "This server has no route POST /v1/videos/1/dub."


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"prompt": "x" * 20_001}, "limit of 20,000"),
        ({"guidance_scale": 3}, "guidance_scale cannot be set"),
        ({"size": "4096x4096"}, "over the limit"),
        ({"size": "big"}, "WIDTHxHEIGHT"),
        ({"model": "someone/another"}, "cannot load"),
        ({"preset": "../exact"}, "Unknown preset"),
        ({"loras": ["style"]}, "no LoRA called 'style'"),
        ({"steps": 2, "n": 11}, "1 to 10"),
        ({"steps": 2, "n": 2, "seed": 2**64 - 1}, "seed"),
        ({"first_frame": 3}, "A uri is text"),
        ({"first_frame": "a.png", "input_reference": "b.png"}, "not both"),
        ({"promt": "A kite"}, "Did you mean 'prompt'"),
    ],
)
def test_a_bad_body_gets_its_cause_and_queues_nothing(connect, body, cause):
    client = connect()
    assert cause in refusal(client.post("/v1/videos", json={"prompt": "A kite"} | body))
    assert client.get("/v1/videos").json()["data"] == []


_NAMES = "prompt task target conditions size model preset loras n seed steps references first_frame input_reference"
_KEYS = st.sampled_from(
    [*_NAMES.split(), "uri", "path", "type", "role", "self", "short_edge", "guides", "sound", "source"]
)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.just("\ud800"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=4,
)


def test_no_body_breaks_the_server(connect, media):
    client = connect(media_dir=media, max_queue=1000)

    @settings(max_examples=200, suppress_health_check=list(HealthCheck))
    @given(st.dictionaries(_KEYS, _VALUES, max_size=2))
    def check(fields):
        reply = client.post("/v1/videos", content=json.dumps({"prompt": "A kite"} | fields))
        assert reply.status_code == 200 or refusal(reply)

    check()
    assert "not JSON" in refusal(client.post("/v1/videos", content=b"prompt=kite"))
    assert "JSON object" in refusal(client.post("/v1/videos", content=b"[]"))


def test_loras_are_named_and_only_from_their_folder(connect, tmp_path):
    inside, outside = write_lora(tmp_path / "loras/ink/wash.safetensors"), write_lora(tmp_path / "other.safetensors")
    client = connect(overrides={"files": {"loras": str(tmp_path / "loras")}})
    assert client.get("/v1/models").json()["data"][0]["loras"] == ["ink/wash.safetensors"]
    order = order_of(client, client.post("/v1/videos", json={"prompt": "A kite", "loras": ["ink/wash:0.5"]}))
    assert order.request["loras"] == ["ink/wash.safetensors:0.5"]
    assert client.service.catalogue.request(order.request).loras == (f"{inside}:0.5",)
    for name in (str(outside), "../other.safetensors", str(inside)):
        assert "no LoRA called" in refusal(client.post("/v1/videos", json={"prompt": "A kite", "loras": [name]}))


def test_the_queue_counts_clips_and_a_cancel_makes_room(connect):
    client = connect(max_queue=3)
    first = client.post("/v1/videos", json={"prompt": "A kite", "n": 2}).json()["id"]
    full = client.post("/v1/videos", json={"prompt": "A kite", "n": 2})
    assert "2 of at most 3" in refusal(full, 429)
    assert full.headers["Retry-After"]
    cancelled = client.post(f"/v1/videos/{first}/cancel").json()
    assert (cancelled["status"], cancelled["error"]["code"]) == ("failed", "cancelled")
    assert client.post("/v1/videos", json={"prompt": "A kite", "n": 3}).status_code == 200


def test_oversized_files_are_refused_and_not_kept(connect, tmp_path):
    client = connect(max_upload_mb=1)
    Image.new("1", (9000, 9000)).save(tmp_path / "vast.png")
    assert "67,108,864 pixels" in refusal(
        client.post("/v1/videos", json=keyframe_body(data_uri(tmp_path / "vast.png")))
    )
    for size in (2**20 + 1, 2**21):
        assert "limit of 1 MB" in refusal(client.post("/v1/files", files={"file": bytes(size)}), 413)
    assert "limit of 1 MB" in refusal(client.post("/v1/videos", content=iter([bytes(2**20)] * 3)), 413)  # no length
    assert not list(client.service.uploads.folder.iterdir())


def test_a_client_can_delete_while_it_pages(connect):
    client = connect()
    made = [client.post("/v1/videos", json={"prompt": f"Kite {n}"}).json()["id"] for n in range(5)]
    page = client.get("/v1/videos", params={"limit": 2}).json()
    assert ([video["id"] for video in page["data"]], page["has_more"]) == ([made[4], made[3]], True)
    assert client.delete(f"/v1/videos/{made[3]}").json()["deleted"] is True
    page = client.get("/v1/videos", params={"after": page["last_id"]}).json()
    assert ([video["id"] for video in page["data"]], page["has_more"]) == (made[2::-1], False)
    assert [video["id"] for video in client.get("/v1/videos?order=asc&limit=4").json()["data"]] == [*made[:3], made[4]]
    refusal(client.get(f"/v1/videos/{made[3]}"), 404)
    assert "limit" in refusal(client.get("/v1/videos?limit=0"))
