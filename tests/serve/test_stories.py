"""Stories over HTTP: their checks, their shots, and their files."""

import io
import tomllib
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from h3 import Story
from h3.serve.story_files import story_file
from tests.serve.support import data_uri, refusal

SHOTS = [
    {"prompt": "A kite rises", "seconds": 2.3},
    {"prompt": "It dives", "seconds": 17, "join": "continue", "name": "dive, window 2"},
    {"prompt": "A dog", "seconds": 1.6},
]
FILE = """\
seed = 3
sound = 'C:\\Music\\Voice.wav'
folder = "/somewhere/else"
[[shot]]
prompt = "A kite"
guides = ["art/wide.png@1"]
"""


@pytest.fixture
def client(connect):
    return connect()


def film(client, route="/v1/stories", **fields):
    reply = client.post(route, json=fields)
    assert reply.status_code == 200, reply.text
    return reply.json()


def told(client, video, take=0):
    return client.get(f"/v1/videos/{video['id']}/story?take={take}").raise_for_status().json()


def test_shots_have_their_spans_and_one_is_made_again_alone(client):
    video = film(client, shots=SHOTS, n=2, seed=7, preset="fast")
    edges = [round(frame / 24, 4) for frame in (0, 56, 56 + 24 * 17 - 5, 56 + 24 * 17 - 5 + 39)]
    assert video["used"]["shots"] == [{"shot": k, "start": edges[k - 1], "end": edges[k]} for k in (1, 2, 3)]
    assert (video["kind"], video["used"]["windows"], float(video["seconds"])) == ("story", 4, edges[-1])
    assert (video["prompt"], told(client, video, 1)["story"]["seed"]) == ("A kite rises It dives A dog", 8)

    again = film(client, f"/v1/videos/{video['id']}/reshoot", take=1, shot=2, seed=50, n=2)
    first, _, last = (shot["seed"] for shot in told(client, video, 1)["shots"])
    assert [[shot["seed"] for shot in told(client, again, take)["shots"]] for take in (0, 1)] == [
        [first, 50, last],
        [first, 51, last],
    ]
    assert (again["made_from"], again["preset"]) == ({"id": video["id"], "take": 1}, "fast")
    task = client.service.supervisor._task_for(client.service.store.get(again["id"]), 1)
    assert (task.request.shots[1].seed, task.request.folder) == (51, client.service.options.windows)
    for fields, cause in [({"shot": 0}, "from 1 to 3"), ({"shot": 1, "prompt": "A cat"}, "post the story again")]:
        assert cause in refusal(client.post(f"/v1/videos/{video['id']}/reshoot", json=fields))


def test_a_bad_story_is_refused_with_its_shot(client, media):
    path, picture = str(media / "wide.png"), data_uri(media / "wide.png")
    for fields, cause in [
        ({"shots": ["A", {"prompt": "B", "secnds": 2}]}, "Shot 2: Unknown field 'secnds'"),
        ({"shots": ["A", {"prompt": "B", "guides": [f"{picture}@9"]}]}, "Shot 2: a guide at 9 s"),
        ({"shots": ["A", {"prompt": "B", "references": [{"path": picture, "use": "sound"}]}]}, "Shot 2: "),
        ({"shots": ["A", {"prompt": "B", "guides": [f"{path}@1"]}]}, "Shot 2: This server reads no paths"),
        ({"shots": ["A"], "references": [path]}, "reads no paths"),
        ({"shots": ["A"], "sound": picture}, "sound"),
        ({"shots": ["A"], "folder": "windows"}, "a folder of its own"),
        ({"shots": [{"prompt": "A", "seconds": 1}] * 501}, "at most 500"),
        ({"story": "shots = "}, "not TOML"),
        ({"story": "format = 2"}, "Upgrade h3"),
        ({"story": FILE}, "Voice.wav'. Send that file"),
        ({"story": f"sound = 'file://{media}/voice.wav'\nshots = ['A']"}, "reads no paths"),
        ({"story": "references = ['a/data.png', 'b/data.png']\nshots = ['A']", "media": picture}, "names both"),
    ]:
        assert cause in refusal(client.post("/v1/stories", json=fields)), fields
    assert client.service.store.active() == []


def test_a_file_is_opened_run_and_saved_beside_its_media(client, media, tmp_path):
    story = ("story", ("film.toml", b"\xef\xbb\xbf" + FILE.replace("\n", "\r\n").encode()))
    sent = [("media", (name, (media / name).read_bytes())) for name in ("wide.png", "voice.wav")]
    half = client.post("/v1/stories/open", files=[story, sent[1]]).raise_for_status().json()
    assert half["missing"] == ["art/wide.png"] == [half["story"]["shots"][0]["guides"][0]["source"]["path"]]
    fields = client.post("/v1/stories/open", files=[story, *sent]).json()["story"]
    video = client.post("/v1/stories", files=[story, *sent]).raise_for_status().json()
    assert told(client, video)["story"] == fields == told(client, film(client, **fields))["story"]

    other = client.post("/v1/files", files={"file": ("WIDE.png", (media / "tall 猫.jpg").read_bytes())}).json()["id"]
    saved = client.post("/v1/stories/save", json=fields | {"references": [other]}).raise_for_status()
    zipfile.ZipFile(io.BytesIO(saved.content)).extractall(tmp_path / "saved")
    loaded = Story.load(tmp_path / "saved/story.toml")
    originals = [(media / name).read_bytes() for name in ("tall 猫.jpg", "voice.wav", "wide.png")]
    assert [path.read_bytes() for path in loaded.files] == originals
    assert len({path.name.lower() for path in loaded.files}) == 3
    assert (loaded.seed, loaded.shots[0].guides[0].at) == (3, 1)

    plain = client.post("/v1/stories", content="[[shots]]\nprompt='A'", headers={"Content-Type": "application/toml"})
    text = client.get(f"/v1/videos/{plain.json()['id']}/story?format=toml").text
    assert text == f'format = 1\nseed = {plain.json()["seed"]}\n\n[[shots]]\nprompt = "A"\n'


@given(st.text(st.characters(codec="utf-8"), min_size=1), st.integers(0, 2**64 - 1), st.floats(1e-9, 4))
def test_any_words_and_numbers_come_back_from_the_file(prompt, seed, seconds):
    fields = {"seed": seed, "shots": [{"prompt": prompt + "\x1b\x7f", "seconds": seconds, "seed": 0}]}
    assert tomllib.loads(story_file(fields)[0]) == {"format": 1, **fields}
