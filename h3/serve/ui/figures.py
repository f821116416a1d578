"""What the page says of a job before it is queued: its size, what it will use, and how long it may take."""

from typing import Any

from h3.core.geometry import FPS
from h3.serve.service import Service
from h3.serve.stored_job import StoredOrder

_RECENT = 30  # jobs


def order_figures(service: Service, order: StoredOrder) -> dict[str, Any]:
    """Of a change or a film."""
    used = order.details["used"]
    work, pixels = used.get("windows", 1) * order.steps * order.rows, order.width * order.height * order.frames
    return {name: getattr(order, name) for name in ("kind", "takes", "steps", "width", "height")} | {
        "seconds": order.frames / FPS,
        "used": used,
        "expected_seconds": order.details["expected_seconds"] or like_the_last(service, work, pixels),
    }


def like_the_last(service: Service, work: int, pixels: int) -> float | None:
    """The planner times only GPUs. On a CPU, scale the last plain clip that was made here. `work` is steps x rows."""
    here = (service.catalogue.model, service.supervisor.health.machine)
    for job in service.store.ended(_RECENT):
        if job.done and job.order.kind == "generate" and (job.order.model, job.done[-1].machine) == here:
            last, timings = job.order, job.done[-1].timings
            sampling = timings["denoise"] * work / (last.steps * last.rows)
            decoding = timings["decode"] * pixels / (last.width * last.height * last.frames)
            return sampling + decoding + timings.get("encode", 0)
    return None
