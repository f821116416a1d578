"""The player and the queue: each action reaches the one clip or job that the user meant."""

from playwright.sync_api import expect

from h3.events import Progress
from h3.serve.live import Live


def test_download_saves_the_prompts_first_words_and_the_seed(studio):
    job = studio.finish(studio.queue('A red ball / "bounces" 猫', takes=2, seed=41))
    studio.tiles.nth(1).click()
    studio.expect_playing(job, 1)
    made = studio.service.clips.file(job.id, 1).read_bytes()
    assert studio.download("Download") == ("a-red-ball-bounces-猫-42.mp4", made)


def test_a_double_click_acts_once_and_a_cancel_can_be_undone(studio, page):
    studio.prompt.fill("Clicked twice")
    studio.button("Generate").dblclick(delay=150)
    expect(row := page.locator(".h3-queue li", has_text="Clicked twice")).to_have_count(1)
    studio.queue("The next")
    row.get_by_role("button", name="Cancel", exact=True).dblclick(delay=150)
    expect(row).to_contain_text("Undo")
    assert [job.state for job in studio.jobs()] == ["cancelled", "queued"]
    row.get_by_role("button", name="Undo").click()
    expect(row).to_contain_text("Waiting")
    assert [job.state for job in studio.jobs()] == ["queued", "queued"]


def test_one_take_of_a_running_job_is_deleted_alone(studio, page):
    job = studio.finish(studio.queue("A red circle", takes=3), 0, 1)
    studio.tiles.first.click()
    studio.expect_playing(job, 0)
    address = studio.player.evaluate("(video) => video.src")
    studio.click("Delete")
    expect(page.locator(".h3-stage")).to_have_text("This clip was deleted.")
    expect(studio.tiles).to_have_count(1)
    (left,) = studio.jobs()
    assert (left.state, [take.number for take in left.done], left.unmade) == ("running", [1], [2])
    assert page.evaluate("async (address) => (await fetch(address)).status", address) == 404  # and not from the cache


def test_the_player_keeps_its_clip_while_other_jobs_start_and_end(studio, page):
    older = studio.finish(studio.queue("The older"))
    studio.expect_playing(older)
    video = studio.player.element_handle()
    newer = studio.queue("The newer")
    studio.service.store.change(newer.id, lambda job: job.starting())
    studio.hear_news()
    expect(page.locator(".h3-queue .running")).to_be_visible()
    studio.finish(newer)
    expect(studio.tiles).to_have_count(2)
    assert video.evaluate("(video) => video.isConnected")
    studio.click("Delete")
    expect(studio.tiles).to_have_count(1)
    assert [job.id for job in studio.jobs()] == [newer.id]


def test_continue_takes_the_clips_own_prompt_and_seed(studio, page):
    studio.expect_playing(studio.finish(studio.queue("A red circle", seed=7, width=128, height=64)))
    studio.prompt.fill("Something else")
    studio.field("Seed").fill("99")
    studio.click("Continue from last frame")
    request = studio.generate().order.request
    assert [request[name] for name in ("prompt", "seed", "width", "height")] == ["A red circle", 7, 128, 64]
    assert request["first_frame"].endswith("/last frame.png")
    studio.click("Back to my words")
    expect(studio.prompt).to_have_value("Something else")


def test_reuse_warns_when_the_servers_config_has_changed(studio, monkeypatch):
    studio.expect_playing(studio.finish(studio.queue("A red circle")))
    catalogue, before = studio.service.catalogue, studio.service.catalogue.settings
    monkeypatch.setattr(catalogue, "settings", lambda *choice: before(*choice).replace(video_shift=3.0))
    studio.click("Reuse settings")
    expect(studio.notes("reuse")).to_have_text(
        "No preset here has its settings (video_shift), so the clip will differ."
    )


def test_no_time_is_promised_before_decoding_has_been_timed(studio, page, monkeypatch):
    job = studio.queue("A red circle")
    studio.service.store.change(job.id, lambda now: now.starting())
    monkeypatch.setattr(studio.service.supervisor, "live", Live(job.id, 0, 0, Progress("decode", 0, 22, 0)))
    studio.hear_news()
    expect(page.locator(".h3-queue .running .h3-status")).to_have_text("Decoding")


def test_after_signing_out_a_clips_address_asks_for_the_password(studio, page):
    studio.expect_playing(studio.finish(studio.queue("A red circle")))
    address = studio.player.evaluate("(video) => video.poster")
    studio.click("Sign out")
    expect(page.get_by_label("Password")).to_be_visible()
    page.goto(address)
    expect(page.get_by_label("Password")).to_be_visible()
    page.goto(studio.url)
    studio.sign_in()
