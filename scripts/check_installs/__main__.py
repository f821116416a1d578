"""Install the last commit in each way that users do, outside the checkout, and use each install on the demo model.

    python scripts/check_installs [wheel sdist git lowest docker]

It needs git and uv, and for `docker` also curl and tini. Each environment takes 7 GB, and is deleted after its turn.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
import traceback
from collections.abc import Iterator
from pathlib import Path

from commands import use_commands
from dockerfile import replay_dockerfile

WAYS = ("wheel", "sdist", "git", "lowest", "docker")
# A check must not import the checkout, nor take the caller's model, key or address.
UNWANTED = ("PYTHON", "VIRTUAL_ENV", "H3_")


def floors(source: Path) -> list[str]:
    """Each dependency at exactly its lowest version, so that floors which contradict each other fail to install."""
    dependencies = tomllib.loads((source / "pyproject.toml").read_text())["project"]["dependencies"]
    if loose := [dependency for dependency in dependencies if ">=" not in dependency]:
        raise ValueError(f"These have no lowest version: {loose}")
    return [dependency.replace(">=", "==") for dependency in dependencies]


def build(source: Path, kind: str, folder: Path) -> Path:
    subprocess.run(["uv", "build", "-q", f"--{kind}", "--out-dir", folder / "dist", source], check=True)
    (built,) = (folder / "dist").glob("h3_video-*")
    return built


def install(way: str, source: Path, folder: Path, python: str) -> Path:
    """Returns the environment. pip installs the git URL. uv installs the rest, which then share one copy of torch."""
    environment = folder / "environment"
    inside = environment / "bin/python"
    if way == "git":
        subprocess.run([python, "-m", "venv", environment], check=True)
        subprocess.run([inside, "-m", "pip", "install", "-q", "--no-compile", f"git+{source.as_uri()}"], check=True)
    else:
        built = build(source, "sdist" if way == "sdist" else "wheel", folder)
        wanted = [built, *floors(source)] if way == "lowest" else [built]
        subprocess.run(["uv", "venv", "-q", "--python", python, environment], check=True)
        subprocess.run(["uv", "pip", "install", "-q", "--python", inside, *wanted], check=True)
    return environment


def versions(environment: Path) -> str:
    names = ("h3-video", "torch", "diffusers", "transformers")
    code = (
        "import platform; from importlib.metadata import version; "
        f"print('Python ' + platform.python_version(), *(name + ' ' + version(name) for name in {names}), sep=', ')"
    )
    return subprocess.check_output([environment / "bin/python", "-I", "-c", code], text=True).strip()


def check(way: str, source: Path, folder: Path, options: argparse.Namespace) -> Iterator[str]:
    """Yields each thing that has worked, and raises at the first that has not."""
    if way == "docker":
        yield from replay_dockerfile(source, folder, options.docker_python)
        yield versions(folder / "opt/h3")
    else:
        environment = install(way, source, folder, options.python)
        yield "install"
        yield from use_commands(environment / "bin/h3", folder / "work")
        yield versions(environment)


def report(way: str, source: Path, options: argparse.Namespace) -> bool:
    done, worked = [], True
    with tempfile.TemporaryDirectory(prefix=f"h3-{way}-") as folder:
        try:
            for step in check(way, source, Path(folder), options):
                done.append(step)
        except Exception:
            traceback.print_exc()
            worked = False
    print(f"{way:7}", "passed:" if worked else "FAILED after:", ", ".join(done), flush=True)
    return worked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ways", nargs="*", default=WAYS, help="The default is all of them.")
    parser.add_argument("--python", default=sys.executable, help="For every way but docker.")
    parser.add_argument("--docker-python", default="python3.12", help="Stands in for the image's python3.")
    options = parser.parse_args()
    if unknown := set(options.ways) - set(WAYS):
        parser.error(f"There is no way called {min(unknown)}. Choose from: {', '.join(WAYS)}.")
    for name in [name for name in os.environ if name.startswith(UNWANTED)]:
        del os.environ[name]
    os.environ["HF_HUB_OFFLINE"] = "1"  # the demo model ships in the package

    with tempfile.TemporaryDirectory(prefix="h3-source-") as name:
        source = Path(name)
        subprocess.run(["git", "clone", "-q", Path(__file__).resolve().parents[2], source], check=True)
        subprocess.run(["git", "-C", source, "--no-pager", "log", "-1", "--oneline"], check=True)
        worked = [report(way, source, options) for way in options.ways]
    sys.exit(0 if all(worked) else 1)


main()
