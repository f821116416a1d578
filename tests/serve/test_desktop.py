"""One real server with one rank, as on a desktop: no POSIX calls, a SOCKS proxy set, and the last release's folder."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from h3.bench.serve_process import Server
from h3.record import Record

STORED = Path(__file__).parents[1] / "stored/1.store"


def test_the_last_releases_queue_runs_without_posix_and_beside_a_proxy(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path / "outputs")
    without_posix = Path(__file__).with_name("without_posix").resolve(strict=True)
    monkeypatch.setenv("PYTHONPATH", str(without_posix), prepend=os.pathsep)
    probe = "import socket; __name__ = 'h3.probe'; assert not hasattr(socket, 'AF_UNIX'); import fcntl"
    assert b"No module named 'fcntl'" in subprocess.run([sys.executable, "-c", probe], capture_output=True).stderr
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("https_proxy", f"socks://127.0.0.1:{proxy.getsockname()[1]}")  # as GNOME writes it
        with Server(tmp_path) as server:
            server.ready()
            assert server.http.get("/").is_success
            waiting = server.http.get("/v1/videos?order=asc").json()["data"][3:]
            resumed, queued = (server.ended(video["id"])["file_paths"] for video in waiting)
            assert not any(rank.net_connections("all") for rank in server.ranks())
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    assert "Traceback" not in server.log.read_text()
    made = [Record.read(path) for path in resumed + queued]
    assert [record.request["seed"] for record in made] == [2**64 - 2, 2**64 - 1, 5]
    assert made[1].settings["video_shift"] == 6
    assert made[2].request["first_frame"].endswith("red square.png")
    assert Path(resumed[0]).read_bytes() == (STORED / "clips" / waiting[0]["id"] / "0.mp4").read_bytes()
