"""The storyboard, with stand-in films."""

import io
import zipfile

import pytest
from playwright.sync_api import expect

from h3 import Story

FILE = """
seed = 18446744073709551615
aspect = "2.39:1"
sound = { path = "audio/voice.wav", start = 0.5 }
references = ["wide.png"]
loras = ["ink.safetensors:0.5"]
expand = true

[[shots]]
name = "Dawn"
prompt = "A red circle, as in <Picture 1> and \\"<Picture 2>\\""
seconds = "0:02.5"
references = ["tall 猫.jpg"]

[[shots]]
prompt = "It stops"
join = "continue"
seconds = 1
seed = 9007199254740993
guides = ["wide.png@-0.5"]
"""


@pytest.fixture(autouse=True)
def board(studio):
    studio.field("Storyboard").check()


def shot(page, number):
    return page.get_by_role("group", name=f"Shot {number}", exact=True)


def shots_of(job, field):
    return [shot[field] for shot in job.order.details["fields"]["shots"]]


def expect_prompts(studio, *prompts):
    expect(boxes := studio.field("Shot's prompt")).to_have_count(len(prompts))
    for box, prompt in zip(boxes.all(), prompts, strict=True):
        expect(box).to_have_value(prompt)


def test_shots_are_ordered_made_one_at_a_time_and_never_lost(studio, page):
    studio.field("Shot's prompt").fill("A blue square")
    studio.field("Shot's length").fill("1")
    studio.click("Add a shot")
    studio.click("Make the film")
    expect(shot(page, 2).locator(".error")).to_have_text("Say what this shot should show.")
    page.keyboard.type("A red circle")
    shot(page, 2).get_by_label("Move up").press("Enter")
    expect(shot(page, 1).get_by_label("Move up")).to_be_focused()
    studio.field("After the shot before").select_option("continue")
    first = studio.finish(studio.send("Make the film"))
    assert (shots_of(first, "prompt"), shots_of(first, "join")) == (
        ["A red circle", "A blue square"],
        ["cut", "continue"],
    )
    expect(shot(page, 2)).to_contain_text("1.63–2.33 s")
    seeds = [int(box.input_value()) for box in page.get_by_label("Shot's seed").all()]

    shot(page, 2).get_by_label("Shot's prompt").fill("A green square")
    expect(page.locator("#film")).to_contain_text("The board has changed since.")
    second = studio.finish(studio.send(shot(page, 2).get_by_role("button", name="New take")))
    assert shots_of(second, "seed")[0] == seeds[0] and shots_of(second, "seed")[1] != seeds[1]
    studio.click("Extend")
    studio.field("Prompt for the change").fill("Not sent yet")
    page.reload()
    expect(studio.field("Prompt for the change")).to_have_value("Not sent yet")
    expect(page.locator("#board .h3-take img")).to_have_count(3)
    expect(page.locator("#film")).not_to_contain_text("changed")
    page.wait_for_function("[...document.querySelectorAll('#board .h3-take img')].every((img) => img.naturalWidth)")
    name, content = studio.download("Download the film")
    assert name == f"a-red-circle-a-green-square-{second.order.request['seed']}.mp4"
    assert content == studio.service.clips.file(second.id, 0).read_bytes()

    shot(page, 2).get_by_role("button", name="Take 1").click()
    studio.expect_playing(first)
    assert studio.player.evaluate("(video) => video.currentTime") >= 1.625
    expect_prompts(studio, "A red circle", "A blue square")
    assert shots_of(studio.send("Make the film"), "seed") == seeds
    shot(page, 1).get_by_label("Remove the shot").press("Enter")
    studio.click("New")
    for _ in range(3):
        studio.click("Undo")
    expect_prompts(studio, "A red circle", "A green square")
    studio.click("Redo")
    expect_prompts(studio, "A red circle", "A blue square")

    studio.tiles.first.click()
    studio.expect_playing(second)
    studio.click("Open in the storyboard")
    expect_prompts(studio, "A red circle", "A green square")
    expect(page.locator("#board .h3-take[aria-pressed=true] img")).to_have_count(2)


def test_a_storys_file_is_opened_mended_and_saved_whole(studio, page, media, tmp_path):
    (file := tmp_path / "film.toml").write_text(FILE, "utf-8-sig", newline="\r\n")
    studio.field("Shot's prompt").fill("My own words")
    studio.field("Open a story").set_input_files(media / "wide.png")
    expect(studio.notes("file", "board")).to_contain_text("Choose one story")
    studio.field("Open a story").set_input_files([media / "wide.png", file, media / "tall 猫.jpg"])
    expect(page.locator("#board .h3-fields .error")).to_have_text("voice.wav is not on this server: add it again.")
    studio.field("Your own sound track").set_input_files(media / "voice.wav")

    name, text = studio.download("Save")
    file.write_text(FILE.replace("audio/", ""), "utf-8")
    (saved := tmp_path / name).write_bytes(text)
    assert name == "story.toml"
    assert Story.load(saved).replace(folder=None) == Story.load(file).replace(folder=None)
    name, content = studio.download("Save with files")
    assert name == "story.zip"
    assert set(zipfile.ZipFile(io.BytesIO(content)).namelist()) == {
        "story.toml",
        "wide.png",
        "tall 猫.jpg",
        "voice.wav",
    }

    studio.click("Remove wide.png")  # the film's reference; the guide is folded away
    expect_prompts(studio, 'A red circle, as in <Picture ? wide.png> and "<Picture 1>"', "It stops")
    studio.click("Undo")
    expect_prompts(studio, "My own words")
