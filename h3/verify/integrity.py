"""Damage that a file's header does not show. No comparison can find it, as both sides would read the same bytes."""

import hashlib
import math
import re
from pathlib import Path

import torch

from h3.checkpoint.locate import label, locate
from h3.checkpoint.model_configs import Part
from h3.checkpoint.tensors import upload
from h3.stages.residency import Models
from h3.verify.check_result import CheckResult

_LARGEST = 1e6  # far past any trained weight, and far below most of what random bytes read as
_ZEROS_FROM = 4096  # values. Smaller tensors, such as biases and register tokens, may rightly be all zero


def check_files(models: Models, part: Part) -> CheckResult:
    wanted = models.wanted(part)
    paths = locate(models.configs, part).paths(wanted)
    # The Hub's cache names a large file by its SHA-256.
    summed = [path for path in paths if re.fullmatch(r"[0-9a-f]{64}", path.resolve().name)]
    faults = [f"{path.resolve()} ({path.name}) has the wrong SHA-256" for path in summed if not _matches(path)]
    for name in wanted.shapes:
        tensor = upload(models.tensors[part].read(name), models.device, models.dtype)
        least, most = map(float, torch.aminmax(tensor))
        if not (math.isfinite(least) and math.isfinite(most)):
            faults.append(f"{name} has NaN or infinity")
        elif (peak := max(most, -least)) > _LARGEST:
            faults.append(f"{name} reaches {peak:.0e}")
        elif peak == 0 and tensor.ndim == 2 and tensor.numel() >= _ZEROS_FROM:
            faults.append(f"{name} is all zero")
    check = f"The {label(part)}'s files"
    if faults:
        more = f"; and {len(faults) - 3} more" if len(faults) > 3 else ""
        return CheckResult(check, False, f"{'; '.join(faults[:3])}{more}. Delete the file, and download it again")
    where = paths[0].name if len(paths) == 1 else f"{len(paths)} shards"
    return CheckResult(
        check, True, f"{where}, {len(wanted.shapes)} tensors, {len(summed)} of {len(paths)} checksums known"
    )


def _matches(path: Path) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == path.resolve().name
