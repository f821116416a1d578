"""What may be wrong with the machine, each with its remedy."""

import re
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from subprocess import SubprocessError
from typing import Literal

import torch

from h3.doctor.forecast import mapped_bytes, page_cache
from h3.doctor.packagings import TURBO_GIB, Packaging
from h3.planning.job import Job
from h3.planning.machine import GIB, ask_driver, host_total
from h3.stages.device_faults import no_gpu_reason, triton_fault


@dataclass(frozen=True)
class Symptom:
    check: str
    status: Literal["ok", "warning", "problem"]  # a warning costs time, and a problem stops a clip
    detail: str

    def __str__(self) -> str:
        return f"{'PROBLEM' if self.status == 'problem' else self.status:9}{self.check}: {self.detail}"


def check_card(device: torch.device) -> Symptom:
    if device.type != "cuda":
        return Symptom("GPU", "problem", no_gpu_reason())
    card = torch.cuda.get_device_properties(device)
    facts = f"{card.name}, compute capability {card.major}.{card.minor}"
    if torch.version.hip:
        return Symptom("GPU", "problem", f"{card.name} is not NVIDIA's, and h3's kernels are for no others.")
    if card.major < 8:
        return Symptom("GPU", "problem", f"{facts}, has no bfloat16. h3 needs an RTX 30 series card, an A100 or later.")
    # Machine code ("sm") runs on later cards of its own major version, and PTX ("compute") on all later ones.
    targets = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    built = [(kind, divmod(int(number), 10)) for kind, number in targets]
    if not any(cc <= (card.major, card.minor) and (kind == "compute" or cc[0] == card.major) for kind, cc in built):
        remedy = "Install a torch for a later CUDA: https://pytorch.org/get-started/locally/"
        return Symptom("GPU", "problem", f"torch {torch.__version__} has no kernels for the {facts}. {remedy}")
    try:
        driver = f"driver {ask_driver('driver_version')}"
    except (OSError, SubprocessError):
        driver = "its driver"
    return Symptom("GPU", "ok", f"{facts}; {driver} runs torch {torch.__version__}, for CUDA {torch.version.cuda}")


def check_triton(device: torch.device) -> Symptom:
    if find_spec("triton") is None:
        remedy = "Run `pip install triton`, or on Windows `pip install triton-windows`."
        return Symptom("Triton", "warning", f"Not installed, so every preset is slower, and `fast` by far. {remedy}")
    fault = triton_fault(device)
    return Symptom("Triton", "problem" if fault else "ok", fault or "compiles and launches a kernel")


def check_memory(job: Job, packaging: Packaging) -> Symptom:
    """`job` is the standard clip."""
    machine = job.machine
    free = f"{(machine.host_bytes or 0) / GIB:.1f} of the host's {host_total() / GIB:.1f} GiB free"
    free += ", which the GPU shares" if machine.unified else f", and {(machine.gpu_bytes or 0) / GIB:.1f} on the GPU"
    if job.refusal:
        return Symptom("Memory", "problem", f"{free}. {job.refusal}")
    if page_cache(job) < mapped_bytes(job):
        remedy = "Close other programs, or add memory" if packaging.int8 else "Use the compact files, or add memory"
        return Symptom("Memory", "warning", f"{free}, so blocks are read from the disk at every step. {remedy}.")
    return Symptom("Memory", "ok", f"{free}. {job.placement.summary}")


def check_disk(packaging: Packaging) -> Symptom:
    facts = f"{packaging.free_gib:.0f} GiB free for {packaging.cache}"
    if packaging.fits_disk:
        return Symptom("Disk", "ok", facts)
    needed = f"the {packaging.name} files need {packaging.left_gib + TURBO_GIB:.0f}"
    return Symptom("Disk", "problem", f"{facts}, and {needed}. Make room, or set HF_HOME to a folder on a larger disk.")


def check_namesake() -> Symptom:
    try:
        other = version("h3")
    except PackageNotFoundError:
        return Symptom("Package", "ok", "no other package is called h3")
    return Symptom(
        "Package",
        "problem",
        f"Uber's h3 {other} is installed here too, and the two overwrite each other's files. Use an environment for "
        "each, or run `pip uninstall h3 h3-video` and install h3-video again.",
    )
