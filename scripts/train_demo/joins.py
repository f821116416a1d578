"""The sound's decoder, trained further for films. The encoder stays, so the DiT's latents keep their meaning."""

from random import Random

from diffusers import AutoencoderKLMiniMaxH3Audio
from torch import Tensor

from h3.bench.toy.render import samples
from scripts.train_demo import vaes
from scripts.train_demo.examples import draw_scene
from scripts.train_demo.loop import fit
from scripts.train_demo.plan import GEOMETRY, Plan

_SOUNDS, _LATENTS = 6, 24  # in a batch, and in each sound
_EDGE = 3  # latents at a sound's end that differ from those of a longer one
_NOISE_SHARE = 0.4  # of the first training's noise, which would hide that difference


def train(plan: Plan) -> AutoencoderKLMiniMaxH3Audio:
    """A clip's last latents also encode the silence after it. Read as any others, they make a join 7% too loud."""
    vae = AutoencoderKLMiniMaxH3Audio.from_pretrained(plan.model / "audio_vae").to(plan.device).requires_grad_(False)
    vae.decoder.requires_grad_(True)
    hop = GEOMETRY.audio_hop

    def loss(rng: Random, progress: float) -> Tensor:
        whole = samples([draw_scene(rng)[0] for _ in range(_SOUNDS)], (40 + _LATENTS) * hop, plan.device)
        sound = whole.narrow(2, rng.randrange(40) * hop, _LATENTS * hop)
        latents = vaes.encode_audio(vae, sound)
        for join in range(rng.randint(4, 10), _LATENTS + 1, 7):
            latents[..., join - _EDGE : join] = vaes.encode_audio(vae, sound[..., : join * hop])[..., -_EDGE:]
        noisy = latents.lerp(vaes.shaken(latents), _NOISE_SHARE)
        return vaes.penalty(vae.decode(noisy).sample.view_as(sound) - sound)

    fit(plan, "joins", vae, loss, lr=3e-3)
    return vae
