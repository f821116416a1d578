"""What the tests do to the studio: a user's actions on its page, and a worker's on its store."""

import re
from base64 import b64encode
from contextlib import contextmanager
from dataclasses import asdict

from playwright.sync_api import expect

from h3.bench.gallery_speed import stand_in_take, write_stand_ins
from h3.record import Record, settings_json
from h3.serve.ui.board import Board, BoardShot
from h3.serve.ui.form import Form

KEY = "open-sesame"
PATIENCE = 60_000  # ms

# As after a first visit, without the seconds that loading Gradio again would take.
_RESET = """async ([blank, blankBoard]) => {
    const load = (name) => import(new URL(`studio/static/${name}.js`, document.baseURI));
    const parts = ["form/draft", "board/state", "view", "server"];
    const [form, board, { view }, server] = await Promise.all(parts.map(load));
    view.publish({ name: "form" });
    board.history.publish({ undo: [], redo: [] });
    board.board.publish(blankBoard);
    board.made.publish({ takes: {}, film: null });
    form.replace({ ...blank, prompt: "-" });
    form.texts.publish({ earlier: [], own: null, placed: null });
    for (const filter of document.querySelectorAll("#gallery :is([type=search], [type=date], select)")) {
        filter.value = filter.options?.[0].value ?? "";
        filter.dispatchEvent(new Event("input"));
    }
    await server.poll();
}"""
_EMPTY_PLAYER = """async () => {
    const { watching } = await import(new URL("studio/static/screen/watching.js", document.baseURI));
    watching.publish({ id: null, take: 0 });
}"""
_DROP = """(node, [name, base64, clientX]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(atob(base64), (letter) => letter.charCodeAt())], name));
    node.dispatchEvent(new DragEvent("drop", { dataTransfer, clientX, bubbles: true, cancelable: true }));
}"""


class Studio:
    """`faults` gathers script errors, and requests to any other host."""

    def __init__(self, page, service, url):
        self.page, self.service, self.url, self.faults = page, service, url, []
        page.set_default_timeout(PATIENCE)
        own = (url, "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(own) or self.faults.append(request.url))
        page.on("console", lambda line: "Content Security Policy" in line.text and self.faults.append(line.text))
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("dialog", lambda dialog: dialog.accept())
        self.prompt, self.tiles, self.player = map(page.locator, ("#prompt", ".h3-tile", ".h3-stage > video"))
        page.goto(url)
        self.sign_in()

    def sign_in(self):
        self.page.get_by_label("Password").fill(KEY)
        self.click("Sign in")
        expect(self.page.locator("#plan .h3-figures")).to_be_visible()

    def reset(self):
        self.faults.clear()
        self.page.set_viewport_size({"width": 1280, "height": 800})
        for job in self.jobs():
            self.service.delete(job.id)
        preset = self.service.catalogue.preset
        self.page.evaluate(
            _RESET, [asdict(Form(preset=preset)), asdict(Board(preset=preset, shots=[BoardShot("first")]))]
        )
        expect(self.page.get_by_text("No clips yet.")).to_be_visible()
        expect(self.page.locator("#form .h3-note.error")).to_have_count(0)
        self.page.evaluate(_EMPTY_PLAYER)
        self.prompt.fill("")
        self.page.locator("#form details").evaluate_all("(all) => all.forEach((more) => (more.open = true))")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def click(self, name):
        self.button(name).click()

    def field(self, label):
        """The form, the tools and the storyboard have some labels in common."""
        return self.page.get_by_label(label, exact=True).filter(visible=True)

    def notes(self, place, sheet=""):
        return self.page.locator(f"#{sheet and f'{sheet}-'}notes-{place}")

    def add_references(self, *paths):
        self.field("References").check()
        before = self.page.locator(".h3-reference").count()
        self.field("Add references").set_input_files(paths)
        expect(self.page.locator(".h3-reference .h3-view > *")).to_have_count(before + len(paths))

    def point(self, target, across, down=0.5):
        """On the screen, by shares of the target's width and height."""
        target.scroll_into_view_if_needed()
        box = target.bounding_box()
        return box["x"] + across * box["width"], box["y"] + down * box["height"]

    def drag(self, start, end):
        """With the mouse, from a point or from the middle of an element."""
        self.page.mouse.move(*(start if isinstance(start, tuple) else self.point(start, 0.5)))
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up()

    def drop(self, target, path, across=0.5):
        target.evaluate(_DROP, [path.name, b64encode(path.read_bytes()).decode(), self.point(target, across)[0]])

    def generate(self, words=None):
        """Returns the job, once it is queued."""
        if words:
            self.prompt.fill(words)
        return self.send("Generate")

    def send(self, button):
        """Presses a button that queues a job, and returns the job."""
        with self.page.expect_response(re.compile("/studio/.*(generate|draft|make)$")) as reply:
            self.click(button) if isinstance(button, str) else button.click()
        return self.service.store.get(reply.value.json()["id"])

    def download(self, name):
        """Presses a button or a link, and returns the name that the browser saves, and the content."""
        with self.page.expect_download() as download:
            self.button(name).or_(self.page.get_by_role("link", name=name, exact=True)).click()
        return download.value.suggested_filename, download.value.path().read_bytes()

    def swipe(self, start, end):
        """With a finger, between two points."""
        session = self.page.context.new_cdp_session(self.page)
        middle = [(one + other) / 2 for one, other in zip(start, end, strict=True)]
        for kind, points in (("Start", [start]), ("Move", [middle]), ("Move", [end]), ("End", [])):
            touches = [{"x": x, "y": y} for x, y in points]
            session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches})
        session.detach()

    def hear_news(self):
        """Makes the page ask for the server's state now, and not in a second or two."""
        self.page.evaluate("async () => (await import(new URL('studio/static/server.js', document.baseURI))).poll()")

    @contextmanager
    def holding(self, route):
        """Requests to `route` wait until the block ends."""
        held = []
        self.page.route(f"**/{route}", lambda request: held.append(request))
        try:
            yield
        finally:
            for request in held:
                request.continue_()
            self.page.unroute(f"**/{route}")

    def jobs(self):
        """Oldest first."""
        return self.service.store.page(None, 10_000, newest_first=False)

    def queue(self, prompt, takes=1, **fields):
        """A job from another client."""
        (job,) = self.service.submit({"prompt": prompt, "seconds": 0.5, **fields}, None, takes=takes)
        self.hear_news()
        return job

    def finish(self, job, *takes):
        """Gives the job's takes, or all of them, stand-in files and ends them as a worker would."""
        order = job.order
        for take in takes or range(order.takes):
            request = order.request | {"seed": order.request["seed"] + take, "steps": order.steps}
            settings = settings_json(self.service.catalogue.settings_of(order))
            record = Record(order.model, request, settings, order.width, order.height, order.frames)
            write_stand_ins(self.service, job.id, take, record.to_json())
            made = stand_in_take(request["seed"], take)
            self.service.store.change(job.id, lambda now, made=made: now.starting().with_take(made))
        self.hear_news()
        return job

    def expect_playing(self, job, take=0):
        expect(self.player).to_have_attribute("src", f"v1/videos/{job.id}/content?variant=video&take={take}")
