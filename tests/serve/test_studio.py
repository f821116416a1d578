"""The studio in headless Chromium, against a real server."""

import io
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from h3.bench.serve_process import Server
from h3.media import read_clip
from tests.serve.support import write_lora

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")

KEY = "open-sesame"
PATIENCE = 120_000  # ms; the first clip waits for the worker's imports
FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"  # noqa: E501


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studio")
    loras = write_lora(folder / "loras/ink.safetensors").parent
    with Server(folder, "--lora-dir", str(loras), key=KEY) as server:
        yield server


@pytest.fixture(scope="module")
def tab(server):
    """One signed-in page for all the tests, because loading Gradio's takes seconds."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS.split())
        page, faults = browser.new_page(viewport={"width": 1024, "height": 900}, reduced_motion="reduce"), []
        page.set_default_timeout(PATIENCE)
        expect.set_options(timeout=PATIENCE)
        own = (server.url, "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("pageerror", faults.append)
        page.goto(server.url)
        page.get_by_label("Password").fill(KEY)
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator(".h3-figures")).to_be_visible()
        yield page, faults
        browser.close()


@pytest.fixture
def page(tab):
    page, faults = tab
    page.get_by_label("Text", exact=True).check()
    set_up(page, steps=2)
    yield page
    assert faults == []


def set_up(page, steps):
    if not page.get_by_label("Steps").is_visible():
        click(page, "More settings")
    page.get_by_label("Steps").fill(str(steps))
    page.get_by_label("number input for Length").fill("0.5")
    page.get_by_label("Seed").fill("")
    expect(page.locator(".h3-figures")).to_contain_text(re.compile(rf"22 frames.*\D{steps} steps"))


def click(page, name):
    page.get_by_role("button", name=name).first.click()


def prompt(page):
    return page.locator("#prompt textarea")


def generate(page, server, words=None):
    """Returns the job's order, once its clip has played on the page with sound."""
    if words:
        prompt(page).fill(words)
    before = server.http.get("/v1/videos").json()["first_id"]
    click(page, "Generate")
    job_id = server.until(lambda: {server.http.get("/v1/videos").json()["first_id"]} - {before}).pop()
    player = page.locator(f".h3-stage video[src*='{job_id}']").element_handle()
    page.wait_for_function("(v) => v.currentTime > 0 && v.webkitAudioDecodedByteCount > 0 && !v.muted", arg=player)
    video = server.video(job_id)
    assert player.evaluate("(v) => `${v.videoWidth}x${v.videoHeight}`") == video["size"]
    return video


def test_text_to_takes_and_back_to_their_settings(page, server):
    click(page, "Generate")
    expect(page.get_by_text("Say what the clip should show.")).to_be_visible()
    page.get_by_label("9:16").check()
    page.get_by_label("Seed").fill(str(2**60))
    page.get_by_label("Add a LoRA").select_option("ink.safetensors")
    page.get_by_label("Strength of ink").fill("0.5")
    page.get_by_label("Takes").click()
    page.get_by_role("option", name="2", exact=True).click()
    video = generate(page, server, words := "<b>Bold</b> ${1} {{2}} & a kite")
    assert (video["size"], video["seed"]) == ("96x160", 2**60 + 1)
    expect(page.locator(".h3-title")).to_have_text(words)
    expect(page.locator(".h3-tile.clip")).to_have_count(2)
    expect(page.locator(".h3-figures")).to_contain_text("About")

    for reuse in (
        lambda: click(page, "Reuse settings"),
        lambda: page.get_by_label("Settings from an MP4").set_input_files(video["file_path"]),
    ):
        click(page, "Red circle")
        expect(prompt(page)).to_have_value(re.compile("red circle"))
        click(page, "Remove ink")
        reuse()
        expect(prompt(page)).to_have_value(words)
        expect(page.get_by_label("Seed")).to_have_value(str(2**60 + 1))
        expect(page.get_by_label("Strength of ink")).to_have_value("0.5")
    click(page, "Remove ink")
    page.get_by_label("Auto").check()


