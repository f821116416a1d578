"""AdaLN's shifts, scales and gates, computed ahead for every step.

The AdaLN layers are 13B of the 33B parameters, and their only input is the time. So they run once for a schedule, and
their weights never stay on the device.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import silu

from h3.checkpoint.model_configs import DitConfig
from h3.checkpoint.naming import TIME_TABLE
from h3.core.layout import Kind
from h3.core.schedule import GIVEN_TIME, Schedule
from h3.events import Advance
from h3.models.dit.load import Loader
from h3.models.dit.names import MODALITIES, block_prefix

# Rows differ in their time, which is 1 - sigma: the picture and the sound follow their own schedules, given pictures
# stay at GIVEN_TIME, and given sound at 1. Each such sequence of times over the steps is a "clock". Rows with the same
# clock and modality get the same AdaLN values, and so share one entry of the tables, a "slot".
_VIDEO_CLOCK, _AUDIO_CLOCK, _GIVEN_CLOCK, _CLEAN_CLOCK = range(4)
_VIDEO, _TEXT, _AUDIO = range(MODALITIES)
_SLOT_OF = {
    Kind.TEXT: (_VIDEO_CLOCK, _TEXT),
    Kind.TEXT_PICTURE: (_VIDEO_CLOCK, _VIDEO),
    Kind.TEXT_VIDEO: (_VIDEO_CLOCK, _VIDEO),
    Kind.GIVEN_PICTURE: (_GIVEN_CLOCK, _VIDEO),
    Kind.GIVEN_VIDEO: (_GIVEN_CLOCK, _VIDEO),
    Kind.GIVEN_AUDIO: (_CLEAN_CLOCK, _AUDIO),
    Kind.AUDIO: (_AUDIO_CLOCK, _AUDIO),
    Kind.VIDEO: (_VIDEO_CLOCK, _VIDEO),
}
SLOTS = sorted(set(_SLOT_OF.values()))

# A held row is one that an edit keeps, and it uses the slot of given media. A partly held row has a share m between 0
# and 1, and the time 1 - m * sigma. Each distinct share needs one more slot, called soft.
Soft = tuple[tuple[Kind, float], ...]  # each such slot's stream and share
_WHEN_HELD = {Kind.VIDEO: Kind.GIVEN_VIDEO, Kind.AUDIO: Kind.GIVEN_AUDIO}


@dataclass(frozen=True)
class Tables:
    """In host memory; a step's 16 MB go to the device when it runs."""

    blocks: Tensor  # (steps, layers, 6, slots, hidden): shift, scale and gate of attention, then of the MLP
    final: Tensor  # (steps, 2, slots, hidden): shift and scale


def slots_of(kinds: Tensor) -> Tensor:
    """int32 (rows,): each row's slot."""
    return torch.tensor([SLOTS.index(_SLOT_OF[kind]) for kind in Kind], dtype=torch.int32)[kinds]


def soft_levels(shares: Tensor) -> list[float]:
    """The distinct shares strictly between 0 and 1. Each needs a slot of its own."""
    return [share for share in shares.unique().tolist() if 0 < share < 1]


def slots_with_held(kinds: Tensor, shares: Mapping[Kind, Tensor]) -> tuple[Tensor, Soft]:
    """As `slots_of`, where `shares` has a value for each row of a stream: 0 if held, 1 if free, or between."""
    slots = slots_of(kinds)
    soft: list[tuple[Kind, float]] = []
    for kind, share in shares.items():
        own = slots[kinds == kind]
        own[share == 0] = SLOTS.index(_SLOT_OF[_WHEN_HELD[kind]])
        for level in soft_levels(share):
            own[share == level] = len(SLOTS) + len(soft)
            soft.append((kind, level))
        slots[kinds == kind] = own
    return slots, tuple(soft)


def clocks_at(video: Tensor, audio: Tensor) -> Tensor:
    """(steps, 4): the time on each clock at each step, from the (steps,) times of the picture and the sound."""
    return torch.stack([video, audio, video.clamp_min(GIVEN_TIME), torch.ones_like(video)], dim=1)


