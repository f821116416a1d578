"""Run the checks and the trials, and choose the files and the preset."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch

from h3.checkpoint.model_configs import RELEASED, ModelConfigs, find_model
from h3.config.settings import Settings
from h3.doctor.card_trials import time_block, time_decode, time_upload
from h3.doctor.forecast import BlockSeconds, MachinePace, forecast
from h3.doctor.machine_checks import Symptom, check_card, check_disk, check_memory, check_namesake, check_triton
from h3.doctor.packagings import TURBO_GIB, Packaging, packagings
from h3.errors import InputError, one_line
from h3.parallel.devices import choose_device
from h3.parallel.world import World
from h3.planning.capacity import largest_file
from h3.planning.job import Job
from h3.planning.machine import GIB
from h3.planning.planner import plan_job
from h3.request import Request
from h3.stages.allocator import this_machine
from h3.stages.residency import Models

_PATIENCE = 180  # seconds that a newcomer is asked to wait for a clip
_CLIP = Request(prompt="A fox trots through snow.", seed=0)


@dataclass(frozen=True)
class Diagnosis:
    symptoms: list[Symptom]
    packaging: Packaging
    # By preset, the most faithful first: seconds for each part of a clip.
    parts: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def will_do(self) -> bool:
        return all(symptom.status != "problem" for symptom in self.symptoms)

    @property
    def seconds(self) -> dict[str, float]:
        return {preset: sum(parts.values()) for preset, parts in self.parts.items()}

    @property
    def preset(self) -> str | None:
        """The most faithful that is quick enough, else the quickest."""
        seconds = self.seconds
        quickest = min(seconds, key=seconds.__getitem__, default=None)
        return next((preset for preset in seconds if seconds[preset] <= _PATIENCE), quickest)

    @property
    def download_gib(self) -> float:
        return self.packaging.left_gib + (TURBO_GIB if self.preset in ("turbo", "turbo4") else 0)

    @property
    def commands(self) -> list[str]:
        model = "" if self.packaging.repo == RELEASED else f" --model {self.packaging.repo}"
        preset = f" --preset {self.preset}" if self.preset else ""
        return [
            f"h3 download --packaging {self.packaging.name}{preset}",
            f'h3 generate "{_CLIP.prompt}"{model}{preset} -o fox.mp4',
        ]

    def to_json(self) -> dict[str, Any]:
        return {
            "will_do": self.will_do,
            "checks": [asdict(symptom) for symptom in self.symptoms],
            "packaging": self.packaging.name,
            "download_gib": round(self.download_gib, 1),
            "preset": self.preset,
            "commands": self.commands,
            "seconds": {preset: round(seconds, 1) for preset, seconds in self.seconds.items()},
            "seconds_by_part": {
                preset: {part: round(seconds, 2) for part, seconds in parts.items()}
                for preset, parts in self.parts.items()
            },
        }


def diagnose(
    presets: Mapping[str, Settings], device_name: str | None, packaging: str | None, began: float
) -> Diagnosis:
    """`began` is the `perf_counter` from before torch was imported: a clip waits for the same imports."""
    device = choose_device(device_name if torch.cuda.is_available() else None)
    files = packagings()[packaging] if packaging else _suitable(presets["exact"], device_name)
    card, others = check_card(device), [check_disk(files), check_namesake()]
    if card.status == "problem":
        return Diagnosis([card, *others], files)
    if (triton := check_triton(device)).status == "problem":
        return Diagnosis([card, triton, *others], files)
    try:
        with torch.cuda.device(device.index):
            jobs, parts = time_presets(presets, find_model(RELEASED, offline=True), files, device, began)
    except InputError:
        raise
    except Exception as error:  # what would have stopped a clip after the download
        fault = f"The model's layers do not run here. {type(error).__name__}: {one_line(error)}"
        return Diagnosis([card, triton, *others, Symptom("Trial", "problem", fault)], files)
    timed = Diagnosis([], files, parts)
    return replace(timed, symptoms=[card, triton, check_memory(jobs[timed.preset or "exact"], files), *others])


@torch.no_grad()
def time_presets(
    presets: Mapping[str, Settings], configs: ModelConfigs, files: Packaging, device: torch.device, began: float
) -> tuple[dict[str, Job], dict[str, dict[str, float]]]:
    """Each preset's plan for the standard clip and, if that fits, the seconds of its parts."""
    machine, start, jobs, parts = this_machine(device, World()), time.perf_counter() - began, {}, {}
    blocks: dict[object, BlockSeconds] = {}
    paces: dict[object, MachinePace] = {}
    for name, settings in presets.items():
        jobs[name] = job = files.resized(plan_job(_CLIP, settings, configs, machine))
        if job.refusal:
            continue
        # Presets that differ only in their steps share their trials.
        arithmetic = job.settings.model_dump_json(exclude={"steps", "sampler", "turbo", "video_shift", "audio_shift"})
        kind = arithmetic, bool(job.settings.turbo), job.placement.split.chunks
        if kind not in blocks:
            blocks[kind] = time_block(job, Models(configs, device, settings), int8=files.int8)
        if arithmetic not in paces:
            paces[arithmetic] = MachinePace(start, time_upload(device), time_decode(job, device))
        parts[name] = forecast(job, files, blocks[kind], paces[arithmetic])
    return jobs, parts


def _suitable(settings: Settings, device_name: str | None) -> Packaging:
    """The official files, if the disk and the memory hold them. A folder with both gets the same choice."""
    official, compact = packagings().values()
    fits = official.dit_gib * GIB <= largest_file(device_name, settings.memory)
    return official if fits and official.fits_disk else compact
