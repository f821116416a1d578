"""Edits, extensions and upscales over HTTP, up to the task that a rank would get."""

import re
import shutil
from pathlib import Path

import openai
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from h3.core.schedule import Schedule
from h3.events import Progress
from h3.record import files_named
from h3.serve.live import Live
from tests.serve.support import data_uri, finish, made, refusal, write_lora, write_take
from tests.support.samples import picture


@pytest.fixture
def client(connect):
    return connect()


def post(client, route, **fields):
    reply = client.post(f"/v1/videos/{route}", json=fields)
    assert reply.status_code == 200, reply.text
    return reply.json()


def task_of(client, video, take=0):
    return client.service.supervisor._task_for(client.service.store.get(video["id"]), take)


def test_a_dry_run_says_what_the_job_will_use_and_queues_nothing(client):
    source = made(client, n=2)
    fields = {"take": 1, "during": "1-1.5", "strength": 0.42, "steps": 10, "seed": 5, "n": 2, "preset": "fast"}
    plan = post(client, f"{source}/edit?dry_run=1", **fields)
    assert (client.service.store.active(), list(client.service.options.outputs.glob("h3-sources/*"))) == ([], [])
    video = post(client, f"{source}/edit", **fields)
    assert all(video[name] == plan[name] for name in plan.keys() - {"object", "expected_seconds"})
    assert (video["kind"], video["made_from"], video["prompt"]) == ("edit", {"id": source, "take": 1}, "A kite")
    assert client.get("/v1/videos").json()["data"][0] == video

    configs, used = client.service.catalogue.configs, plan["used"]
    schedule = Schedule.shifted(10, configs.shift("scheduler"), configs.shift("audio_scheduler"))
    assert (used["sigma"], used["audio_sigma"]) == pytest.approx((schedule.video[6], schedule.audio[6]), abs=1e-4)
    assert (used["picture"], used["sound"], used["steps"]) == ([round(22 / 24, 6), 39 / 24], [1, 1.5], 4)
    assert [task_of(client, video, take).request.seed for take in (0, 1)] == [5, 6]

    longer, larger = post(client, f"{source}/extend", seconds=20), post(client, f"{source}/upscale", short_edge=128)
    assert (longer["seconds"], longer["used"]["windows"]) == (f"{(56 + 29 * 17) / 24:g}", 2)
    assert (larger["size"], larger["seed"]) == ("192x128", client.get(f"/v1/videos/{source}").json()["seed"])
    assert client.post("/v1/videos", json={"prompt": "A kite", "dry_run": True}).json()["object"] == "video.plan"
    assert len(client.service.store.active()) == 3


