"""Why the GPU or Triton cannot be used, and the remedy, in one line. Asked before any weights are downloaded."""

import math
import os
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from shutil import which

import torch

from h3.checkpoint.model_configs import ModelConfigs
from h3.config.settings import Settings
from h3.errors import InputError, one_line
from h3.models.dit.names import block_shapes
from h3.planning.machine import ask_driver

_LARGE = 10**9  # parameters in the DiT's blocks. The released model has 19 billion there, and the demo a few million
_OLDEST_DRIVER = {12: 525, 13: 580}  # by CUDA's major version


def check_device(device: torch.device, configs: ModelConfigs, settings: Settings, *, named: bool) -> None:
    """Raise InputError for a large model on a CPU that nobody `named`, and for a Triton that cannot compile."""
    if device.type == "cpu" and not named:
        config = configs.dit("transformer")
        if config.num_layers * sum(map(math.prod, block_shapes(config).values())) > _LARGE:
            raise InputError(f"{no_gpu_reason()} This model would take days on the CPU; --device cpu insists.")
    attention = settings.attention
    own_attention = attention.backend in ("hopper", "triton") or attention.bits == 8 or attention.sparse
    uses_triton = device.type == "cuda" and find_spec("triton") and (settings.kernels != "torch" or own_attention)
    if uses_triton and (fault := triton_fault(device)):
        raise InputError(fault)


def no_gpu_reason() -> str:
    """For a torch that sees no GPU."""
    try:
        card, driver = ask_driver("name,driver_version").rsplit(", ", 1)
        series = int(driver.partition(".")[0])
    except (OSError, subprocess.SubprocessError, ValueError):
        build = f"is for CUDA {torch.version.cuda}" if torch.version.cuda else "has no CUDA"
        return (
            f"No NVIDIA GPU was found: nvidia-smi lists none, and torch {torch.__version__} {build}. "
            "Install NVIDIA's driver; in Docker, give --gpus all."
        )
    if not torch.version.cuda:
        return f"torch {torch.__version__} was built without CUDA, so it cannot use the {card}. {_reinstall(series)}"
    if series < (oldest := _OLDEST_DRIVER.get(int(torch.version.cuda.partition(".")[0]), 0)):
        other = f" Or keep the driver. {_reinstall(series)}" if series >= min(_OLDEST_DRIVER.values()) else ""
        return (
            f"torch is built for CUDA {torch.version.cuda}, which needs driver {oldest} or later, "
            f"and the {card} has {driver}. Update the driver.{other}"
        )
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"torch cannot see the {card}, and CUDA_VISIBLE_DEVICES is {visible!r}. Unset it, or name a GPU in it."
    return (
        f"torch, for CUDA {torch.version.cuda}, cannot start the {card} with driver {driver}. "
        "If the driver has just been updated, restart the machine."
    )


def _reinstall(driver: int) -> str:
    index = f"https://download.pytorch.org/whl/{'cu130' if driver >= _OLDEST_DRIVER[13] else 'cu126'}"
    return f"Run `pip install --force-reinstall torch torchvision --index-url {index}`."


def triton_fault(device: torch.device) -> str | None:
    """None if a kernel can be launched. Triton builds its launcher with a C compiler, against Python's headers."""
    # The headers are looked for first, or the compiler would print its own errors above ours.
    folders = [sysconfig.get_config_var("INCLUDEPY"), sysconfig.get_path("include")]
    folders += [folder for name in ("CPATH", "C_INCLUDE_PATH") for folder in os.environ.get(name, "").split(os.pathsep)]
    headers = any(Path(folder, "Python.h").is_file() for folder in folders if folder)
    packages = f"`sudo apt install gcc libc6-dev python{sysconfig.get_python_version()}-dev` on Debian or Ubuntu"
    if not headers:
        remedy = "Use a full Python, not an embedded one" if sys.platform == "win32" else f"Run {packages}"
        return f"Triton needs Python's headers to compile its kernels, and {folders[0]} has no Python.h. {remedy}."
    try:
        from h3.kernels.probe_kernel import launch_probe

        launch_probe(device)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # from Triton, its compilers or the driver
        # Triton for Windows brings a compiler of its own.
        if sys.platform != "win32" and not any(
            map(which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])
        ):
            return f"Triton needs a C compiler, and finds none. Run {packages}, or set CC to one."
        return (
            f"Triton cannot run a kernel here: {one_line(error).rstrip('.')}. `h3 doctor` checks the card and driver."
        )
    return None
