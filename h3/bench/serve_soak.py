"""Clients that load a server, and check that each job ends as they left it."""

import base64
import io
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import httpx
from PIL import Image

from h3.bench.serve_process import Server
from h3.record import Record

_POLL_SECONDS = 0.25
_PATIENCE = 900  # seconds for one job, its wait included
_FATES = ("finish", "finish", "cancel", "finish", "interrupt", "finish", "delete")
_FAULTS: tuple[dict[str, Any], ...] = (
    {"prompt": ""},
    {"fps": 30},
    {"seconds": 99},
    {"preset": "none"},
    {"loras": ["absent"]},
    {"task": "ref2va", "conditions": [{"type": "image", "role": "reference", "uri": "data:image/png;base64,AAAA"}]},
)


@dataclass
class Soak:
    outcomes: Counter[str] = field(default_factory=Counter)
    refused: int = 0
    faults: list[str] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)  # of status calls, in seconds
    memory: list[dict[str, int]] = field(default_factory=list)  # MiB resident, as each job ends


def soak(server: Server, clients: int, jobs_each: int) -> Soak:
    result, lock, ranks = Soak(), threading.Lock(), server.ranks()
    outcomes: dict[str, str] = {}

    def client(first: int) -> None:
        with server.client() as http:
            for number in range(first, clients * jobs_each, clients):
                bad = _body(number, 1) | _FAULTS[number // 2 % len(_FAULTS)]
                status = None if number % 2 else http.post("/v1/videos", json=bad).status_code
                job_id, outcome = _job(server, http, number, result)
                with lock:
                    outcomes[job_id] = outcome
                    result.refused += status == 400
                    result.faults += [f"bad request {number} got {status}"] * (status not in (None, 400))
                    held = {"server": server.family()[:1], "ranks": ranks}
                    result.memory.append({k: sum(p.memory_info().rss for p in v) >> 20 for k, v in held.items()})

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    server.until(lambda: "live" not in server.http.get("/studio/state").json())
    listed = _listing(server.http)
    for job_id, outcome in outcomes.items():
        if listed.get(job_id, "deleted") != outcome:
            result.faults.append(f"{job_id} was {outcome}, and is now {listed.get(job_id, 'lost')}")
        if outcome == "deleted" and (server.outputs / "clips" / job_id).exists():
            result.faults.append(f"{job_id} was deleted, and its files remain")
    result.faults += ["the workers were restarted"] * (server.ranks() != ranks)
    result.outcomes.update(outcomes.values())
    return result


def _body(number: int, steps: int) -> dict[str, Any]:
    Image.new("RGB", (96, 64), tuple(random.Random(number).randbytes(3))).save(png := io.BytesIO(), "PNG")
    picture = {"type": "image", "uri": f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"}
    task, conditions = [
        ("t2va", []),
        ("fl2va", [picture | {"role": "keyframe", "frame_index": 0}]),
        ("ref2va", [picture | {"role": "reference"}]),
    ][number % 3]
    clip = {"seconds": 0.9, "target": {"short_edge": 64}, "num_inference_steps": steps, "seed": number}
    return {"task": task, "prompt": f"Clip {number}", "conditions": conditions, **clip}


def _job(server: Server, http: httpx.Client, number: int, result: Soak) -> tuple[str, str]:
    """One job from start to end: its id, and how it ended."""
    fate = _FATES[number % len(_FATES)]
    # A job that is to be stopped is too long to finish first.
    video = http.post("/v1/videos", json=_body(number, 4 if fate == "finish" else 1000)).raise_for_status().json()
    job_id, deadline = video["id"], time.monotonic() + _PATIENCE
    route = f"/v1/videos/{job_id}"
    while fate != "cancel" and not video["completed_at"] and time.monotonic() < deadline:
        if fate != "finish" and video["progress"]:
            break
        time.sleep(_POLL_SECONDS)
        began = time.perf_counter()
        video = http.get(route).raise_for_status().json()
        result.latencies.append(time.perf_counter() - began)
    if fate == "delete":
        http.delete(route).raise_for_status()
        return job_id, "deleted"
    if fate != "finish":
        video = http.post(f"{route}/cancel").raise_for_status().json()
    if (outcome := _outcome(video)) != ("completed" if fate == "finish" else "cancelled"):
        result.faults.append(f"job {number} was to {fate}, and is {outcome}: {video['error']}")
    elif fate == "finish":
        (copy := server.log.with_name(f"{job_id}.mp4")).write_bytes(http.get(f"{route}/content").content)
        made = Record.read(copy).request
        result.faults += [f"job {number} got another's clip"] * (
            (made["prompt"], made["seed"]) != (f"Clip {number}", number)
        )
    return job_id, outcome


def _outcome(video: dict[str, Any]) -> str:
    return video["error"]["code"] if video["error"] else video["status"]


def _listing(http: httpx.Client) -> dict[str, str]:
    listed: dict[str, str] = {}
    page: dict[str, Any] = {"has_more": True}
    while page["has_more"]:
        page = http.get("/v1/videos", params={"after": page["last_id"]} if listed else {}).json()
        listed |= {video["id"]: _outcome(video) for video in page["data"]}
    return listed
