"""What stands in for the released model, the Hub and a node of GPUs, so that the manual's commands run on a CPU."""

import socket
import threading
from contextlib import closing, contextmanager
from functools import partial

import numpy as np
import pytest
import uvicorn
from huggingface_hub import constants

from h3.checkpoint.compact import compact
from h3.checkpoint.model_configs import RELEASED, find_model
from h3.checkpoint.upscaler_file import UPSCALER_FILE, UPSCALER_REPO, UPSCALER_REVISION
from h3.config.presets import known_files
from h3.core.geometry import Geometry
from h3.models.encoders.audio_vae import AudioVae
from h3.parallel import launch
from h3.planning import planner
from h3.serve import app, worker, worker_group
from h3.serve.serve_options import ServeOptions
from h3.serve.service import Service
from tests.checkpoint.mock_hub import MockHub, files_of
from tests.serve.support import until, write_lora
from tests.support import packagings
from tests.support.upscalers import write_small_upscaler

KEY = "the-manuals-key"
_EDGE = 16  # pixels: one row of the demo's DiT


def shrink_jobs(patch, steps):
    """Every job is checked as it was written, and then runs at most `steps` steps on the smallest canvas."""
    settle = planner.settle

    def settle_small(request, settings, configs):
        recipe = settle(request, settings, configs)
        small = {"steps": min(recipe.settings.steps, steps), "reference_short_edge": 2 * _EDGE}
        if request.width is None:
            small["short_edge"] = _EDGE
        elif min(request.width, request.height) > 2 * _EDGE:  # an upscale, which must end larger than it began
            size = configs.geometry.canvas(request.width / request.height, 2 * _EDGE)
            small |= {"width": size.width, "height": size.height}
        return settle(request.replace(**small), settings, configs)

    patch.setattr(planner, "settle", settle_small)
    # `h3 inspect` knows the released model's sizes by heart, and would scale a reference video to them.
    patch.setattr("h3.checkpoint.model_configs._BuiltIn.geometry", Geometry(short_edge=64, max_pixels=64 * 112))


def shorten_sound(patch):
    """Sound has no canvas to shrink, and would take most of the time. So 0.1 s is decoded, and silence follows."""
    decode = AudioVae.decode

    def decode_little(self, latents, *others, **named):
        little = decode(self, latents[:, :4], *others, **named)
        return np.pad(little, [(0, 0), (0, little.shape[1] // 4 * (latents.shape[1] - 4))])

    patch.setattr(AudioVae, "decode", decode_little)


def one_rank(patch):
    """`--gpus` and `--ulysses` must make sense together, and the work then runs in this process."""
    start = launch.launch

    def launch_alone(work, *, gpus=1, ulysses=None, **others):
        assert gpus == 1 or gpus % (ulysses or 1) == 0, f"--ulysses {ulysses} does not divide {gpus} GPUs."
        return start(work, **others)

    patch.setattr(launch, "launch", launch_alone)


def only_our_servers(patch, ports):
    """An example that names any other address fails before it connects."""
    connect = socket.socket.connect

    def connect_to_ours(self, address):
        if address[0] != "127.0.0.1" or address[1] not in ports:
            pytest.fail(f"An example tried to reach {address}, which is none of this test's servers.")
        return connect(self, address)

    patch.setattr(socket.socket, "connect", connect_to_ours)


@contextmanager
def hub_of_demos(patch, folder):
    """A Hub on loopback, where the demo model lies under the released one's names. Gives the demo's ComfyUI files."""
    demo, hub = find_model("demo").folder, MockHub()
    comfy = packagings.write_comfy(_with_both_dits(demo, folder / "demo"), folder / "ComfyUI/models")
    hub.commit(RELEASED, files_of(demo))
    patterns = {"transformer": "*fl2va*", "transformer_ref": "*ref2va*", "text_encoder": "qwen*"}
    patterns |= {"vae": "*video_vae*", "audio_vae": "*audio_vae*"}
    files = {name: next(comfy.rglob(patterns[part])).read_bytes() for part, name in compact().files.items()}
    hub.commit(compact().repo, files)
    lora = write_lora(folder / "turbo.safetensors").read_bytes()
    for repo, names in known_files("loras")["repos"].items():
        hub.commit(repo, dict.fromkeys(names, lora))
    hub.commits[UPSCALER_REPO] = {UPSCALER_REVISION: {UPSCALER_FILE: write_small_upscaler(folder).read_bytes()}}

    patch.setattr(constants, "ENDPOINT", hub.url)
    patch.setattr("huggingface_hub.hf_api.api.endpoint", hub.url)
    patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}")
    patch.setattr(constants, "HF_HUB_CACHE", str(folder / "hub"))
    patch.setattr(constants, "HF_HUB_OFFLINE", False)
    patch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
    with hub:
        yield hub.server_port, comfy
        hub.shutdown()


def _with_both_dits(demo, folder):
    folder.mkdir()
    for part in demo.iterdir():
        (folder / part.name).symlink_to(part)
    (folder / "transformer_ref").symlink_to(demo / "transformer")
    return folder


def open_and_close(options):
    """In place of `h3 serve`'s run, which never returns: all that it does before it listens and starts its ranks."""
    with closing(Service(options)) as service:
        app.build_api(service)


def _small_rank(*arguments):
    patch = pytest.MonkeyPatch()
    shrink_jobs(patch, steps=1)
    shorten_sound(patch)
    worker.run_rank(*arguments)


@contextmanager
def server(folder):
    """The API and the studio, with a real rank on the demo model. Gives the service and its port."""
    options = ServeOptions(model="demo", device="cpu", outputs=folder, api_key=KEY)
    with (
        pytest.MonkeyPatch.context() as patch,
        closing(Service(options)) as service,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        patch.setattr(worker_group, "run_rank", _small_rank)
        patch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
        patch.setenv("GRADIO_TEMP_DIR", str(folder / "gradio"))
        with service.working(pytest.fail):
            from h3.serve.ui import mount_studio

            guarded = app.guarded(mount_studio(app.build_api(service), service), options)
            running = uvicorn.Server(uvicorn.Config(guarded, log_config=None, timeout_graceful_shutdown=1))
            thread = threading.Thread(target=partial(running.run, [listener]), daemon=True)
            thread.start()
            until(lambda: running.started)
            yield listener.getsockname()[1]
            running.should_exit = True
            thread.join()
