"""Everything can be seen and reached: on a phone, on a laptop, and by keyboard."""

from playwright.sync_api import expect

FOUR = ("walk.mp4", "voice.wav", "wide.png", "tall 猫.jpg")
SCREENS = ((390, 844), (1000, 700), (1280, 800))
CONTROLS = "#studio :is(a, button, input, select, textarea, summary, audio):visible"
# Those whose middle or bottom edge lies under something else, or off the screen, once they have been scrolled to.
COVERED = """(nodes) => nodes.filter((node) => {
    node.scrollIntoView({ block: "nearest" });
    const { left, right, top, bottom } = node.getBoundingClientRect();
    const owner = node.closest("label") ?? node;
    const hit = (y) => owner.contains(document.elementFromPoint((left + right) / 2, y));
    return right > innerWidth || !hit((top + bottom) / 2) || !hit(bottom - 3);
}).map((node) => node.outerHTML)"""
CLIPPED = "(nodes) => nodes.filter((node) => node.parentNode.scrollHeight > node.parentNode.clientHeight + 1).length"
SMALL = """(nodes) => nodes.map((node) => (node.type === "checkbox" ? node.closest("label") : node))
    .filter((node) => Math.min(node.offsetWidth, node.offsetHeight) < 42).map((node) => node.outerHTML)"""
WIDER = (
    "(nodes) => nodes.filter((node) => node.scrollWidth > node.clientWidth).map((node) => node.id || node.className)"
)


def test_nothing_hides_a_control_or_a_note(studio, page, media):
    studio.finish(studio.queue("A red circle", takes=3), 0, 1)
    studio.add_references(*(media / name for name in FOUR))
    studio.prompt.fill("A kite, as in <Picture 3>")
    studio.field("Length in seconds").fill("1")
    studio.field("Seed").fill("12x")
    expect(studio.notes("seed")).to_be_visible()
    expect(studio.notes("prompt").locator("p")).to_contain_text(["cites <Picture 3>, which no input", "does not know"])
    for width, height in SCREENS:
        page.set_viewport_size({"width": width, "height": height})
        assert page.locator(f"{CONTROLS}, #studio .h3-note:visible").evaluate_all(COVERED) == []
        assert page.locator("#studio .h3-note:visible").evaluate_all(CLIPPED) == 0
        page.locator("#plan").scroll_into_view_if_needed()
        expect(page.locator("#plan .h3-figures")).to_be_in_viewport(ratio=0.9)
        page.get_by_role("button", name="1 thing to fix").click()
        expect(studio.field("Seed")).to_be_focused()
        if width == 390:
            assert page.locator(CONTROLS).evaluate_all(SMALL) == []
            assert page.locator("#references audio").bounding_box()["width"] > 300


def test_nothing_hides_a_tool_or_a_shots_control(studio, page, media):
    studio.field("Storyboard").check()
    studio.field("Shot's prompt").fill("A red circle")
    studio.click("Add a shot")
    page.keyboard.type("A blue square")
    studio.finish(studio.send("Make the film"))
    studio.click("Retake")
    page.locator("#studio details").evaluate_all("(all) => all.forEach((more) => (more.open = true))")
    studio.field("Add a guide").first.set_input_files(media / "tall 猫.jpg")
    expect(studio.field("Place of tall 猫.jpg")).to_be_visible()
    controls = page.locator(f"{CONTROLS}, #studio .h3-handle:not(.playhead):visible")
    for width, height in SCREENS:
        page.set_viewport_size({"width": width, "height": height})
        assert controls.evaluate_all(COVERED) == []
        assert page.locator("html, .h3-pane, .h3-fields").evaluate_all(WIDER) == []
        if width == 390:
            assert controls.evaluate_all(SMALL) == []
    page.locator("#studio details").evaluate_all("(all) => all.forEach((more) => (more.open = false))")


def test_the_keyboard_moves_through_lists_and_radio_groups(studio, page):
    studio.field("Text").focus()
    page.keyboard.press("ArrowRight")
    expect(studio.field("Keyframes")).to_be_checked()
    expect(page.locator("#keyframes")).to_be_visible()
    studio.field("Auto").focus()
    for key in ("ArrowRight", "ArrowRight", "Tab", "Tab", "ArrowDown", "Tab"):
        page.keyboard.press(key)
    expect(studio.field("16:9")).to_be_checked()
    expect(studio.field("Takes")).to_have_value("2")
    expect(studio.field("Seed")).to_be_focused()
    assert page.locator("#form select").evaluate_all("(lists) => lists.some((list) => list.matches(':open'))") is False


def test_the_focus_stays_when_references_move_or_go_and_when_a_clip_finishes(studio, page, media):
    studio.add_references(media / "wide.png", media / "tall 猫.jpg")
    for name in ("Move tall 猫.jpg up", "Move tall 猫.jpg down"):
        studio.button(name).press("Enter")
        expect(studio.button(name)).to_be_disabled()
        expect(studio.button(name)).to_be_focused()
    studio.button("Remove wide.png").press("Enter")
    expect(studio.button("Remove tall 猫.jpg")).to_be_focused()
    page.keyboard.press("Enter")
    expect(studio.field("Add references")).to_be_focused()

    studio.finish(studio.queue("A red circle"))
    (old := page.get_by_role("button", name="A red circle · seed")).focus()
    studio.finish(studio.queue("A blue square"))
    expect(studio.tiles).to_have_count(2)
    expect(old).to_be_focused()
