"""The Dockerfile's steps, replayed without Docker in a folder that stands in for the image's root.

This machine stands in for the base image and for what apt-get adds to it. Only root can become the image's user, so
anyone else runs the steps as themselves.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from string import Template
from typing import Any

from commands import on_loopback, require, serving, use_server

_OWN_FOLDERS = re.compile(r"(?<![\w/.}])/(?=(src|opt|weights|outputs)\b)")  # those that the image adds to its base


def copy_context(source: Path, target: Path) -> None:
    """As in Docker, a rule covers all that lies below what it matches, and the last rule that covers a file decides."""
    files = [path for path in source.rglob("*") if path.is_file()]
    kept = dict.fromkeys(files, True)
    for rule in (source / ".dockerignore").read_text().splitlines():
        if rule and not rule.startswith("#"):
            matched = set(source.glob(rule.removeprefix("!")))
            kept |= {path: rule.startswith("!") for path in files if matched & {path, *path.parents}}
    for path in filter(kept.get, files):
        (copy := target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)


def instructions(dockerfile: Path, root: Path) -> Iterator[list[str]]:
    """Each as its name and the rest, with the image's folders moved under `root`."""
    for line in dockerfile.read_text().replace("\\\n", " ").splitlines():
        if line and not line.startswith("#"):
            yield _OWN_FOLDERS.sub(f"{root}/", line).split(maxsplit=1)


def replay_dockerfile(source: Path, root: Path, python: str) -> Iterator[str]:
    """Yields each thing that has worked. The image's user must be allowed to run `python`."""
    root.chmod(0o755)
    (root / "bin").mkdir()
    (root / "bin/python3").symlink_to(shutil.which(python) or python)
    environment = dict(os.environ, PATH=f"{root}/bin:{os.environ['PATH']}", PIP_QUIET="1", PIP_COMPILE="0")
    how: dict[str, Any] = {"cwd": root}
    last: dict[str, str] = {}
    for name, rest in instructions(source / "Dockerfile", root):
        match name:
            case "FROM" | "VOLUME" | "EXPOSE":
                pass
            case "RUN" if "apt-get" in rest:
                pass
            case "RUN":
                rest = rest if os.getuid() == 0 else re.sub(r" -[og] \d+", "", rest)
                subprocess.run(["sh", "-c", rest], env=environment, check=True, **how)
            case "ARG" | "ENV":
                pairs = (pair.split("=", 1) for pair in shlex.split(rest))
                environment |= {key: Template(value).substitute(environment) for key, value in pairs}
            case "COPY" if rest.startswith(". "):
                copy_context(source, Path(rest.removeprefix(". ")))
            case "USER":
                user, group = map(int, rest.split(":"))
                how |= {"user": user, "group": group, "extra_groups": []} if os.getuid() == 0 else {}
            case "WORKDIR":
                how["cwd"] = rest
            case "HEALTHCHECK" | "ENTRYPOINT" | "CMD":
                last[name] = rest
            case _:
                raise ValueError(f"Cannot replay: {name} {rest}")
    yield "install"

    # As with `docker run -e`: no container keeps the server to itself here. tini is not the first process, either.
    environment |= on_loopback() | {"TINI_SUBREAPER": "1"}
    health_check = ["sh", "-c", last["HEALTHCHECK"].partition("CMD")[2]]

    def healthy() -> bool:
        return subprocess.run(health_check, env=environment, capture_output=True, **how).returncode == 0

    require(not healthy(), "The health check passes with no server.")
    with serving([*json.loads(last["ENTRYPOINT"]), *json.loads(last["CMD"])], environment, **how) as url:
        require(healthy(), "The health check fails.")
        yield "health check"
        use_server(url)
        yield f"serve as user {how.get('user', os.getuid())}"
    require(list((root / "outputs").glob("clips/*/*.mp4")), "The clip is not on the volume.")
