"""A soak of the server on the demo model: many clients, with bad requests, cancels and deletes mixed in."""

import os
import statistics
import tempfile
from pathlib import Path
from typing import Any

from h3.bench.serve_process import Server
from h3.bench.serve_search import CLIPS, search_times
from h3.bench.serve_soak import soak

_RANKS, _CLIENTS, _JOBS_EACH = 2, 20, 10


def run() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), "--gpus", str(_RANKS)) as server:
        server.ready()
        result = soak(server, _CLIENTS, _JOBS_EACH)
        searches = search_times(Path(folder))
    percentiles = statistics.quantiles(result.latencies, n=100)
    memory = result.memory
    return {
        "ranks": f"{_RANKS} on the CPU, of {os.cpu_count()} cores",
        "clients": _CLIENTS,
        "jobs": dict(result.outcomes),
        "bad_requests_refused": result.refused,
        "faults": result.faults or "none",
        "status_ms": {
            "calls": len(result.latencies),
            "median": 1000 * percentiles[49],
            "p95": 1000 * percentiles[94],
            "p99": 1000 * percentiles[98],
        },
        "resident_mib": {f"after {count} jobs": memory[count - 1] for count in range(50, len(memory) + 1, 50)},
        f"store_ms_with_{CLIPS}_clips": searches,
    }
