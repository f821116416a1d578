"""Choose what stays on the GPU, or say why a job cannot fit. No torch."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from h3.core.geometry import FPS
from h3.errors import InputError
from h3.models.encoders.qwen_config import LAYERS as TEXT_LAYERS
from h3.models.offload.split import Split
from h3.planning.machine import GIB, Machine, gpu_overhead
from h3.planning.needs import Needs

Stage = Literal["encode", "denoise", "decode"]

# A rank's own host memory, beside its job's.
_INTERPRETER = 3 * GIB // 4  # with torch and the other libraries
_CUDA_LIBRARIES = 5 * GIB // 4
_BUFFERS = 3 * GIB  # weights on their way to the card, and the MP4 encoder's frames, at the released size
_SLACK = 1.15  # working memory is multiplied by this, for the gaps that the allocator leaves between tensors
# The most of the host's free memory that a job plans to use when it pins blocks, unless a budget is given. Pinned pages
# cannot be swapped out or used by anything else.
_PINNED_SHARE = 0.6
_TEXT_SHARE = 0.9  # keeping text encoder layers saves only seconds, so they never fill the card past this share
_CHUNKS = (1, 2, 4, 8, 14, 28, 56)  # pieces to run attention and the MLP in; the first that fits is used
_TILES = (14, 7, 4, 2, 1)  # tiles to decode at once; likewise


class DoesNotFit(InputError):
    """The job needs more memory than it may have. The message says what would fit."""


@dataclass(frozen=True)
class Room:
    """What may be on the device during one stage."""

    together: bool  # the DiT and both VAEs fit at once, so nothing has to be freed
    blocks: int  # how many of the DiT's blocks may stay
    tiles: int  # decoded at once
    budget: int | None
    text_layers: int = 0  # how many of the text encoder's may stay


@dataclass(frozen=True)
class Placement:
    split: Split
    blocks: int
    together: bool  # everything stays on the GPU from stage to stage and from job to job
    kept: Mapping[Stage, int]  # resident blocks that each stage has room for
    tiles: int  # decoded at once
    peaks: Mapping[Stage, int]  # bytes of tensors on the GPU
    budget: int | None
    host_bytes: int  # for all ranks, beside the page cache
    text_layers: int = 0  # of the text encoder's, which stay on the GPU from job to job
    encoders_at_once: bool = False  # the VAEs may encode the media while the text encoder reads the prompt
    loads_early: bool = False  # the DiT may be loaded and pinned during the encode stage

    def room(self, stage: Stage) -> Room:
        return Room(self.together, self.kept[stage], self.tiles, self.budget, self.text_layers)

    @property
    def gpu_bytes(self) -> int:
        return max(self.peaks.values())

    @property
    def mapped(self) -> int:
        return self.blocks - self.split.resident - self.split.pinned

    @property
    def summary(self) -> str:
        split = self.split
        places = {
            "on the GPU": split.resident,
            "streamed from pinned memory": split.pinned,
            "streamed from their file": self.mapped,
        }
        where = ", ".join(f"{count} {place}" for place, count in places.items() if count)
        chunks = f"; attention and the MLP in {split.chunks} chunks" if split.chunks > 1 else ""
        text = f"; {self.text_layers} text encoder layers stay too" if self.text_layers else ""
        limit = f" of {self.budget / GIB:.1f}" if self.budget else ""
        memory = f"about {self.gpu_bytes / GIB:.1f} GiB{limit} on the GPU and {self.host_bytes / GIB:.1f} on the host"
        return f"Blocks: {where}{chunks}{text}; {memory}"


def place(needs: Needs, machine: Machine) -> Placement:
    """Choose the fewest chunks that fit, then keep as many blocks on the GPU as fit, then pin as many as fit."""
    budget, context = _budget(needs, machine)
    room = budget - context if budget else math.inf
    if machine.cpu:  # the device's tensors lie in the host's memory too
        room = min(room, _host_room(needs, machine, needs.host(), _least(needs)))
    if _least(needs) > room:
        raise DoesNotFit(_advice(needs, int(room), context))

    layers, vaes = needs.config.num_layers, needs.video_decoder + needs.audio_vae
    alone = {"encode": needs.encode(), "denoise": needs.denoise(1, False), "decode": needs.decode(_TILES[0])}
    beside = alone | {"decode": alone["decode"] - needs.video_decoder}
    everything = needs.blocks(layers) + vaes + _SLACK * max(beside.values())
    together, text_layers = everything <= room, _text_layers(needs, machine, everything, room)
    others, both = vaes + text_layers * needs.text_layer, needs.encode_prompt() + needs.encode_media()
    at_once = together and bool(needs.media) and not machine.cpu
    if at_once := at_once and needs.blocks(layers) + others + _SLACK * both <= room:
        beside["encode"] = both

    def resident(working: int) -> int:
        return max(count for count in range(layers + 1) if not count or needs.blocks(count) + _SLACK * working <= room)

    chunks, denoise = 1, alone["denoise"]
    if resident(denoise) < layers:
        chunks = next(count for count in _chunkings(needs) if _SLACK * needs.denoise(count, True) <= room)
        denoise = needs.denoise(chunks, True)
    tiles = next(count for count in _TILES if _decoding(needs, count) <= room)
    working: dict[Stage, int] = {"encode": alone["encode"], "denoise": denoise, "decode": needs.decode(tiles)}
    held = min(resident(denoise), layers if denoise == alone["denoise"] else layers - 1)
    encoding_and_loading = alone["encode"] + needs.loading()
    early = not machine.cpu and (together or needs.blocks(held) + _SLACK * encoding_and_loading <= room)
    if early and not together:
        working["encode"] = encoding_and_loading
    kept = {stage: layers if together else min(held, resident(nbytes)) for stage, nbytes in working.items()}
    peaks = {
        stage: needs.blocks(kept[stage]) + (beside[stage] + others if together else working[stage]) for stage in working
    }
    pinned, host = _pin(needs, machine, held, max(peaks.values()) if machine.cpu or machine.unified else 0)
    split = Split(held, pinned, chunks)
    return Placement(split, layers, together, kept, tiles, peaks, budget, host, text_layers, at_once, early)


def room_for_vaes(needs: Needs, machine: Machine, stage: Literal["encode", "decode"]) -> Room:
    """For a stage that runs with no job. The weights in `needs` are the blocks that are on the device now."""
    budget, context = _budget(needs, machine)
    tiles = next((count for count in _TILES if not budget or _decoding(needs, count) <= budget - context), 1)
    working = _decoding(needs, tiles) if stage == "decode" else _SLACK * needs.encode_media()
    return replace(room_beside(working, f"to {stage}", needs.weights.resting, needs, machine), tiles=tiles)


def room_beside(working: float, purpose: str, blocks: tuple[int, ...], needs: Needs, machine: Machine) -> Room:
    """Room for `working` bytes, with as many of the resident `blocks` as still fit."""
    budget, context = _budget(needs, machine)
    room = budget - context if budget else math.inf
    if working > room:
        needed, allowed = _rounded_up(working + context), (room + context) / GIB
        raise DoesNotFit(f"This clip needs {needed} GiB of GPU memory {purpose}, and may have {allowed:.1f}.")
    _host_room(needs, machine, 0, working if machine.cpu else 0)
    kept = max(count for count in range(len(blocks) + 1) if sum(blocks[:count]) + working <= room)
    everything = sum(blocks) + working + needs.video_decoder + needs.audio_vae
    return Room(everything <= room, kept, _TILES[0], budget, _text_layers(needs, machine, everything, room))


def _text_layers(needs: Needs, machine: Machine, taken: float, room: float) -> int:
    """How many fit beside the `taken` bytes. A CPU has them in the page cache already."""
    if machine.cpu or not needs.settings.memory.keep_text_encoder:
        return 0
    return int(max(0, min(TEXT_LAYERS, (_TEXT_SHARE * room - taken) / needs.text_layer)))


def _budget(needs: Needs, machine: Machine) -> tuple[int | None, int]:
    """The bytes that a rank may have on its device, and those of them that CUDA and NCCL take."""
    limit = needs.settings.memory.max_gpu
    budget = min(filter(None, (machine.gpu_bytes, limit and limit * GIB)), default=None)
    if machine.unified:  # the GPU has what the process leaves, with the LoRAs of streamed blocks
        process = _process(needs, machine) + needs.host() + needs.config.num_layers * needs.weights.lora
        budget = max(1, min(budget or math.inf, _host_most(needs, machine) / (machine.on_host or 1) - process))
    return None if budget is None else math.ceil(budget), 0 if machine.cpu else gpu_overhead(machine.gpus)


def _process(needs: Needs, machine: Machine) -> int:
    return _INTERPRETER + (0 if machine.cpu else _CUDA_LIBRARIES) + needs.scaled(_BUFFERS)


def _host_most(needs: Needs, machine: Machine) -> float:
    limit = needs.settings.memory.max_host
    return min(filter(None, (machine.host_bytes, limit and limit * GIB)), default=math.inf)


def _host_room(needs: Needs, machine: Machine, own: int, wanted: float) -> float:
    """Host bytes left to each rank after `own`. Raises DoesNotFit if that is less than `wanted`."""
    ranks, most, process = machine.on_host or machine.gpus, _host_most(needs, machine), _process(needs, machine)
    # Python and its libraries count only against a budget that the user set. Otherwise they are no reason to refuse a
    # job: they are loaded already, and can be swapped out.
    room = most / ranks - own - (process if needs.settings.memory.max_host else 0)
    if room < wanted:
        raise DoesNotFit(
            f"This job needs {_rounded_up(ranks * (own + process + wanted))} GiB of host memory, and may have "
            f"{most / GIB:.1f}. Free some, raise --max-host-memory, or make the clip shorter or smaller."
        )
    return room


def _pin(needs: Needs, machine: Machine, resident: int, tensors: int) -> tuple[int, int]:
    """How many blocks each rank pins, and the host bytes that all ranks then use.

    `tensors` is the device's peak if the device uses the host's memory, and otherwise 0.
    """
    limit, weights, ranks = needs.settings.memory.max_host, needs.weights, machine.on_host or machine.gpus
    away, most = weights.resting[resident:], _host_most(needs, machine)
    own = needs.host() + len(away) * weights.lora
    _host_room(needs, machine, own, 0)
    least = ranks * (own + tensors + _process(needs, machine))
    spare = (most if limit and limit * GIB == most else _PINNED_SHARE * most) - least
    sizes = [ranks * sum(away[len(away) - count :]) for count in range(len(away) + 1)]
    pinned = max(count for count, size in enumerate(sizes) if not count or size <= min(spare, machine.pinnable))
    return pinned, least + sizes[pinned]


def _chunkings(needs: Needs) -> Iterable[int]:
    """The numbers of chunks to try. Several ranks split the heads among themselves, and do not chunk as well."""
    return _CHUNKS if needs.gpus == 1 else (1,)


def _decoding(needs: Needs, tiles: int) -> float:
    return needs.video_decoder + _SLACK * (needs.decode(tiles) - needs.video_decoder)


def _stage_minima(needs: Needs) -> dict[str, float]:
    """The fewest bytes of device memory in which each stage can run."""
    sampling = min(_SLACK * needs.denoise(count, True) for count in _chunkings(needs))
    return {
        "reading the prompt and its media": _SLACK * needs.encode(),
        "sampling": min(sampling, needs.blocks(needs.config.num_layers) + _SLACK * needs.denoise(1, False)),
        "decoding": _decoding(needs, 1),
    }


def _least(needs: Needs) -> float:
    return max(_stage_minima(needs).values())


def _advice(needs: Needs, room: int, context: int) -> str:
    stage, least = max(_stage_minima(needs).items(), key=lambda item: item[1])
    geometry, canvas = needs.geometry, needs.canvas
    lengths = range(needs.frames - geometry.chunk_frames, geometry.chunk_frames, -geometry.chunk_frames)
    edges = range(min(canvas.width, canvas.height) - geometry.multiple, 0, -geometry.multiple)
    scale = min(canvas.width, canvas.height)
    smaller = (geometry.snap(canvas.width * edge / scale, canvas.height * edge / scale) for edge in edges)
    options = []
    if frames := next((count for count in lengths if _least(replace(needs, frames=count)) <= room), None):
        options.append(f"--seconds {frames * 10 // FPS / 10:g}")
    if size := next((size for size in smaller if _least(replace(needs, canvas=size)) <= room), None):
        options.append(f"--width {size.width} --height {size.height}")
    if needs.media and _least(replace(needs, media=(), given_rows=0, text_rows=min(needs.text_rows, 2000))) <= room:
        options.append("fewer or smaller references (--reference-short-edge match)")
    advice = (
        f"It would fit with {', or with '.join(options)}." if options else "No shorter or smaller clip alone would fit."
    )
    needed, allowed = _rounded_up(least + context), (room + context) / GIB
    return f"This job needs {needed} GiB of GPU memory for {stage}, and may have {allowed:.1f}. {advice}"


def _rounded_up(nbytes: float) -> float:
    """In GiB, to a tenth."""
    return math.ceil(10 * nbytes / GIB) / 10
