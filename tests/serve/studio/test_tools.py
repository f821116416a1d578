"""The time line and the tools under the player, on stand-in clips."""

import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from h3.media import read_track
from h3.serve.stored_job import TakeId

SECONDS = 73 / 24
HAS_COLOUR = "(canvas) => canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean)"


@pytest.fixture
def source(studio, page):
    job = studio.finish(studio.queue("A red circle", seconds=3, seed=5))
    expect(page.locator("#timeline canvas")).to_have_count(2)
    return job


def span_of(studio):
    return [studio.field(name).input_value() for name in ("From second", "To second")]


def region_of(studio, job):
    return np.asarray(Image.open(studio.service.uploads.path(job.order.details["fields"]["mask"])))


def test_a_span_and_a_region_by_mouse_and_the_result_beside_its_source(studio, page, source):
    line, used = page.locator("#timeline"), page.locator("#tools .used")
    for canvas in line.locator("canvas").all():
        page.wait_for_function(HAS_COLOUR, arg=canvas.element_handle())
    page.mouse.click(*studio.point(line, 0.5 / SECONDS))
    expect(studio.field("Playhead")).to_have_attribute("aria-valuetext", "0.50 s")
    studio.drag(studio.point(line, 2.5 / SECONDS), studio.point(line, 1 / SECONDS))
    expect(used).to_have_text("Picture 0.92–2.50 s · sound 1.00–2.50 s · 12 steps from sigma 1.00")
    expect(studio.button("Make it again")).to_be_in_viewport(ratio=1)
    expect(page.locator("#budget")).to_have_text(re.compile(r"Latents kept: \d+ MiB of 20.0 GiB"))

    studio.click("Paint a region")
    picture = page.locator(".h3-region")
    studio.drag(studio.point(picture, 0.8, 0.8), studio.point(picture, 0.9, 0.8))
    studio.click("Undo the last stroke")
    studio.drag(studio.point(picture, 0.5, 0.25), studio.point(picture, 0.01, 0.25))  # past the picture's edge
    studio.click("Reword it")
    page.keyboard.type(" stops")
    job = studio.send("Make it again")
    fields, region = job.order.details["fields"], region_of(studio, job)
    assert (fields["during"], fields["prompt"]) == ([1, 2.5], "A red circle stops")
    assert job.order.made_from == TakeId(source.id, 0)
    assert region.shape == (96, 160) and region[14:35, :80].all() and not region[38:].any() and not region[:, 94:].any()

    studio.expect_playing(studio.finish(job))
    expect(page.locator(".h3-origin")).to_contain_text("Retake · made from seed 5Picture 0.92–2.50 s · sound kept")
    studio.click("Compare")
    before, after = studio.field("The source").element_handle(), studio.field("The result").element_handle()
    page.wait_for_function("([old, made]) => old.currentTime > 0 && old.muted && !made.muted", arg=[before, after])
    after.evaluate("(video) => video.pause()")
    page.mouse.click(*studio.point(line, 2 / SECONDS))
    page.wait_for_function("(old) => old.paused && old.currentTime === 2", arg=before)
    studio.click("Keep the source")
    studio.expect_playing(source)
    expect(studio.button("Favourite")).to_have_attribute("aria-pressed", "true")
    expect(studio.tiles).to_have_count(2)
    studio.click("Retake")  # as it was left, for another try
    assert span_of(studio) == ["1", "2.5"]
    expect(studio.field("Prompt for the change")).to_have_value("A red circle stops")

    studio.click("Delete")
    expect(studio.tiles).to_have_count(1)
    studio.tiles.click()
    expect(page.locator(".h3-origin")).to_contain_text("Its source has been deleted")


def test_by_keyboard_with_each_slip_beside_its_field_and_one_job_for_two_presses(studio, page, source):
    studio.button("Retake").press("Enter")
    for name, keys in (("Start of the span", ["PageUp", "ArrowLeft"]), ("End of the span", ["Home", "Shift+ArrowUp"])):
        for key in keys:
            studio.field(name).press(key)
    assert span_of(studio) == ["0.958", "1.25"]
    studio.button("Paint a region").press("Enter")
    for key in ("ArrowUp", "Shift+ArrowRight", "Shift+ArrowRight"):
        page.keyboard.press(key)
    studio.field("Strength, 0 to 1").fill("2")
    studio.button("Make it again").press("Enter")
    expect(studio.field("Strength, 0 to 1")).to_be_focused()
    expect(studio.notes("strength", "tool")).to_have_text("The strength must be above 0 and at most 1, not 2.")
    studio.field("Strength, 0 to 1").fill("0,5")
    expect(page.locator("#tools .used")).to_contain_text("6 steps from sigma 0.")
    with studio.holding("studio/tool/make"), page.expect_request("**/studio/tool/make"):
        for _ in range(2):
            studio.button("Make it again").press("Enter")
    expect(page.locator(".h3-queue li")).to_contain_text("Retake · A red circle")
    expect(page.locator("#screen")).to_be_focused()
    _, job = studio.jobs()
    rows, columns = region_of(studio, job).nonzero()
    assert (rows.mean(), columns.mean()) == pytest.approx((0.46 * 96, 0.54 * 160), abs=1)
    assert job.order.details["fields"]["during"] == [23 / 24, 30 / 24]


def test_by_touch_on_a_phone_only_the_sound_and_an_extension(studio, page, source):
    page.set_viewport_size({"width": 390, "height": 844})
    line = page.locator("#timeline")
    studio.swipe(studio.point(line, 1 / SECONDS), studio.point(line, 2 / SECONDS))
    expect(studio.field("To second")).to_have_value("2")
    x, y = studio.point(studio.field("End of the span"), 0.5)
    studio.swipe((x, y), (x + line.bounding_box()["width"] * 0.5 / SECONDS, y))
    expect(studio.field("To second")).to_have_value("2.5")
    studio.click("Paint a region")
    studio.swipe(*(studio.point(page.locator(".h3-region"), 0.5, down) for down in (0.9, 0.1)))  # and not a scroll
    assert region_of(studio, studio.send("Make it again"))[10:86, 80].all()

    studio.tiles.click()
    studio.click("Retake")
    studio.field("Only the sound").check()
    expect(page.locator("#tools .used")).to_contain_text("Picture kept · sound 1.00–2.50 s")
    fields = studio.send("Make it again").order.details["fields"]
    assert (fields["keep"], fields["mask"]) == ("picture", None)

    studio.tiles.click()
    studio.click("Extend")
    studio.field("Seconds to add").fill("2")
    expect(page.locator("#tools .used")).to_have_text("2.13 s added at 3.04 s, to make 5.17 s")
    assert studio.send("Extend the clip").order.frames == 124


def test_exports_are_saved_under_the_clips_name(studio, source, tmp_path):
    studio.click("Export")
    name, content = studio.download("WAV, the sound")
    (saved := tmp_path / name).write_bytes(content)
    samples, rate = read_track(saved)
    assert (name, content[8:12], round(samples.shape[1] / rate, 2)) == ("a-red-circle-5.wav", b"WAVE", 3.04)
    studio.service.clips.file(source.id, 0).unlink()
    studio.click("GIF")
    expect(studio.notes("export", "tool")).to_contain_text("has been removed from the server's disk")
