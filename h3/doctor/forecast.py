"""From the trials' times to that of a whole `h3 generate`. No torch."""

from dataclasses import dataclass

from h3.doctor.packagings import Packaging
from h3.planning.job import Job
from h3.planning.machine import GIB

DISK_RATE = 2e9  # bytes a second. Assumed, as a modest NVMe drive's
# Seconds for what no trial times: opening the files, loading compiled kernels, the sound, the MP4's last frames and
# Python's own start and end. That is about what they take on an H200's host, and little of it depends on the card.
_UNTIMED = 2.5


@dataclass(frozen=True)
class BlockSeconds:
    dense: float
    sparse: float  # the same as `dense`, where attention never is sparse
    ends: float  # all of a forward that is outside the blocks


@dataclass(frozen=True)
class MachinePace:
    start: float  # seconds to import the libraries and to start CUDA and Triton
    upload: float  # bytes a second
    decode: float  # seconds of the video decoder


def forecast(job: Job, packaging: Packaging, block: BlockSeconds, pace: MachinePace) -> dict[str, float]:
    """Seconds for each part of the command, once the kernels are compiled and the files have been read before."""
    needs, split, sparse = job.needs, job.placement.split, job.settings.attention.sparse
    layers, vaes = needs.config.num_layers, packaging.vaes_gib * GIB
    # AdaLN's weights are left out: a short schedule's tables are kept on disk, and a long one's steps dwarf them.
    read = packaging.text_gib * GIB + sum(needs.weights.stored) + vaes
    # Mapped blocks are not read until sampling, and VAEs that fit beside the DiT are loaded while it runs.
    awaited = read - mapped_bytes(job) - (vaes if job.placement.together else 0)
    # The system drops the pages that were read longest ago, so of files that do not all fit it keeps nothing in time.
    cache, mapped = page_cache(job), mapped_bytes(job)
    streaming = (mapped + needs.blocks(split.pinned)) / pace.upload
    streaming = max(streaming, mapped / DISK_RATE if mapped > cache else 0)

    def step(dense_layers: int) -> float:
        """Blocks are streamed while others compute, so the slower of the two sets the pace."""
        return block.ends + max(streaming, dense_layers * block.dense + (layers - dense_layers) * block.sparse)

    dense_steps = job.steps - len(sparse.sparse_steps(job.steps)) if sparse else job.steps
    later = step(layers - len(sparse.sparse_layers(layers))) if sparse else 0
    return {
        "start": pace.start,
        "load": awaited / pace.upload if read <= cache else read / min(pace.upload, DISK_RATE),
        "denoise": dense_steps * step(layers) + (job.steps - dense_steps) * later,
        "decode": pace.decode,
        "other": _UNTIMED,
    }


def page_cache(job: Job) -> float:
    """The host's bytes that the job leaves for caching files."""
    return max(0, (job.machine.host_bytes or 0) - job.placement.host_bytes)


def mapped_bytes(job: Job) -> int:
    """Of the blocks that every step reads from their file."""
    return sum(job.needs.weights.stored[: job.placement.mapped])
