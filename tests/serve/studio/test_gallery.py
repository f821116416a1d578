"""Finding a clip among many."""

import time

from playwright.sync_api import expect

from h3.bench.gallery_speed import stock


def test_search_by_words_and_seed_favourites_and_groups(studio, page):
    for seed in (10, 20):  # the same request twice
        circles = studio.finish(studio.queue("A red circle rises", takes=2, seed=seed))
    studio.finish(studio.queue("A blue square near a Café", seed=5))
    groups = page.locator(".h3-group small")
    expect(groups).to_have_text(["A blue square near a Café", "4 takes · A red circle rises"])
    studio.field("Search the gallery").fill("red " * 51)
    expect(page.locator("#gallery")).to_contain_text("Search for at most 50 words.")
    for words, found in (("cafe BLUE", 1), ("red blue", 0), ("rises circle", 4), ("%", 0), ("21", 1)):
        studio.field("Search the gallery").fill(words)
        expect(studio.tiles).to_have_count(found)
    studio.tiles.click()
    studio.expect_playing(circles, 1)
    studio.click("Favourite")
    expect(page.locator(".h3-tile.favourite")).to_have_count(1)
    studio.field("Search the gallery").fill("")
    expect(studio.tiles).to_have_count(5)
    studio.field("Which clips").select_option("favourites")
    expect(studio.tiles).to_have_count(1)
    expect(studio.tiles).to_have_accessible_name("A red circle rises · seed 21")
    studio.click("Favourite")
    expect(studio.tiles).to_have_count(0)


def test_cancelled_jobs_are_out_of_the_way_and_failures_are_not(studio, page):
    cancelled, failed = studio.queue("Never mind"), studio.finish(studio.queue("Too large", takes=2), 0)
    studio.service.cancel(cancelled.id)
    studio.service.store.change(failed.id, lambda job: job.ending("failed", "The card ran out of memory."))
    studio.hear_news()
    expect(studio.tiles).to_have_text(["", "Failed"])
    studio.tiles.last.click()
    expect(page.locator(".h3-stage")).to_have_text("The card ran out of memory.")
    studio.click("Delete")
    expect(studio.tiles).to_have_text([""])  # its finished take stays
    studio.field("Which clips").select_option("cancelled")
    expect(studio.tiles).to_have_text(["Cancelled"])
    studio.tiles.click()
    studio.click("Try again")
    expect(studio.tiles).to_have_count(0)
    assert studio.service.store.get(cancelled.id).state == "queued"


def test_days_older_clips_and_the_place_that_is_kept(studio, page):
    jobs = stock(studio.service, [f"Clip {number}" for number in range(100)], hours_apart=24)
    studio.hear_news()
    expect(page.locator("#gallery h3").first).to_have_text("Today")
    expect(page.locator("#gallery h3").nth(1)).to_have_text("Yesterday")
    expect(studio.tiles).to_have_count(40)
    studio.tiles.last.scroll_into_view_if_needed()
    expect(studio.tiles).to_have_count(80)
    (tile := studio.button("Clip 45 · seed 1000045")).click()
    studio.expect_playing(jobs[45])
    top = tile.bounding_box()["y"]

    studio.finish(studio.queue("A new one"))
    expect(studio.tiles.first).to_have_attribute("title", f"A new one · seed {studio.jobs()[-1].done[0].seed}")
    assert abs(tile.bounding_box()["y"] - top) < 2
    page.reload()
    studio.expect_playing(jobs[45])
    expect(tile).to_be_in_viewport()
    assert abs(tile.bounding_box()["y"] - top) < 2

    studio.field("Up to this day").fill(time.strftime("%Y-%m-%d", time.localtime(jobs[2].created)))
    expect(page.locator(".h3-group small")).to_have_text(["Clip 2", "Clip 1", "Clip 0"])