def test_bad_changes_are_refused_and_no_word_becomes_a_path(client, media, tmp_path):
    source, waiting = made(client), client.post("/v1/videos", json={"prompt": "A kite"}).json()["id"]
    path, tall = str(media / "wide.png"), data_uri(media / "tall 猫.jpg")
    for route, fields, cause in [
        ("edit", {}, "Say what to change"),
        ("edit", {"during": "3-4"}, "lies outside a-kite-"),
        ("edit", {"mask": tall}, "another shape"),
        ("edit", {"strenght": 0.5}, "Did you mean 'strength'"),
        ("edit", {"keep": "sound", "n": 11}, "n: expected 1 to 10"),
        ("edit", {"keep": "sound", "n": 2, "seed": 2**64 - 1}, "seed"),
        ("edit", {"keep": "sound", "preset": "best"}, "Unknown preset"),
        ("edit", {"keep": "sound", "dry_run": "perhaps"}, "dry_run"),
        ("edit?take=0", {"keep": "sound", "take": 1}, "names take 0"),
        ("edit", {"mask": path}, "reads no paths"),
        ("edit", {"keep": "sound", "guides": [f"{path}@1"]}, "reads no paths"),
        ("edit", {"keep": "sound", "references": path}, "reads no paths"),
        ("edit", {"keep": "sound", "source": path}, "Unknown field 'source'"),
        ("edit", {"keep": "sound", "loras": [str(write_lora(tmp_path / "a.safetensors"))]}, "no LoRA called"),
        ("extend", {"sound": str(media / "voice.wav")}, "reads no paths"),
        ("extend", {"sound": tall}, "sound"),
        ("extend", {"seconds": 2, "guides": [f"{tall}@3"]}, "lies outside"),
        ("extend", {"seconds": 600}, "at most 600"),
        ("upscale", {"short_edge": 64}, "no larger"),
        ("upscale", {"upscaler": path}, "auto or pixels"),
    ]:
        assert cause in refusal(client.post(f"/v1/videos/{source}/{route}", json=fields)), fields
    for video, cause in [(path, "reads no paths"), (None, "video: give"), (tall, "still picture")]:
        assert cause in refusal(client.post("/v1/videos/edits", json={"video": video, "prompt": "A kite"}))
    assert "not finished" in refusal(client.post(f"/v1/videos/{waiting}/extend"), 404)
    assert "no take 1" in refusal(client.post(f"/v1/videos/{source}/extend?take=1"), 404)
    assert [job.id for job in client.service.store.active()] == [waiting]


_VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, -1, 0.5, 1e30, "", "1-2", "sound", "a@1", "/etc/hosts", "upload:a/b"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["path", "source", "at"]), inner),
    max_leaves=3,
)
_NAMES = "prompt references loras sampler steps seed during mask keep strength context guides sound seconds upscaler"


def test_any_fields_or_record_give_a_plan_or_a_refusal(client, tmp_path):
    source = made(client)
    names = st.sampled_from(
        [*_NAMES.split(), "windows", "story", "take", "n", "preset", "shots", "first_frame", "reference_short_edge"]
    )

    @settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(["edit", "extend", "upscale"]), st.dictionaries(names, _VALUES, max_size=3))
    def check(kind, fields):
        assert client.post(f"/v1/videos/{source}/{kind}?dry_run=1", json=fields).status_code in (200, 400, 404)
        assert client.post("/v1/stories?dry_run=1", json={"shots": [fields]}).status_code in (200, 400)
        edits = [{"kind": "extend", "at": 9, "source_request": fields} | fields]
        forged = write_take(tmp_path / "a.mp4", {"prompt": "A kite"} | fields, 32, 32, 5, edits=edits)
        reply = client.post("/v1/videos/extensions?dry_run=1", json={"video": data_uri(forged)})
        assert reply.status_code in (200, 400)

    check()


def test_an_uploaded_record_passes_on_only_this_servers_uploads_and_loras(connect, media, tmp_path):
    ink = write_lora(tmp_path / "loras/ink.safetensors")
    client = connect(overrides={"files": {"loras": str(ink.parent)}})
    kept = client.service.uploads.add([(media / "wide.png").read_bytes()], "wide.png")

    def edit(secret, history=lambda request: []):
        request = {"prompt": "A kite", "seconds": 2.3, "first_frame": secret, "reference_short_edge": secret}
        request |= {"guides": [{"source": {"path": secret}, "at": 1}], "sound": {"path": secret}, "mask": secret}
        request |= {"references": [{"path": rf"D:\out\{kept.parent.name}\wide.png"}]}
        request |= {"loras": ["/elsewhere/ink.safetensors:0.5", f"{Path(secret).parent}/oil.safetensors:1.0"]}
        file = write_take(tmp_path / "mine.mp4", request, edits=history(request | {"references": [{"path": secret}]}))
        reply = client.post("/v1/videos/edits", files={"video": ("mine.mp4", file.read_bytes())})
        video = reply.raise_for_status().json()
        named = set(map(str, files_named(task_of(client, video).source.record.to_json())))
        assert named == {str(kept), f"{ink}:0.5", f"{client.service.uploads.absent / 'oil.safetensors'}:1.0"}
        assert video["made_from"]["file"].endswith("/mine.mp4")
        return re.findall("changed without its (.+?),", " ".join(video["warnings"]))

    there = str(shutil.copy(media / "wide.png", write_lora(tmp_path / "private/oil.safetensors").parent))
    assert edit(there) == edit(str(tmp_path / "absent/wide.png")) == ["first frame", "guides", "LoRA oil.safetensors"]
    for history in (
        lambda request: [{"kind": "edit", "source": there, "mask": there, "source_request": request}],
        lambda request: [{"kind": "story", "starts": [0], "story": request | {"shots": [request]}}],
    ):
        assert "references" in edit(there, history)