def test_keyframes_a_bad_upload_and_the_next_shot(page, server, media):
    page.get_by_label("Keyframes").check()
    page.get_by_label("First frame").set_input_files(media / "notes.png")
    expect(page.locator("#keyframes")).to_contain_text("notes.png: this is not a picture")
    page.get_by_label("First frame").set_input_files(media / "tall 猫.jpg")
    page.get_by_label("Last frame").set_input_files(media / "wide.png")
    expect(page.locator("#keyframes .h3-label")).to_have_text(["<Picture 1>", "<Picture 2>"])
    expect(page.locator("#plan")).to_contain_text("wide.png: 120x80 was cropped to fit 96x160")
    video = generate(page, server, "From one to the other")
    assert video["size"] == "96x160"

    click(page, "Continue from last frame")
    expect(page.locator("#keyframes .h3-label")).to_have_text(["<Picture 1>"])
    shown = server.http.get(page.locator("#keyframes img").get_attribute("src")).content
    frames = read_clip(video["file_path"])[0].astype(float)
    distances = np.abs(frames - np.asarray(Image.open(io.BytesIO(shown)))).mean((1, 2, 3))
    assert distances[-1] < distances.min() + 0.5  # levels; a still ending has several frames as near


def test_references_are_relabelled_as_they_are_reordered(page, server, media):
    page.get_by_label("References", exact=True).check()
    page.get_by_label("Add references").set_input_files(
        [media / name for name in ("walk.mp4", "voice.wav", "wide.png")]
    )
    cards = page.locator(".h3-reference .h3-about")
    expect(cards).to_contain_text(["<Audio 1><Video 1>walk.mp4", "<Audio 2>voice.wav", "<Picture 1>wide.png"])
    click(page, "Move voice.wav up")
    expect(cards).to_contain_text(["<Audio 1>voice.wav", "<Audio 2><Video 1>walk.mp4", "<Picture 1>wide.png"])
    cards.nth(2).drag_to(cards.nth(0))
    expect(cards).to_contain_text(["<Picture 1>wide.png", "<Audio 1>voice.wav", "<Audio 2><Video 1>walk.mp4"])
    page.get_by_label("What to use of walk.mp4").select_option("video")
    expect(page.locator("#references .h3-label")).to_have_text(["<Picture 1>", "<Audio 1>", "<Video 1>"])
    prompt(page).fill("Move as in ")
    click(page, "<Video 1>")
    assert generate(page, server)["prompt"] == "Move as in <Video 1>"


def test_expand_check_and_go_back(page):
    prompt(page).fill(words := 'A fox says "Good morning."')
    click(page, "Expand")
    expect(prompt(page)).to_have_value(re.compile(r"<d>\[English\] Good morning\.</d>"))
    expect(page.locator("#findings")).to_contain_text("The structure is right.")
    prompt(page).fill(prompt(page).input_value().replace("</d>", ""))
    page.locator("#findings .error").first.click()
    assert prompt(page).evaluate("(box) => box.value.substr(box.selectionStart, 3)") == "<d>"
    click(page, "Back to my words")
    expect(prompt(page)).to_have_value(words)


def test_a_run_shows_its_preview_outlives_a_reload_and_can_be_cancelled(page, server):
    set_up(page, steps=1000)
    prompt(page).fill(words := "A red square stays still")
    click(page, "Generate")
    expect(page.locator(".h3-status")).to_contain_text(re.compile(r"Step \d+ of 1000 · .* left"))
    page.reload()
    preview = page.locator("canvas.h3-preview")
    expect(preview).to_be_visible()
    red_on_dark = """(canvas) => {
        const rgba = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
        const red = (level, at) => at % 4 === 0 && level > 60 + Math.max(rgba[at + 1], rgba[at + 2]);
        return rgba.some(red) && Math.max(...rgba.slice(0, 3)) < 60;
    }"""
    page.wait_for_function(red_on_dark, arg=preview.element_handle())
    expect(prompt(page)).to_have_value(words)
    page.locator(".h3-queue").get_by_role("button", name="Cancel").click()
    expect(page.locator(".h3-stage")).to_have_text("This job was cancelled.")
    set_up(page, steps=2)
    generate(page, server, "The next one")


def test_a_phone_needs_no_sideways_scrolling_and_warnings_hide_no_figures(page):
    page.get_by_label("References", exact=True).check()
    prompt(page).fill("A kite, as in <Picture 8> and <Video 3>")
    expect(page.locator("#plan")).to_contain_text('does not know "kite"')
    page.set_viewport_size({"width": 375, "height": 700})
    outside = "(nodes) => nodes.filter((n) => n.getBoundingClientRect().right > innerWidth).map((n) => n.outerHTML)"
    assert page.locator("#studio :is(button, input, textarea, video, select)").evaluate_all(outside) == []
    page.locator("#generate").scroll_into_view_if_needed()
    expect(page.locator(".h3-figures")).to_be_in_viewport(ratio=0.9)
    page.set_viewport_size({"width": 1024, "height": 900})
