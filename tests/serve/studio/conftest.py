"""One server, in this process, and one signed-in Chromium tab for all the studio's tests.

The server has no ranks, so jobs stay queued until a test finishes them with `studio.finish`. Tests that need real clips
ask for `ranks`, which last for their file.
"""

import copy
import shutil
import socket
import threading
from contextlib import closing

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from h3.bench.browser import chromium
from h3.serve.app import build_api, guarded
from h3.serve.serve_options import ServeOptions
from h3.serve.service import Service
from tests.serve.studio.driver import KEY, PATIENCE, Studio
from tests.serve.support import until, write_lora


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    """The service, and the address of its studio."""
    folder = tmp_path_factory.mktemp("studio")
    loras = {"files": {"loras": str(write_lora(folder / "loras/ink.safetensors").parent)}}
    options = ServeOptions(model="demo", device="cpu", outputs=folder / "out", api_key=KEY, overrides=loras)
    with (
        pytest.MonkeyPatch.context() as patch,
        closing(Service(options)) as service,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        patch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
        patch.setenv("GRADIO_TEMP_DIR", str(folder / "gradio"))
        from h3.serve.ui import mount_studio

        app = guarded(mount_studio(build_api(service), service), options)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        until(lambda: server.started)
        yield service, f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def ranks(served):
    service, causes = served[0], []
    unstarted = copy.copy(service.supervisor)  # for the later tests: a stopped one refuses all work
    unstarted._stopping = threading.Event()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        with service.working(causes.append):
            until(lambda: service.supervisor.health.ready or causes)
            assert causes == []
            yield
    service.supervisor = unstarted


@pytest.fixture(scope="package")
def playwright():
    with sync_playwright() as playwright:
        expect.set_options(timeout=PATIENCE)
        yield playwright


@pytest.fixture(scope="package")
def tab(playwright, served):
    # The shell is Chromium without its windows and menus, and takes little more than half the processor time.
    if not (program := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        pytest.skip("needs chromium-headless-shell or chromium on PATH")
    with chromium(playwright, program) as browser:
        yield Studio(browser.new_context(reduced_motion="reduce").new_page(), *served)


@pytest.fixture
def studio(tab):
    """A blank form, an empty queue and an empty gallery, at 1280x800."""
    tab.reset()
    yield tab
    assert tab.faults == []


@pytest.fixture
def page(studio):
    return studio.page
