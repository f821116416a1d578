"""What a request amounts to. Its media are decoded once, however often its prompt or its preset changes."""

import hashlib
import json
import shutil
import threading
from collections import OrderedDict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from h3.config.settings import Settings
from h3.core.geometry import Geometry
from h3.inputs import Inputs, prepare_inputs, write_inputs
from h3.inputs.prepare import label_warnings
from h3.planning.capacity import find_for_machine
from h3.planning.job import Job
from h3.planning.machine import Machine
from h3.planning.planner import plan_job
from h3.record import request_json
from h3.request import Request
from h3.request_media import LatentMedia
from h3.serve.catalogue import Catalogue
from h3.serve.serve_options import ServeOptions

_REMEMBERED = 32
_AT_ONCE = 2  # three reference videos are a gigabyte of frames
_NOT_MEDIA = ("prompt", "sampler", "steps", "seed", "loras", "expand")


@dataclass(frozen=True)
class Plan:
    key: str  # names the folder in which the inputs are shown
    job: Job  # its inputs have their arrays' shapes, but not their content
    facts: dict[str, Any]  # what `h3 inspect` prints


class PlanCache:
    def __init__(self, catalogue: Catalogue, options: ServeOptions) -> None:
        self._catalogue, self._options, self.folder = catalogue, options, options.cache / "inputs"
        # As if idle, because the memory that the ranks hold is there for the next job.
        self._machine = Machine.detect(options.device, gpus=options.gpus, idle=True)
        self._known: OrderedDict[str, tuple[Inputs, bool]] = OrderedDict()  # and whether they were written
        self._lock, self._decoders = threading.Lock(), threading.Semaphore(_AT_ONCE)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)

    def plan(self, request: Request, settings: Settings, *, show: bool = False) -> Plan:
        """With `show`, the inputs are also written to `folder / key` as the model will get them."""
        keys = []

        def prepare(settled: Request, _: Geometry) -> Inputs:
            key, inputs = self._inputs(settled, show)
            keys.append(key)
            return replace(inputs, warnings=(*inputs.warnings, *label_warnings(settled.prompt, inputs.labels)))

        configs = find_for_machine(self._options.model, settings, self._options.device, offline=True)
        job = plan_job(request, settings, configs, self._machine, prepare)
        return Plan(keys[0], job, job.to_json())

    def decode(self, request: Request) -> Inputs:
        with self._decoders:
            return prepare_inputs(request, self._catalogue.geometry)

    def _inputs(self, request: Request, show: bool) -> tuple[str, Inputs]:
        geometry, request = self._catalogue.geometry, request.replace(prompt="-")
        # An upload's path holds the hash of its content, so equal fields mean equal inputs.
        media = {name: value for name, value in request_json(request).items() if name not in _NOT_MEDIA}
        # In a plan, the end of the window before is blank, so only its shape counts.
        blank = [guide.source for guide in request.guides if isinstance(guide.source, LatentMedia)]
        media["blank"] = [(latents.video.shape, latents.audio.shape) for latents in blank]
        key = hashlib.sha256(json.dumps(media).encode()).hexdigest()[:32]
        if not request.media:
            return key, prepare_inputs(request, geometry)
        with self._lock:
            if key in self._known and (self._known[key][1] or not show):
                self._known.move_to_end(key)
                return key, self._known[key][0]
        with self._decoders:
            inputs = prepare_inputs(request, geometry)
            if show:
                write_inputs(inputs, geometry, self.folder / key)
            items = (
                replace(item, frames=_shape(item.frames), samples=_shape(item.samples), original=None)
                for item in inputs.media
            )
            inputs = replace(inputs, media=tuple(items))
        with self._lock:
            self._known[key] = inputs, show
            if len(self._known) > _REMEMBERED:
                shutil.rmtree(self.folder / self._known.popitem(last=False)[0], ignore_errors=True)
        return key, inputs


def _shape(array: np.ndarray | None) -> np.ndarray | None:
    return None if array is None else np.broadcast_to(np.zeros((), array.dtype), array.shape)
