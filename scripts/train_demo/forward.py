"""diffusers' DiT, run on a batch in which each example has its own layout and time. diffusers shares both."""

from collections.abc import Callable

import torch
from diffusers import MiniMaxH3Transformer3DModel
from diffusers.models.transformers.transformer_minimax_h3 import MiniMaxH3Attention, MiniMaxH3TransformerBlock
from torch import Tensor, nn
from torch.nn.functional import rms_norm, scaled_dot_product_attention, silu

from h3.models.dit.modulation import SLOTS, clocks_at
from h3.models.dit.names import MODALITIES
from scripts.train_demo.batches import PADDING, Batch


def block_forward(
    block: MiniMaxH3TransformerBlock, x: Tensor, table: Tensor, slots: Tensor, turns: Tensor, padding: Tensor
) -> Tensor:
    """`table` is (examples, slots, 6 * hidden) and `slots` is one-hot: a product's gradient needs no atomic adds."""
    shift, scale, gate, ff_shift, ff_scale, ff_gate = (slots @ table).chunk(6, -1)
    x = x + gate * _attend(block.attn, block.norm1(x) * (1 + scale.float()) + shift, padding, turns)
    return x + ff_gate * block.ff(block.norm2(x) * (1 + ff_scale.float()) + ff_shift)


def velocities(
    dit: MiniMaxH3Transformer3DModel,
    batch: Batch,
    video_time: Tensor,
    audio_time: Tensor,
    run_block: Callable[..., Tensor] = block_forward,
) -> tuple[Tensor, Tensor]:
    """Of the batch's video rows and audio rows. The times are (examples,)."""
    padding = batch.slots == PADDING
    slots = (batch.slots[..., None] == torch.arange(len(SLOTS), device=padding.device)).float()
    angles = (batch.positions[..., None] * dit.rope.inv_freq).flatten(2)[:, :, None]
    turns = torch.stack([angles.cos(), angles.sin()])

    text = dit.context_embedder(batch.text).float()
    for block in dit.token_refiner.refiner_blocks:
        text = text + _attend(block.attn, block.norm1(text), padding[:, : text.shape[1]])
        text = text + block.ff(block.norm2(text))

    with torch.autocast(padding.device.type, enabled=False):  # these layers are float32 in the release too
        times = dit.time_proj(clocks_at(video_time, audio_time).flatten())
        embedded = silu(dit.time_embedder(times)).unflatten(0, (len(slots), -1))
        embedded = torch.stack([embedded[:, clock] for clock, _ in SLOTS], 1)
        given = torch.cat([dit.proj_in(batch.given), dit.audio_proj_in(batch.given_audio)], 1)
        audio, video = dit.audio_proj_in(batch.audio), dit.proj_in(batch.video)
    x = torch.cat([dit.token_refiner.final_norm(text), given, audio, video], 1)

    modalities = torch.stack([torch.eye(MODALITIES, device=x.device)[modality] for _, modality in SLOTS])[..., None]
    for block in dit.transformer_blocks:
        table = (block.adaln_proj.linear(embedded).unflatten(2, (MODALITIES, -1)) * modalities).sum(2)
        x = run_block(block, x, table, slots, turns, padding)

    with torch.autocast(padding.device.type, enabled=False):
        shift, scale = (slots @ dit.norm_out.linear(embedded)).chunk(2, -1)
        x = dit.norm_out.norm(x) * (1 + scale) + shift
        audio, video = batch.generated(x)
        return dit.proj_out(video), dit.audio_proj_out(audio)


def silence_last_channel(dit: MiniMaxH3Transformer3DModel) -> None:
    """Make the model, as diffusers and h3 run it, what `velocities` has trained."""
    for name, gain in dit.named_parameters():
        if name.endswith(("norm_q.weight", "norm_k.weight")):
            gain.data[-1] = 0


def _attend(attn: MiniMaxH3Attention, x: Tensor, padding: Tensor, turns: Tensor | None = None) -> Tensor:
    """A mask would rule out the fast kernels. So each head's last channel is given up, to push padded keys away."""
    q, k, v = (layer(x).unflatten(-1, (attn.heads, -1)) for layer in (attn.to_q, attn.to_k, attn.to_v))
    last = torch.arange(q.shape[-1], device=x.device) == q.shape[-1] - 1

    def prepare(x: Tensor, norm: nn.RMSNorm, mark: Tensor | float) -> Tensor:
        x = rms_norm(x.float(), norm.normalized_shape, norm.weight, norm.eps)
        if turns is not None:
            (cos, sin), width = turns, turns.shape[-1]
            a, b, rest = x.tensor_split([width, 2 * width], -1)
            x = torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1)
        return torch.where(last, mark, x).to(v.dtype).transpose(1, 2)

    q, k = prepare(q, attn.norm_q, 32.0), prepare(k, attn.norm_k, -64.0 * padding[..., None, None])
    return attn.to_out[0](scaled_dot_product_attention(q, k, v.transpose(1, 2)).transpose(1, 2).flatten(2))
