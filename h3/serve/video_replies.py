"""A job as the API shows it: OpenAI's video object, SGLang's further fields, and h3's own."""

from typing import Any

from h3.core.geometry import FPS
from h3.serve.service import Service
from h3.serve.stored_job import StoredJob, StoredOrder

_STATUS = {"running": "in_progress", "cancelled": "failed"}  # pollers stop only at completed or failed


def video_reply(job: StoredJob, service: Service, base_url: object) -> dict[str, Any]:
    order, live, done, unmade = job.order, service.supervisor.live, job.done, job.unmade
    making = live if live and live.job_id == job.id and job.wants(live.take) else None
    share = (len(done) + (making.share if making else 0)) / max(1, len(done) + len(unmade))
    error = {"failed": job.error, "cancelled": "The job was cancelled."}.get(job.state)
    peak = max((take.peak_bytes or 0 for take in done), default=0)
    content = f"{base_url}v1/videos/{job.id}/content"
    urls = [content + (f"?variant={take.number}" if take.number else "") for take in done]
    paths = [str(service.clips.file(job.id, take.number)) for take in done]
    states: dict[int, str] = dict.fromkeys(unmade, "queued" if job.active else job.state)
    states |= dict.fromkeys(job.cancelled_takes, "cancelled") | {take.number: "completed" for take in done}
    states |= {making.take: "in_progress"} if making else {}
    finished, progress = {take.number: take for take in done}, making and making.progress

    def take_reply(number: int) -> dict[str, Any]:
        take = finished.get(number)
        return {
            "take": number,
            "seed": order.request["seed"] + number,
            "status": states[number],
            "favourite": bool(take and take.favourite),
            "latents": bool(take) and service.clips.latents(job.id, number).is_file(),
            "used": take.used if take else None,
        }

    return _order_reply(order) | {
        "id": job.id,
        "object": "video",
        "status": _STATUS.get(job.state, job.state),
        "progress": 100 if job.state == "completed" else min(99, int(100 * share)),
        "created_at": int(job.created),
        "completed_at": job.ended and int(job.ended),
        "stage": progress.stage if progress else None,
        "window": progress.window if progress else None,
        "url": urls[0] if done else None,
        "file_path": paths[0] if done else None,
        "urls": urls or None,
        "file_paths": paths or None,
        "num_outputs": len(done) or None,
        "error": error and {"code": job.state, "message": error},
        "waiting_for": (job.error or service.supervisor.health.paused) if job.active else None,
        "inference_time_s": round(sum(take.seconds for take in done), 3) if done else None,
        "peak_memory_mb": round(peak / 2**20, 1) if peak else None,
        "takes": [take_reply(number) for number in sorted(states)],
        "remixed_from_video_id": order.made_from and order.made_from.job_id,
        **({"warnings": done[-1].warnings, "used": done[-1].used} if done else {}),
    }


def plan_reply(order: StoredOrder) -> dict[str, Any]:
    """For a dry run."""
    return {"object": "video.plan", "expected_seconds": order.details["expected_seconds"]} | _order_reply(order)


def made_from(order: StoredOrder) -> dict[str, Any] | None:
    if source := order.made_from:
        return {"id": source.job_id, "take": source.take}
    return {"file": order.details["video"]} if "video" in order.details else None


def _order_reply(order: StoredOrder) -> dict[str, Any]:
    return {
        "kind": order.kind,
        "made_from": made_from(order),
        "model": order.model,
        "size": f"{order.width}x{order.height}",
        "seconds": f"{order.frames / FPS:.3f}".rstrip("0").rstrip("."),
        "prompt": order.request["prompt"],
        "seed": order.request["seed"],
        "n": order.takes,
        "preset": order.preset,
        "warnings": order.warnings,
        "used": order.details.get("used", {}),
    }
