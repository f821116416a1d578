"""From words to a clip that plays, with the demo model really running."""

import io
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from h3.media import read_clip
from h3.record import Record
from tests.serve.studio.driver import KEY, PATIENCE
from tests.serve.support import until

pytestmark = pytest.mark.usefixtures("ranks")

FIREFOX, GECKODRIVER = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")


def make_small(studio, steps=2):
    studio.field("Steps").fill(str(steps))
    studio.field("Length in seconds").fill("0.5")
    expect(studio.page.locator("#plan .h3-figures small")).to_contain_text(["22 frames", f"{steps:,} steps"])


def play(studio, words=None):
    """Generates, and returns the first take's file once it has played on the page with sound."""
    job = studio.generate(words)
    studio.expect_playing(job)
    player = studio.player.element_handle()
    heard = "(v) => v.currentTime > 0 && v.webkitAudioDecodedByteCount > 0 && !v.muted"
    studio.page.wait_for_function(heard, arg=player)
    assert player.evaluate("(v) => [v.videoWidth, v.videoHeight]") == [job.order.width, job.order.height]
    return studio.service.clips.file(job.id, 0)


def test_text_to_takes_and_back_to_their_settings(studio, page):
    make_small(studio)
    studio.field("9:16").check()
    studio.field("Seed").fill(str(2**60))
    studio.field("Add a LoRA").select_option("ink.safetensors")
    studio.field("Strength of ink.safetensors").fill("0.5")
    studio.field("Takes").select_option("2")
    studio.field("Sampler").select_option("dpmpp_2m")
    clip = play(studio, words := "<b>Bold</b> ${1} {{2}} & a kite")
    record = Record.read(clip)
    assert (record.width, record.height, record.request["seed"]) == (96, 160, 2**60)
    assert record.settings["sampler"] == "dpmpp_2m"
    expect(page.locator(".h3-title")).to_have_text(words)
    expect(studio.tiles).to_have_count(2)
    expect(page.locator("#plan .h3-figures")).to_contain_text("About")

    def reuse_the_second():
        studio.tiles.nth(1).click()
        expect(page.locator(".h3-details")).to_contain_text("take 2 of 2")
        studio.click("Reuse settings")

    dropped = lambda: studio.field("Settings from an MP4").set_input_files(clip)  # noqa: E731
    for seed, reuse in ((2**60 + 1, reuse_the_second), (2**60, dropped)):
        studio.click("Red circle")
        studio.click("Remove ink.safetensors")
        studio.field("Sampler").select_option("")
        reuse()
        expect(studio.prompt).to_have_value(words)
        expect(studio.field("Seed")).to_have_value(str(seed))
        expect(studio.field("Strength of ink.safetensors")).to_have_value("0.5")
        expect(studio.field("Sampler")).to_have_value("dpmpp_2m")
        expect(studio.notes("reuse")).to_be_empty()


def test_keyframes_and_the_next_shot(studio, page, media):
    make_small(studio)
    studio.field("Keyframes").check()
    studio.field("First frame").set_input_files(media / "tall 猫.jpg")
    studio.field("Last frame").set_input_files(media / "wide.png")
    expect(page.locator("#keyframes .h3-label")).to_have_text(["<Picture 1>", "<Picture 2>"])
    expect(studio.notes("last_frame")).to_contain_text("wide.png: 120x80 was cropped to fit 96x160")
    frames = read_clip(play(studio, "From one to the other"))[0].astype(float)
    assert frames.shape[1:3] == (160, 96)

    studio.click("Continue from last frame")
    expect(page.locator("#keyframes .h3-label")).to_have_text(["<Picture 1>"])
    shown = page.request.get(page.get_by_alt_text("last frame.png").evaluate("(img) => img.src")).body()
    distances = np.abs(frames - np.asarray(Image.open(io.BytesIO(shown)))).mean((1, 2, 3))
    assert distances[-1] < distances.min() + 0.5  # levels; a still ending has several frames as near


def test_a_run_shows_its_preview_outlives_a_reload_and_can_be_cancelled(studio, page, media):
    make_small(studio, steps=1000)
    studio.generate(words := "A red square stays still")
    expect(page.locator(".h3-queue .running .h3-status")).to_contain_text(re.compile(r"Step \d+ of 1000 · .* left"))
    page.reload()
    preview = page.locator("canvas.h3-preview")
    expect(preview).to_be_visible()
    red_on_dark = """(canvas) => {
        const rgba = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
        const red = (level, at) => at % 4 === 0 && level > 60 + Math.max(rgba[at + 1], rgba[at + 2]);
        return rgba.some(red) && Math.max(...rgba.slice(0, 3)) < 60;
    }"""
    page.wait_for_function(red_on_dark, arg=preview.element_handle())
    expect(studio.prompt).to_have_value(words)
    studio.click("Cancel")
    expect(page.locator(".h3-stage")).to_have_text("This job was cancelled.")

    page.locator("#form").get_by_text("More settings").click()
    make_small(studio)
    studio.add_references(media / "walk.mp4", media / "voice.wav", media / "wide.png")
    assert Record.read(play(studio, "Move as in <Video 1>")).request["prompt"] == "Move as in <Video 1>"


