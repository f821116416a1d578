"""MiniMax-H3: video with stereo sound from text, keyframes or references.

pipe = h3.Pipeline.from_pretrained("demo")  # a toy for any CPU. The default is the released model
pipe.generate(h3.Request(prompt="A red ball bounces to the right"), output="ball.mp4")
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from h3.changes import Edit, Extend, Upscale
from h3.errors import Cancelled, CheckpointError, DecodeError, H3Error, InputError, NonFiniteError
from h3.events import Progress
from h3.moved import OldNames
from h3.request import Request
from h3.request_media import Guide, MediaFile, Sound, Video
from h3.story import Story, StoryShot

if TYPE_CHECKING:
    from h3 import attention as attention
    from h3 import bodies as bodies
    from h3 import expansion as expansion
    from h3 import media as media
    from h3 import parallel as parallel
    from h3 import record as record
    from h3.clip import Clip
    from h3.latents import Latents
    from h3.pipeline import Pipeline
    from h3.planning.job import Job
    from h3.sampling import LatentState, Snapshot, Step

__all__ = [
    "Cancelled",
    "CheckpointError",
    "Clip",
    "DecodeError",
    "Edit",
    "Extend",
    "Guide",
    "H3Error",
    "InputError",
    "Job",
    "LatentState",
    "Latents",
    "MediaFile",
    "NonFiniteError",
    "Pipeline",
    "Progress",
    "Request",
    "Snapshot",
    "Sound",
    "Step",
    "Story",
    "StoryShot",
    "Upscale",
    "Video",
]

# These pull in torch or PyAV, which checking a request or serving a page does not need.
_ON_DEMAND = {
    "Clip": "h3.clip",
    "Latents": "h3.latents",
    "Pipeline": "h3.pipeline",
    "Job": "h3.planning.job",
    "LatentState": "h3.sampling",
    "Snapshot": "h3.sampling",
    "Step": "h3.sampling",
}
_MODULES = ("attention", "bodies", "expansion", "media", "parallel", "record")  # those that the manual names

sys.meta_path.insert(0, OldNames())

if not TYPE_CHECKING:  # or type checkers would take any misspelt name for one of these

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return import_module(f"h3.{name}")
        if name not in _ON_DEMAND:
            raise AttributeError(f"module 'h3' has no attribute {name!r}")
        return getattr(import_module(_ON_DEMAND[name]), name)
