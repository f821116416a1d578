"""The form's guides, its sound track, and its drafts."""

from playwright.sync_api import expect


def test_guides_are_dropped_dragged_and_nudged_and_come_back_with_reuse(studio, page, media):
    studio.field("Length in seconds").fill("3")
    expect(page.locator("#plan")).to_contain_text("73 frames")
    line = page.locator("#form .h3-ruler")
    studio.drop(line, media / "wide.png", across=24 / 73)
    expect(time := studio.field("Time of wide.png")).to_have_value("1")
    pin = studio.field("Place of wide.png")
    page.wait_for_function("(img) => img.naturalWidth === 120", arg=pin.locator("img").element_handle())
    studio.drag(pin, studio.point(line, 48 / 73))
    expect(time).to_have_value("2")
    pin.press("ArrowLeft")
    expect(time).to_have_value("1.958")
    time.fill("9")
    expect(page.locator("#timed .error")).to_have_text(
        "wide.png: a guide at 9 s lies outside the clip, which lasts 3.04 s."
    )
    expect(time).to_have_attribute("aria-invalid", "true")
    time.fill("-1")
    expect(pin).to_have_attribute("aria-valuetext", "2.04 s")

    studio.field("Your own sound track").set_input_files(media / "wide.png")
    expect(studio.notes("sound")).to_have_text("wide.png has no sound.")
    studio.prompt.fill("A red circle")
    with page.expect_response("**/studio/generate"), studio.holding("v1/files"):
        studio.field("Your own sound track").set_input_files(media / "voice.wav")
        studio.click("Generate")
        expect(page.locator("#generate")).to_have_text("Waiting for voice.wav…")
        expect(studio.button("Draft four")).to_be_disabled()
    (job,) = studio.jobs()
    (guide,), sound = job.order.request["guides"], job.order.request["sound"]
    assert (guide["source"]["path"][-9:], guide["at"], sound["path"][-10:]) == ("/wide.png", -1, "/voice.wav")

    for name in ("wide.png", "voice.wav"):
        studio.click(f"Remove {name}")
    expect(studio.field("Your own sound track")).to_be_focused()
    studio.click("Reuse settings")
    expect(page.locator("#timed summary")).to_contain_text("1 guide · voice.wav")
    expect(time).to_have_value("-1")


def test_four_drafts_are_small_and_one_is_finished_at_the_forms_size(studio, page):
    studio.prompt.fill("A red circle")
    studio.field("Length in seconds").fill("0.5")
    studio.field("Short edge, or W×H").fill("224x160")
    drafts = studio.finish(studio.send("Draft four"))
    assert (drafts.order.takes, drafts.order.width, drafts.order.height) == (4, 112, 80)
    studio.click("Draft 3")
    studio.expect_playing(drafts, 2)
    studio.click("Finish")
    expect(page.locator("#tools .used")).to_contain_text("224×160 · 4 steps from sigma")
    order = studio.send("Make it larger").order
    assert (order.kind, order.width, order.height, order.made_from.take) == ("upscale", 224, 160, 2)
    assert order.request["seed"] == drafts.order.request["seed"] + 2
