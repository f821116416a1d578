"""Turn a plain batch into one with guides or held rows, as h3 lays them out. Each example draws its own."""

from dataclasses import replace

import torch
from torch import Tensor

from h3.core.layout import Grid, Kind
from h3.core.timeline import FRAME_TIME, sound_at
from h3.models.dit.modulation import slots_of
from scripts.train_demo.batches import PADDING, Batch
from scripts.train_demo.plan import GEOMETRY

GIVEN_VIDEO, GIVEN_AUDIO = slots_of(torch.tensor([Kind.GIVEN_VIDEO, Kind.GIVEN_AUDIO])).tolist()

_GUIDE_FRAMES = 22


def with_pictures(batch: Batch, stills: Tensor, frames: Tensor) -> Batch:
    """`stills` (examples, 2, rows, channels * 4) are pinned at `frames` (examples, 2). Most get only one."""
    count, area = len(stills), stills.shape[2]
    positions = batch.generated(batch.positions)[1][:, None, :area].repeat(1, 2, 1, 1)
    positions[..., 0] += frames[..., None] * FRAME_TIME
    used = _chance(batch, torch.tensor([1, 0.3], device=stills.device), 2)[..., None].expand(count, 2, area)
    slots = torch.where(used, GIVEN_VIDEO, PADDING)
    return _with_given(batch, stills.flatten(1, 2), batch.given_audio, slots.flatten(1), positions.flatten(1, 2))


def with_clip(batch: Batch, grid: Grid) -> Batch:
    """22 frames and their sound, mostly at the start, as a film's later windows have them. Some lack one of the two."""
    device, area, latents = batch.video.device, grid[1] * grid[2], batch.audio.shape[1] // 2
    each = torch.arange(len(batch.video), device=device)[:, None]
    chunk = torch.randint(grid[0] // GEOMETRY.chunk_latents, each.shape, device=device) * _chance(batch, 0.25)
    video = chunk * GEOMETRY.chunk_latents * area + torch.arange(
        GEOMETRY.latent_frames(_GUIDE_FRAMES) * area, device=device
    )
    left = (chunk * GEOMETRY.chunk_frames * FRAME_TIME).round().long() + torch.arange(
        sound_at(_GUIDE_FRAMES), device=device
    )
    left = left.clamp(max=latents - 1)
    audio = torch.cat([left, left + latents], 1)

    audio_places, video_places = batch.generated(batch.positions)
    silent = _chance(batch, 0.1)
    blind = _chance(batch, 0.1) & ~silent
    slots = [
        torch.where(blind, PADDING, GIVEN_VIDEO).expand_as(video),
        torch.where(silent, PADDING, GIVEN_AUDIO).expand_as(audio),
    ]
    positions = torch.cat([video_places[each, video], audio_places[each, audio]], 1)
    return _with_given(batch, batch.video[each, video], batch.audio[each, audio], torch.cat(slots, 1), positions)


def with_held(batch: Batch, grid: Grid) -> Batch:
    """A retake of a span or a region, the picture made to a sound, or the sound made to a picture."""
    count, device = len(batch.video), batch.video.device
    audio_places, video_places = batch.generated(batch.positions)
    start, length = audio_places[:, :1, 0], batch.audio.shape[1] // 2

    def inside(values: Tensor) -> Tensor:
        """Whether values from 0 to 1 lie in a span that each example draws. Some spans reach an end."""
        ends = (1.3 * torch.rand(count, 2, device=device) - 0.15).sort(1).values
        return (values >= ends[:, :1] - 0.05) & (values <= ends[:, 1:] + 0.05)

    times = torch.cat([audio_places[..., 0], video_places[..., 0]], 1)
    heard, seen = inside((times - start) / length).tensor_split([2 * length], 1)
    row = torch.arange(batch.video.shape[1], device=device)
    region = inside(row % grid[2] / grid[2]) & inside(row // grid[2] % grid[1] / grid[1])
    track_ends = torch.where(_chance(batch, 0.3), torch.rand(count, 1, device=device), 2).clamp(min=0.1)

    kind = torch.randint(10, (count, 1), device=device)
    retake, masked, to_sound = kind < 4, kind == 4, (kind > 4) & (kind < 9)
    free_video = (retake & seen) | (masked & region) | to_sound
    free_audio = (
        (retake & heard & _chance(batch, 0.7))
        | (to_sound & (times[:, : 2 * length] - start > track_ends * length))
        | (kind == 9)
    )
    slots = batch.slots.clone()
    audio_slots, video_slots = batch.generated(slots)
    audio_slots.masked_fill_(~free_audio, GIVEN_AUDIO)
    video_slots.masked_fill_(~free_video, GIVEN_VIDEO)
    return replace(batch, slots=slots)


def _chance(batch: Batch, share: float | Tensor, columns: int = 1) -> Tensor:
    return torch.rand(len(batch.video), columns, device=batch.video.device) < share


def _with_given(batch: Batch, video: Tensor, audio: Tensor, slots: Tensor, positions: Tensor) -> Batch:
    """`slots` and `positions` are those of the `video` rows and then the `audio` rows."""
    at = batch.text.shape[1] + batch.given.shape[1]

    def inserted(rows: Tensor, new: Tensor) -> Tensor:
        return torch.cat([rows[:, :at], new, rows[:, at:]], 1)

    return replace(
        batch,
        given=torch.cat([batch.given, video], 1),
        given_audio=audio,
        slots=inserted(batch.slots, slots),
        positions=inserted(batch.positions, positions),
    )
