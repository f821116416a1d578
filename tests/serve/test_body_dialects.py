"""Fields that SGLang and h3 name differently, over HTTP."""

from tests.serve.support import data_uri, refusal, write_lora

BODY = {"task": "t2va", "prompt": "A kite", "target": {"short_edge": 96, "aspect_ratio": "1:1", "duration_seconds": 4}}


def order_of(client, **sent):
    reply = client.post("/v1/videos", **sent)
    assert reply.status_code == 200, reply.text
    return client.service.store.get(reply.json()["id"]).order


def test_lora_and_enhance_prompt_give_the_same_job_as_h3s_names(connect, tmp_path):
    write_lora(tmp_path / "loras/ink.safetensors")
    client = connect(overrides={"files": {"loras": str(tmp_path / "loras")}})
    expected = order_of(client, json=BODY | {"loras": ["ink:0.5"], "expand": True})
    assert expected.request["loras"] == ["ink.safetensors:0.5"]
    assert order_of(client, json=BODY | {"lora": {"name": "ink", "scale": 0.5}, "enhance_prompt": True}) == expected
    form = {"prompt": "A kite", "lora[path]": "ink", "lora[scale]": "0.5", "enhance_prompt": "true", "size": ""}
    form |= {f"target[{name}]": str(value) for name, value in BODY["target"].items()} | {"enable_teacache": "false"}
    assert order_of(client, files={name: (None, value) for name, value in form.items()}) == expected
    outside = {"lora": {"path": str(tmp_path / "loras/ink.safetensors")}}
    assert "LoRA" in refusal(client.post("/v1/videos", json=BODY | outside), 400)


def test_a_list_of_seeds_is_kept_or_refused_and_never_changed(connect):
    client = connect()
    order = order_of(client, json=BODY | {"seed": [7, 8], "n": 2})
    assert (order.request["seed"], order.takes) == (7, 2)
    assert "consecutive" in refusal(client.post("/v1/videos", json=BODY | {"seed": [7, 3], "n": 2}), 400)


def test_guides_and_a_sound_are_taken_in_every_dialect_and_in_forms(connect, media):
    client, picture = connect(media_dir=media), data_uri(media / "wide.png")
    given = {"guides": ["wide.png@1", "wide.png@2.5"], "sound": "voice.wav"}
    keyframes = [{"type": "image", "role": "keyframe", "uri": picture, "frame_index": index} for index in (24, 60)]
    bodies = [BODY | given, {"prompt": "A kite"} | given, {"prompt": "A kite", "steps": 3} | given]
    orders = [order_of(client, json=body) for body in bodies]
    orders.append(order_of(client, json=BODY | {"task": "fl2va", "conditions": keyframes, "sound": "voice.wav"}))
    typed = [("guides", (None, guide)) for guide in given["guides"]]
    sent = [("guides[][source]", ("a.png", (media / "wide.png").read_bytes()))]
    sent = [*sent, ("guides[][at]", (None, "1")), *sent, ("guides[][at]", (None, "2.5"))]
    rest = [("prompt", (None, "A kite")), ("sound", ("voice.wav", (media / "voice.wav").read_bytes()))]
    orders += [order_of(client, files=guides + rest) for guides in (typed, sent)]
    for order in orders:
        request = client.service.catalogue.request(order.request)
        assert ([guide.at for guide in request.guides], request.sound.path.name) == ([1, 2.5], "voice.wav")


def test_a_sampler_is_taken_in_every_dialect_and_does_not_decide_which(connect):
    client = connect()
    orders = [
        order_of(client, json=body | {"sampler": "dpmpp_2m"})
        for body in (BODY, {"prompt": "A kite"}, {"prompt": "A kite", "steps": 3, "seed": 42})
    ]
    assert [(order.request["sampler"], order.request["seed"]) for order in orders] == [("dpmpp_2m", 42)] * 3