def test_a_source_outlives_its_take_a_restart_and_a_move_until_the_job_is_done(connect, media, tmp_path):
    client = connect()
    source = made(client, references=[data_uri(media / "wide.png")])
    content = client.get(f"/v1/videos/{source}/content").content
    video, dropped = (post(client, f"{source}/edit", keep="picture") for _ in range(2))
    for job_id in (source, dropped["id"]):
        client.delete(f"/v1/videos/{job_id}")
    client.post(f"/v1/videos/{video['id']}/cancel")
    client.service.close()

    client = connect(outputs=shutil.move(tmp_path / "out", tmp_path / "moved"))
    task, (upload,) = task_of(client, post(client, f"{video['id']}/requeue")), client.service.store.uploads()
    assert (task.request.source.read_bytes(), task.source.latents.stat().st_size) == (content, 1000)
    assert task.source.record.files == [client.service.uploads.path(upload)]
    assert len(list((tmp_path / "moved/h3-sources").iterdir())) == 2
    finish(client.service, video["id"], 0)
    client.service.close()
    connect(outputs=tmp_path / "moved")
    assert not list((tmp_path / "moved/h3-sources").iterdir())


@pytest.mark.filterwarnings("ignore:The Sora API")
def test_openais_client_remixes_edits_and_extends(client, media):
    videos, source = openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="-", http_client=client).videos, made(client)
    remixed = videos.remix(source, prompt="A blue kite")
    assert (remixed.remixed_from_video_id, remixed.used["strength"], remixed.prompt) == (source, 0.5, "A blue kite")
    assert videos.edit(video=media / "walk.mp4", prompt="A", extra_body={"during": "1-2"}).used["strength"] == 1
    assert videos.extend(video=media / "walk.mp4", prompt="It lands", seconds="4").seconds == "6.583"
    assert post(client, "extensions", video={"id": source})["made_from"] == {"id": source, "take": 0}


def test_a_form_brings_a_mask_and_files_over_a_megabyte(client, tmp_path):
    picture(96, 64).save(tmp_path / "mask.png")
    mask = ("mask.png", (tmp_path / "mask.png").read_bytes() + bytes(2**21))
    reply = client.post(f"/v1/videos/{made(client)}/edit", files={"mask": mask}, data={"during": "[1, 2]", "n": "2"})
    task = task_of(client, reply.raise_for_status().json(), 1)
    assert (task.request.mask.read_bytes(), task.request.during) == (mask[1], (1, 2))


def test_a_films_progress_only_rises_and_its_time_left_counts_later_windows():
    def live(*progress):
        return Live("video_1", 0, 0, Progress(*progress))

    stages = [("encode", 1), ("load", 0), ("denoise", 0), ("denoise", 2), ("denoise", 4)]
    shares = [live(stage, done, 4, 1, (window, 3)).share for window in (1, 2, 3) for stage, done in stages]
    shares.append(live("decode", 1, 4, 1).share)
    assert shares == sorted(shares) and shares[8] == pytest.approx(0.475)
    assert live("denoise", 1, 4, 100, (1, 3)).seconds_left == pytest.approx(300 + 2 * 400, abs=5)
