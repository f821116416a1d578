"""A bucket's clips and prompts, encoded once and kept on the device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

import torch
from diffusers import AutoencoderKLMiniMaxH3, AutoencoderKLMiniMaxH3Audio
from torch import Tensor
from torch.nn.functional import pad

from h3.bench.toy.render import pixels, portrait, samples
from h3.bench.toy.scene import Scene, any_ground
from h3.core.geometry import FPS
from h3.core.layout import Given, build_layout
from h3.latents import to_rows
from h3.models.dit.modulation import slots_of
from scripts.train_demo.batches import PADDING, Batch
from scripts.train_demo.editing import with_clip, with_held, with_pictures
from scripts.train_demo.examples import Roles, draw_editing_scene, draw_example, picture_size
from scripts.train_demo.plan import GEOMETRY, SQUARE, Bucket, Plan
from scripts.train_demo.text import Reader
from scripts.train_demo.vaes import encode_audio, encode_video, normalised

_FRAMES_AT_ONCE, _PROMPTS_AT_ONCE = 4096, 4096
_GUIDES = 12  # frames of each clip that are also encoded alone, to be pinned as pictures


@dataclass(frozen=True)
class Encoders:
    reader: Reader
    video: AutoencoderKLMiniMaxH3
    audio: AutoencoderKLMiniMaxH3Audio


class Pool:
    @torch.no_grad()
    def __init__(self, plan: Plan, bucket: Bucket, encoders: Encoders) -> None:
        self.bucket, self._plan, self._encoders = bucket, plan, encoders
        rng = plan.seeded(bucket)
        drawn = [draw_editing_scene(bucket, rng) for _ in range(bucket.clips)]
        self.examples = [
            draw_example(*clip, bucket.frames, rng) for clip in drawn for _ in range(plan.prompts_per_clip)
        ]

        scenes, size = [scene for scene, _ in drawn], int(_FRAMES_AT_ONCE / bucket.frames / bucket.scale**2)
        parts = [self._encode(scenes[first : first + size], rng) for first in range(0, len(scenes), size)]
        self._video, self._audio, self._stills, self._guides, self._guide_frames = map(
            torch.cat, zip(*parts, strict=True)
        )

        starts = range(0, len(self.examples), _PROMPTS_AT_ONCE)
        read = [encoders.reader(self.examples[n : n + _PROMPTS_AT_ONCE], bucket.canvas) for n in starts]
        longest = max(rows.shape[1] for rows, _ in read)
        self._text = torch.cat([pad(rows.half(), (0, 0, 0, longest - rows.shape[1])) for rows, _ in read])

        # Examples with the same pictures and length share a layout.
        kinds = [own for _, some in read for own in some]
        keys = [(example.roles, len(own)) for example, own in zip(self.examples, kinds, strict=True)]
        distinct = dict(zip(keys, kinds, strict=True))
        numbers = {key: number for number, key in enumerate(distinct)}
        self._layout = torch.tensor([numbers[key] for key in keys], device=plan.device)
        columns = zip(*(self._lay_out(roles, own) for (roles, _), own in distinct.items()), strict=True)
        self._slots, self._positions, self._given = (torch.stack(column).to(plan.device) for column in columns)

    def draw(self) -> Batch:
        bucket = self.bucket
        examples = torch.randint(len(self.examples), (bucket.batch,), device=self._plan.device)
        batch, clips = self.batch(examples), examples // self._plan.prompts_per_clip
        grid = GEOMETRY.grid(bucket.canvas, GEOMETRY.latent_frames(bucket.frames))
        if bucket.task == "pictures":
            chosen = clips[:, None], torch.randint(_GUIDES, (bucket.batch, 2), device=clips.device)
            return with_pictures(batch, self._guides[chosen].float(), self._guide_frames[chosen])
        return with_clip(batch, grid) if bucket.task == "clip" else with_held(batch, grid) if bucket.task else batch

    def batch(self, examples: Tensor) -> Batch:
        clips, layouts = examples // self._plan.prompts_per_clip, self._layout[examples]
        given = self._stills[clips[:, None], self._given[layouts]]
        rows = (
            x.float()
            for x in (self._text[examples], given, self._audio[clips, :0], self._audio[clips], self._video[clips])
        )
        return Batch(*rows, slots=self._slots[layouts], positions=self._positions[layouts])  # type: ignore[misc]

    def _encode(self, scenes: Sequence[Scene], rng: Random) -> tuple[Tensor, ...]:
        """Rows of the video, the sound, three stills (first frame, last, portrait) and guides; the guides' frames."""
        bucket, device, vae, audio_vae = self.bucket, self._plan.device, self._encoders.video, self._encoders.audio

        def rows(frames: Tensor) -> Tensor:
            with torch.autocast(device.type, torch.float16, enabled=device.type == "cuda"):
                latents = encode_video(vae, frames)
            return torch.vmap(lambda one: to_rows(one, GEOMETRY.patch))(normalised(vae, latents)).half()

        times = torch.arange(bucket.frames, device=device)[None] / FPS
        frames = pixels(scenes, bucket.canvas, times)
        sitters = [replace(s, ground=any_ground(s.rgb, rng)) if rng.random() < 0.6 else s for s in scenes]
        portraits = pixels([portrait(scene, SQUARE, rng.uniform(0.3, 0.95)) for scene in sitters], SQUARE, times[:, :1])
        stills = torch.cat([rows(frames[:, :, :1]), rows(frames[:, :, -1:]), rows(portraits)], 1)

        sounds = samples(scenes, GEOMETRY.audio_latents(bucket.frames) * GEOMETRY.audio_hop, device)
        audio = normalised(audio_vae, encode_audio(audio_vae, sounds)).mT
        guides = guide_frames = torch.empty(0, device=device)
        if bucket.task == "pictures":
            guide_frames = torch.randint(bucket.frames, (len(scenes), _GUIDES), device=device)
            pictures = pixels(scenes, bucket.canvas, guide_frames / FPS).transpose(1, 2).flatten(0, 1)
            guides = rows(pictures[:, :, None]).unflatten(0, guide_frames.shape)
        return rows(frames), audio.reshape(len(scenes), -1, audio.shape[-1]).half(), stills, guides, guide_frames

    def _lay_out(self, roles: Roles, kinds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Slots, positions, and which rows of the stills are given."""
        canvas, frames = self.bucket.canvas, self.bucket.frames
        given = [Given(role, GEOMETRY.grid(picture_size(role, canvas))) for role in roles]  # type: ignore[arg-type]
        grid = GEOMETRY.grid(canvas, GEOMETRY.latent_frames(frames))
        layout = build_layout(kinds, given, grid, GEOMETRY.audio_latents(frames))

        area = grid[1] * grid[2]
        stills = torch.arange(self._stills.shape[1]).tensor_split([area, 2 * area])
        taken = torch.cat([kinds[:0], *(stills[("first", "last", "picture").index(role)] for role in roles)])
        text_room, generated = self._text.shape[1], self._audio.shape[1] + self._video.shape[1]
        places = torch.cat(
            [
                torch.arange(len(kinds)),
                text_room + torch.arange(len(taken)),
                text_room + 2 * area + torch.arange(generated),
            ]
        )
        slots = torch.full((text_room + 2 * area + generated,), PADDING).index_copy(
            0, places, slots_of(layout.kinds).long()
        )
        positions = torch.zeros(len(slots), 3).index_copy(0, places, layout.positions.float())
        return slots, positions, pad(taken, (0, 2 * area - len(taken)))
