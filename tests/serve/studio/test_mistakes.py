"""The form when something is wrong, late or contradictory."""

from playwright.sync_api import expect

MARKED = "#form [aria-invalid=true]"


def test_each_slip_is_refused_beside_its_field_and_forgotten_when_mended(studio, page):
    studio.click("Generate")
    expect(studio.notes("prompt")).to_have_text("Say what the clip should show.")
    expect(studio.prompt).to_be_focused()
    studio.prompt.fill("A red circle")
    for label, place, typed, words in (
        ("Length in seconds", "seconds", "40", "The length must be 0.5 to 15 s, not 40."),
        ("Short edge, or W×H", "size", "100x100", "must be multiples of 16"),
        ("Steps", "steps", "0", "The number of steps must be 1 to 1000."),
    ):
        before = studio.field(label).input_value()
        studio.field(label).fill(typed)
        studio.click("Generate")
        expect(studio.field(label)).to_be_focused()
        expect(studio.notes(place)).to_contain_text(words)
        expect(studio.notes(place)).to_be_in_viewport(ratio=0.9)
        expect(page.locator(MARKED)).to_have_count(1)
        expect(studio.field(label)).to_have_value(typed)
        studio.field(label).fill(before)
        expect(page.locator("#form .error")).to_have_count(0)
    assert studio.jobs() == []
    studio.field("Steps").fill("1")
    expect(page.get_by_text("1 step", exact=True)).to_be_visible()


def test_a_bad_seed_or_start_marks_only_itself(studio, page, media):
    studio.add_references(media / "walk.mp4", media / "wide.png")
    studio.prompt.fill(
        "integrated_multimodal_description: [Shot 1] Red.\n\noverall_soundscape: N/A\n\nnon_diegetic_music: N/A"
    )
    expect(page.locator("#findings .error").first).to_be_visible()  # it is right only for a clip without references
    for label, typed, words in (
        ("Seed", "12x", 'The seed must be a whole number, not "12x".'),
        ("Start of walk.mp4", "-1", "The start of walk.mp4 cannot be before 0 s."),
        ("Start of walk.mp4", "30", "walk.mp4: the start, 30 s, is past its end."),
    ):
        studio.field(label).fill(typed)
        expect(page.locator(f"#{studio.field(label).get_attribute('aria-describedby')}")).to_contain_text(words)
        expect(page.locator(MARKED)).to_have_count(1)
        expect(page.locator(".h3-reference :is(img, video)")).to_have_count(2)
        expect(page.locator("#references .h3-label")).to_have_text(["<Audio 1>", "<Video 1>", "<Picture 1>"])
        expect(page.locator("#findings")).not_to_contain_text("The structure is right.")
        studio.field(label).fill("0")


def test_generate_waits_for_an_upload_and_stops_if_it_fails(studio, page, media):
    studio.add_references(media / "wide.png")
    studio.prompt.fill("A red circle")
    with studio.holding("v1/files"):
        studio.field("Add references").set_input_files(media / "notes.png")
        studio.click("Generate")
        expect(page.locator("#generate")).to_have_text("Waiting for notes.png…")
    expect(studio.notes("references")).to_contain_text("notes.png: this is not a picture")
    expect(studio.button("Generate")).to_be_enabled()
    assert studio.jobs() == []

    with page.expect_response("**/studio/generate"), studio.holding("v1/files"):
        studio.field("Add references").set_input_files(media / "walk.mp4")
        studio.click("Generate")
        expect(page.locator("#generate")).to_have_text("Waiting for walk.mp4…")
    assert [len(job.order.request["references"]) for job in studio.jobs()] == [2]
    expect(studio.notes("references")).to_be_empty()


def test_the_last_choice_of_size_or_shape_wins(studio, page):
    figures = page.locator("#plan .h3-figures")
    for shape, wide in (("9:16", False), ("Auto", True)):
        studio.field("Short edge, or W×H").fill("192x64")
        expect(figures).to_contain_text("192×64")
        expect(page.locator("[name=aspect]:checked")).to_have_count(0)
        studio.field(shape).check()
        expect(studio.field("Short edge, or W×H")).to_have_value("64")
        expect(figures).not_to_contain_text("192×64")
        width, height = map(int, figures.locator("strong").first.inner_text().split("×"))
        assert (min(width, height), width > height) == (64, wide)


def test_what_the_page_says_while_the_server_is_down_ends_when_it_is_back(studio, page):
    job = studio.queue("A red circle")
    studio.service.store.change(job.id, lambda now: now.starting())
    studio.hear_news()
    status = page.locator(".h3-queue .running .h3-status")
    expect(status).to_have_text("Starting")
    studio.prompt.fill("A blue square")
    page.route("**/studio/*", lambda request: request.abort())
    try:
        studio.click("Generate")
        expect(studio.notes("send")).to_have_text("The server cannot be reached.")
        expect(status).to_have_text("Waiting for the server")
    finally:
        page.unroute("**/studio/*")
    expect(studio.notes("send")).to_be_empty()
    expect(status).to_have_text("Starting")