def test_a_film_keeps_the_shot_that_is_not_made_again_and_a_retake_the_frames_outside_its_span(studio, page):
    def frames_of(job):
        studio.expect_playing(job)
        return read_clip(studio.service.clips.file(job.id, 0))[0].astype(float)

    def changed(one, other):
        return np.abs(one - other).mean((1, 2, 3))  # levels, for each frame

    studio.field("Storyboard").check()
    page.locator("#board").get_by_text("More settings").click()
    for label, text in (("Steps", "2"), ("Short edge, or W×H", "64x64"), ("Shot's length", "0.9")):
        studio.field(label).fill(text)
    studio.field("Shot's prompt").fill("A red circle")
    studio.click("Add a shot")
    page.keyboard.type("A blue square")
    film = frames_of(studio.send("Make the film"))
    windows = set(studio.service.options.windows.glob("*.safetensors"))
    again = frames_of(studio.send(studio.button("New take").last))
    assert len(set(studio.service.options.windows.glob("*.safetensors")) - windows) == 1
    assert changed(film, again)[:12].max() < changed(film, again)[22:].min()

    studio.click("Retake")
    studio.field("From second").fill("1")
    studio.field("Prompt for the change").fill("A yellow triangle")
    expect(page.locator("#tools .used")).to_have_text(
        planned := "Picture 0.92–1.63 s · sound 1.00–1.63 s · 2 steps from sigma 1.00"
    )
    retake = frames_of(job := studio.send("Make it again"))
    expect(page.locator(".h3-origin small")).to_have_text(planned)
    assert changed(again, retake)[:22].max() < changed(again, retake)[26:].max()
    studio.click("Export")
    expect(page.locator("#budget")).to_contain_text(re.compile(r"kept: [1-9]\d* MiB"))
    name, content = studio.download("GIF")
    assert name == f"a-yellow-triangle-{job.order.request['seed']}.gif"
    assert Image.open(io.BytesIO(content)).size == (64, 64)


@pytest.mark.skipif(not (FIREFOX and GECKODRIVER), reason="needs Firefox and geckodriver on PATH")
def test_the_main_path_in_firefox(served, media, tmp_path):
    """Through Selenium, because Playwright drives only its own build of Firefox."""
    webdriver, (service, url) = pytest.importorskip("selenium.webdriver"), served
    from selenium.webdriver.support.wait import WebDriverWait

    options = webdriver.FirefoxOptions()
    options.binary_location = FIREFOX
    options.add_argument("--headless")
    options.set_preference("network.dns.disabled", True)  # keeps it from calling its maker's servers
    options.set_preference("browser.download.folderList", 2)  # the folder named next
    options.set_preference("browser.download.dir", str(tmp_path))
    with webdriver.Firefox(options, webdriver.FirefoxService(GECKODRIVER)) as browser:
        waiting = WebDriverWait(browser, PATIENCE / 1000, 0.1)

        def find(selector, language="css selector"):
            return waiting.until(lambda _: browser.find_element(language, selector))

        def click(text):
            find(f'//*[self::button or self::a or self::summary][.="{text}"]', "xpath").click()

        def wait_for(script):
            waiting.until(lambda _: browser.execute_script(f"return {script}"))

        browser.get(url)
        find("#password").send_keys(KEY + webdriver.Keys.ENTER)
        find("[value=References]").click()
        find("[aria-label='Add references']").send_keys(str(media / "wide.png"))
        find("#prompt").send_keys("A red circle as in")
        click("<Picture 1>")
        click("More settings")
        for name, typed in (("seconds", webdriver.Keys.BACKSPACE + "0.5"), ("seed", "7"), ("steps", "2")):
            find(f"#field-{name}").send_keys(typed)
        click("Expand")
        assert find("#findings .good").text == "The structure is right."
        click("Generate")
        until(lambda: service.store.search(seed=7))
        job = service.store.search(seed=7)[0].job
        find(f".h3-stage video[src*='{job.id}']")
        wait_for("((v) => v.currentTime > 0 && v.mozHasAudio && !v.muted)(document.querySelector('.h3-stage video'))")
        click("Download")
        saved, made = tmp_path / "a-red-circle-as-in-picture-7.mp4", service.clips.file(job.id, 0).read_bytes()
        until(lambda: saved.exists() and saved.read_bytes() == made)
        line = find("#timeline:has(canvas)")
        webdriver.ActionChains(browser, 0).click_and_hold(line).move_by_offset(60, 0).release().perform()
        assert "sound 0.45–" in find("#tools .used").text  # from the middle frame
        for typed, count in (("picture 7", 1), ("7", 0)):
            find("[type=search]").send_keys(typed)
            wait_for(f"document.querySelectorAll('.h3-tile').length === {count}")
