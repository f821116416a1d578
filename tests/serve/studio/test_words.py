"""The prompt: Expand, labels that follow their files, and text that can always be had back."""

import re

from playwright.sync_api import expect

from h3.expansion import EndpointError

STRUCTURED = re.compile("integrated_multimodal_description")


def test_expand_check_and_go_back(studio, page):
    studio.prompt.fill(words := 'A fox says "Good morning."')
    studio.click("Expand")
    expect(studio.prompt).to_have_value(re.compile(r"<d>\[English\] Good morning\.</d>"))
    expect(page.locator("#findings")).to_contain_text("The structure is right.")
    studio.prompt.fill(edited := studio.prompt.input_value().replace("</d>", ""))
    page.locator("#findings .error").first.click()
    assert studio.prompt.evaluate("(box) => box.value.substr(box.selectionStart, 3)") == "<d>"
    studio.click("Back to my words")
    expect(studio.prompt).to_have_value(words)
    studio.field("Earlier texts").select_option(index=1)
    expect(studio.prompt).to_have_value(edited)


def test_expand_works_again_after_each_kind_of_failure(studio, monkeypatch):
    studio.click("Expand")
    expect(studio.notes("prompt")).to_have_text("Say what the clip should show.")
    studio.prompt.fill("A red circle")
    studio.field("Seed").fill("12x")
    studio.click("Expand")
    expect(studio.field("Seed")).to_be_focused()
    studio.field("Seed").fill("")

    def refuse(fields):
        raise EndpointError("The model answered 401.")

    with monkeypatch.context() as patch:
        patch.setattr(studio.service, "expand", refuse)
        studio.click("Expand")
        expect(studio.notes("expand")).to_have_text("The model answered 401.")
    studio.click("Expand")
    expect(studio.prompt).to_have_value(STRUCTURED)
    expect(studio.notes("expand")).not_to_contain_text("401")


def test_examples_and_a_slow_expand_lose_no_text(studio):
    studio.prompt.fill(words := "My own red words")
    studio.click("Red circle")
    studio.click("Blue square")
    studio.click("Back to my words")
    expect(studio.prompt).to_have_value(words)

    with studio.holding("studio/expand"):
        with studio.page.expect_request("**/studio/expand"):
            studio.click("Expand")
        studio.prompt.fill(more := f"{words}, and more")
    expect(studio.notes("expand")).to_contain_text("You changed the prompt meanwhile")
    expect(studio.prompt).to_have_value(more)
    studio.field("Earlier texts").select_option(index=1)
    expect(studio.prompt).to_have_value(STRUCTURED)
    studio.click("Back to my words")
    expect(studio.prompt).to_have_value(more)


def test_expand_repairs_a_prompt_written_for_another_mode(studio, page, media):
    studio.prompt.fill("A red circle rises")
    studio.click("Expand")
    expect(studio.prompt).to_have_value(STRUCTURED)
    studio.field("Keyframes").check()
    studio.field("First frame").set_input_files(media / "wide.png")
    expect(page.locator("#findings .error").first).to_be_visible()
    studio.click("Expand")
    expect(page.locator("#findings")).to_contain_text("The structure is right.")
    expect(studio.prompt).to_have_value(re.compile("<Picture 1>.*A red circle rises", re.DOTALL))


def test_labels_follow_their_references(studio, page, media):
    studio.add_references(*(media / name for name in ("walk.mp4", "voice.wav", "wide.png", "tall 猫.jpg")))
    cards = page.locator(".h3-reference .h3-about")
    expect(cards).to_contain_text(["<Audio 1><Video 1>walk.mp4", "<Audio 2>voice.wav", "<Picture 1>wide.png"])
    studio.prompt.fill("Wide")
    studio.click("<Picture 1>")
    page.keyboard.type(", tall <picture 2>, voice <Audio 2>, later <Video 2>")
    expect(studio.prompt).to_have_value("Wide <Picture 1>, tall <picture 2>, voice <Audio 2>, later <Video 2>")

    studio.click("Move voice.wav up")
    expect(cards).to_contain_text(["<Audio 1>voice.wav", "<Audio 2><Video 1>walk.mp4", "<Picture 1>wide.png"])
    cards.nth(3).drag_to(cards.nth(2))
    expect(studio.prompt).to_have_value("Wide <Picture 2>, tall <Picture 1>, voice <Audio 1>, later <Video 2>")
    studio.field("What to use of walk.mp4").select_option("video")
    expect(page.locator("#references .h3-label")).to_have_text(["<Audio 1>", "<Video 1>", "<Picture 1>", "<Picture 2>"])

    studio.click("Remove tall 猫.jpg")
    expect(studio.prompt).to_have_value(re.compile(r"Wide <Picture 1>, tall <Picture \? tall 猫.jpg>,"))
    expect(studio.notes("prompt")).to_contain_text("stands for something that you removed")
    studio.add_references(media / "tall 猫.jpg")
    job = studio.generate()
    assert job.order.request["prompt"] == "Wide <Picture 1>, tall <Picture 2>, voice <Audio 1>, later <Video 2>"
    assert "The labels are <Audio 1>, <Video 1>, <Picture 1>, <Picture 2>." in "".join(job.order.warnings)
    names = [entry["path"].split("/")[1] for entry in job.order.request["references"]]
    assert names == ["voice.wav", "walk.mp4", "wide.png", "tall 猫.jpg"]


def test_a_last_frames_label_follows_it_when_a_first_frame_comes(studio, media):
    studio.field("Keyframes").check()
    studio.field("Last frame").set_input_files(media / "wide.png")
    studio.prompt.fill("End on")
    studio.click("<Picture 1>")
    studio.click("Red circle")
    studio.field("First frame").set_input_files(media / "tall 猫.jpg")
    expect(studio.button("<Picture 2>")).to_be_visible()
    studio.click("Back to my words")
    expect(studio.prompt).to_have_value("End on <Picture 2>")
