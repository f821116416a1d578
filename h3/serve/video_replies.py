"""A job as the API shows it: OpenAI's video object, SGLang's further fields, and h3's own."""

from typing import Any

from h3.core.geometry import FPS
from h3.serve.service import Service
from h3.serve.stored_job import StoredJob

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
    favourites = {take.number for take in done if take.favourite}
    return {
        "id": job.id,
        "object": "video",
        "model": order.model,
        "status": _STATUS.get(job.state, job.state),
        "progress": 100 if job.state == "completed" else min(99, int(100 * share)),
        "created_at": int(job.created),
        "completed_at": job.ended and int(job.ended),
        "size": f"{order.width}x{order.height}",
        "seconds": f"{order.frames / FPS:.3f}".rstrip("0").rstrip("."),
        "url": urls[0] if done else None,
        "file_path": paths[0] if done else None,
        "urls": urls or None,
        "file_paths": paths or None,
        "num_outputs": len(done) or None,
        "error": error and {"code": job.state, "message": error},
        "waiting_for": (job.error or service.supervisor.health.paused) if job.active else None,
        "inference_time_s": round(sum(take.seconds for take in done), 3) if done else None,
        "peak_memory_mb": round(peak / 2**20, 1) if peak else None,
        "prompt": order.request["prompt"],
        "seed": order.request["seed"],
        "n": order.takes,
        "takes": [
            {"take": k, "seed": order.request["seed"] + k, "status": states[k], "favourite": k in favourites}
            for k in sorted(states)
        ],
        "preset": order.preset,
        "warnings": done[-1].warnings if done else order.warnings,
    }