def tabulate(config: DitConfig, loader: Loader, schedule: Schedule, advance: Advance, soft: Soft = ()) -> Tables:
    """Calls `advance` with each number of layers done. A run after the first finds a short schedule's on disk."""
    made: list[Tables] = []

    def make() -> dict[str, Tensor]:
        made.append(_compute(config, loader, schedule, advance, soft))
        return vars(made[0])

    found = loader.results(make, "AdaLN", schedule, soft)
    if made:
        return made[0]
    advance(config.num_layers)
    return Tables(
        **{name: table.pin_memory() if loader.device.type == "cuda" else table for name, table in found.items()}
    )


def _compute(config: DitConfig, loader: Loader, schedule: Schedule, advance: Advance, soft: Soft) -> Tables:
    clocks = clocks_at(*(1 - torch.tensor(sigmas[:-1]) for sigmas in (schedule.video, schedule.audio)))
    slots = list(SLOTS)
    for kind, share in soft:
        sigmas, latest = (schedule.video, _GIVEN_CLOCK) if kind == Kind.VIDEO else (schedule.audio, _CLEAN_CLOCK)
        slots.append((clocks.shape[1], _SLOT_OF[kind][1]))
        clocks = torch.column_stack([clocks, (1 - share * torch.tensor(sigmas[:-1])).minimum(clocks[:, latest])])
    project = _projections(config, loader, clocks.to(loader.device))
    slot_clocks, slot_modalities = map(list, zip(*slots, strict=True))

    def table(*shape: int) -> Tensor:
        pinned = loader.device.type == "cuda"
        return torch.empty(
            schedule.steps, *shape, len(slots), config.hidden_size, dtype=loader.dtype, pin_memory=pinned
        )

    blocks, final = table(config.num_layers, 6), table(2)
    for layer in range(config.num_layers):
        rows = project(f"{block_prefix(layer)}adaln_proj.linear").unflatten(2, (MODALITIES, 6, -1))
        blocks[:, layer] = rows[:, slot_clocks, slot_modalities].transpose(1, 2)
        advance(1)
    final.copy_(project("norm_out.linear").unflatten(2, (2, -1))[:, slot_clocks].transpose(1, 2))
    return Tables(blocks, final)


def _projections(config: DitConfig, loader: Loader, times: Tensor) -> Callable[[str], Tensor]:
    """From the name of an AdaLN layer to its output for `times`, which is (steps, clocks)."""
    if not loader.pruned:
        embedded = silu(_embed_times(config, loader, times)).to(loader.dtype)
        return lambda name: loader.linear(name)(embedded)

    # A pruned DiT has a table in place of the time embedder: a short vector for each of many evenly spaced times, with
    # the SiLU already applied. It is interpolated in float32.
    table = loader.tensor(TIME_TABLE, torch.float32)
    place = times * (len(table) - 1)
    below = place.long().clamp(max=len(table) - 2)
    coordinates = torch.lerp(table[below], table[below + 1], (place - below)[..., None])
    if loader.time_embedder is None:
        return lambda name: loader.linear(name, torch.float32)(coordinates)

    # A LoRA trained on the unpruned DiT expects that model's time embedding, not the table's short vectors. So its
    # change is computed from the unpruned time embedder, and added.
    embedded = silu(_embed_times(config, replace(loader, tensors=loader.time_embedder), times))

    def project(name: str) -> Tensor:
        rows = loader.linear(name, torch.float32)(coordinates)
        change = loader.adapters.low_rank([name], (rows.shape[-1], embedded.shape[-1]), rows.device, rows.dtype)
        return rows + embedded @ change.down.T @ change.up.T if change else rows

    return project


def _embed_times(config: DitConfig, loader: Loader, times: Tensor) -> Tensor:
    """In float32, as in the checkpoint: bfloat16 could not tell 0.999 from 1."""
    half = config.freq_dim // 2
    angles = times[..., None] * torch.exp(-math.log(10_000) * torch.arange(half, device=times.device) / half)
    first, second = (loader.linear(f"time_embedder.linear_{n}", torch.float32) for n in (1, 2))
    return second(silu(first(torch.cat([angles.cos(), angles.sin()], dim=-1))))
