"""The size and the request of an upscaled take. No torch."""

from h3.changes import Upscale
from h3.core.geometry import FPS, Geometry
from h3.editing.take_facts import TakeFacts
from h3.errors import InputError
from h3.request import MAX_SECONDS, Request


def plan_upscale(upscale: Upscale, take: TakeFacts, geometry: Geometry) -> tuple[Request, list[str]]:
    edge, sampled = min(take.size.width, take.size.height), take.sampled
    size = geometry.snap(*(side * upscale.short_edge / edge for side in (take.size.width, take.size.height)))
    if size.width < sampled.width or size.height < sampled.height or min(size.width, size.height) <= edge:
        raise InputError(f"{take.name} is {take.size} already, and a short edge of {upscale.short_edge} is no larger.")
    if sampled.frames > geometry.frames(MAX_SECONDS):
        raise InputError(f"{take.name} lasts {take.seconds:.1f} s, and h3 upscales at most {MAX_SECONDS} s at a time.")
    seed = take.record.request.get("seed") if take.record and upscale.seed is None else upscale.seed
    fields = {"seconds": sampled.frames / FPS, "width": size.width, "height": size.height, "seed": seed}
    return take.request(upscale, geometry, at=take.seconds / 2, whole=True, **fields)
