"""vllm-omni's own sampling loop over diffusers' DiT, on a CPU: an independent check of guides, masks and samplers.

What their source (0.32.0rc1) does. Each stream has its own sigma s; t = 1 - s, x is the state and v the velocity.

Held rows
    A mask value r belongs to a latent cell (for sound, to a latent of one channel); 1 is "generate". A row's m is the
    largest r in its 2x2 patch, rounded up to a multiple of 1/256. With source z and anchor a:
        input     u = m x + (1 - m) a
        time      min(1 - m s, cap), where cap is max(t_video, 0.999) for the picture and 1 for sound
        estimate  D = r (u + m s v) + (1 - r) z
    The sampler steps x, not u, with D. So x starts as noise in held rows too, and is z only after the last step.
    A held row keeps its place and its modality. Text rows always have t_video.
The anchor's noise
    For the picture a = 0.999 z + 0.001 x0, fixed for the run. x0 is the state that the loop starts from, in the same
    cells: no new noise is drawn. For sound a = z.
Strength
    Of N steps the last max(1, round(strength N)) run, with Python's round (halves go to the even number). Both streams
    start at that index, from x0 = (1 - s) z + s noise at their own s. A multistep sampler starts with no history.
    Their server refuses strength with a mask. The code below that check runs, and its anchor then uses this x0.
Guides
    Rows run: text; guides in the order given, each its picture and then its sound; references, each its sound and then
    its picture; target sound (left, then right); target picture. The target's origin O is the number of text rows,
    plus 1 for a reference picture, the latents of a reference sound, and the longer stream of a reference video.
    A guide at frame f starts at O + 5 f / 3, unrounded, and does not move O. A clip restarts the 1, 4, 4, 4, 4 spacing,
    and sound latents are 1 apart. Keyframes become guides after the others. Given pictures have the time
    max(t_video, 0.999) and hold 0.999 z + 0.001 noise, each from a new generator with the request's seed; given sound
    is clean, at time 1. Their server refuses guides with a mask or a driving sound, but the code below it runs them.
A continuation window
    The last window's tail lies at O and does not move it. Its rows come after the references, sound first, and its
    picture is noised like any given one. The offset, 5/3 of the window's first frame, is added to the RoPE time of
    every sound row (target, tail, guide, reference), of the target picture, and of every clip (tail, guide, reference).
    Text and stills stay: also a still *guide*, which would then be in the wrong place. Their server refuses guides with
    windows. With a prompt for each window, the clock of references and target starts at the longest prompt's length.
A driving sound
    It replaces the target sound's noise, has time 1, and is written back after every step. It adds no rows. A short
    track is padded with zero latents, in each channel. That equals a sound mask of 0, except in x between steps.
"""

import functools

import torch

from tests.support.checkpoints import USUAL
from tests.support.vllm_omni_source import their_code, their_pipeline_class

PATCH = (1, 2, 2)

# For `write_checkpoint`. Their code is written for 24 picture channels and 32 sound channels.
RELEASED_CHANNELS = USUAL | {
    "transformer": {
        "in_channels": 24,
        "audio_in_channels": 32,
        "hidden_size": 48,
        "attention_head_dim": 32,
        "rope_freq_dim": 4,
        "ffn_dim": 64,
    },
    "vae": {"latent_channels": 24, "decoder_num_layers": 1},
    "audio_vae": {"latent_channels": 32},
}


def their_loop(
    dit,
    *,
    text,
    video_noise,
    audio_noise,
    video_sigmas,
    audio_sigmas,
    sampler="euler",
    text_kinds=None,
    references=(),
    guides=(),
    video_source=None,
    video_mask=None,
    audio_source=None,
    audio_mask=None,
    strength=None,
    driving_sound=None,
    tail=None,
    time_offset=0.0,
    longest_text=None,
):
    """The sampled (video, audio). Every video is (24, t, h, w), and every audio (2, latents, 32).

    dit            diffusers' MiniMaxH3Transformer3DModel, in float32
    text           (rows, text_dim); `text_kinds` is h3's (rows,), and says which rows are views of pictures
    *_sigmas       the whole schedule, down to 0
    sampler        "euler" or "res_multistep"
    references     [(video or None, audio or None)]; a video of one latent frame with no sound is a picture
    guides         [(frame, video or None, audio or None)]; frame -1 is the last
    *_mask         (t, h, w) and (2, latents), from 0 (keep the source) to 1 (generate)
    strength       starts part of the way down the schedule, from both sources
    driving_sound  audio of the target's length
    tail           (video, audio) that ends the window before this one
    time_offset    in RoPE units: 5/3 of the window's first frame
    longest_text   the rows of the longest prompt of all windows

    The videos of references, guides and the tail come with their trace of noise already added, since h3 draws its
    noise in another order.
    """
    code, pipeline = their_code(), _pipeline()
    _, t, h, w = video_noise.shape
    frames = sum((1, 4, 4, 4, 4)[index % 5] for index in range(t))
    sizes = {"latent_t": t, "latent_h": h, "latent_w": w, "audio_t": audio_noise.shape[1]}

    def video_rows(video):
        return code.minimax_h3_patchify_video_latent(video[None], patch_size=PATCH)

    edits = {}
    if video_mask is not None:
        masks = code.minimax_h3_video_edit_masks(video_mask.float().contiguous(), latent_t=t, latent_h=h, latent_w=w)
        edits |= _edit("video", video_rows(video_source), masks)
    if audio_mask is not None:
        masks = code.minimax_h3_audio_edit_masks(audio_mask.float().contiguous(), audio_t=sizes["audio_t"])
        edits |= _edit("audio", audio_source.flatten(0, 1), masks)
    if strength is not None:
        edits["init_latents"] = video_source[None], audio_source.transpose(1, 2)
        edits["refine"] = code.MiniMaxH3LatentRefineSpec(strength)

    tails = [tail] if tail else []
    given = [*(guide[1:] for guide in guides), *references, *tails]
    videos = [video for video, _ in given if video is not None]
    sounds = [audio for _, audio in given if audio is not None]
    inputs = pipeline._build_denoise_inputs(
        task="ref2va" if given or time_offset or longest_text else "t2va",  # picks the layout function, not weights
        text_embeddings=text,
        text_tags=torch.ones(len(text), dtype=torch.long) if text_kinds is None else (text_kinds == 0).long(),
        num_frames=frames,
        **sizes,
        sampler=sampler,
        num_steps=len(video_sigmas) - 1,
        video_shift=video_sigmas,
        audio_shift=audio_sigmas,
        precomputed_initial_noise=(video_rows(video_noise), audio_noise.flatten(0, 1)),
        guide_blocks=[_block(*pair) | {"frame_index": f + frames if f < 0 else f} for f, *pair in guides],
        ref_blocks=[_block(*pair) for pair in references]
        + [_block(*pair) | {"kind": "latent_guide"} for pair in tails],
        visual_condition=torch.cat([video_rows(video) for video in videos]) if videos else None,
        visual_condition_shapes=[video.shape[1:] for video in videos],
        audio_condition=torch.cat([audio.flatten(0, 1) for audio in sounds]) if sounds else None,
        audio_condition_lengths=[audio.shape[1] for audio in sounds],
        locked_audio_rows=None if driving_sound is None else driving_sound.flatten(0, 1),
        temporal_offset=time_offset,
        media_time_origin=longest_text,
        **edits,
        **dict.fromkeys(("seed", "base_schedule", "visual_condition_shape", "ref_audio_t")),
    )
    rows = code.minimax_h3_denoise_loop(
        model=functools.partial(_forward, dit),
        positive=inputs["branch"],
        initial_video_rows=inputs["video_rows"],
        initial_audio_rows=inputs["audio_rows"],
        keyframe_cond_rows=inputs["cond_anchor"],
        audio_ref_rows=inputs["audio_anchor"],
        device=pipeline.device,
        **{name: inputs[name] for name in ("sampler", "sigmas_video", "sigmas_audio", "video_edit", "audio_edit")},
    )
    video, audio = pipeline._unpack_denoised_rows(inputs["branch"], *rows, **sizes)
    return video[0], audio.transpose(1, 2)


def plan_continuation_windows(total_frames, window_frames, overlap_frames):
    """Their windows: each has start, end and overlap in frames, and audio_start, audio_end and overlap_audio_t."""
    return their_code().plan_continuation_windows(total_frames, window_frames, overlap_frames)


@functools.cache
def _pipeline():
    """Their code around the loop, except that the caller gives the sigmas and noises the given pictures."""
    replaced = {
        "minimax_h3_time_shift_sigmas": lambda shift_scale, **_: list(shift_scale),
        "minimax_h3_imgvid_cond_noise_aug_rows": lambda rows, **_: rows,
        "minimax_h3_audio_cond_noise_aug_rows": lambda rows, **_: rows,
    }
    pipeline = their_pipeline_class(("_build_denoise_inputs", "_renoise_rows", "_unpack_denoised_rows"), replaced)()
    pipeline.device = torch.device("cpu")
    return pipeline


def _block(video, audio):
    """Their description of one reference or guide."""
    latents = 0 if audio is None else audio.shape[1]
    if video is None:
        return {"kind": "audio", "ref_audio_t": latents}
    _, t, h, w = video.shape
    kind = "video_audio" if latents else "video" if t > 1 else "image"
    return {"kind": kind, "ref_audio_t": latents, "latent_t": t, "latent_h": h, "latent_w": w}


def _edit(stream, source_rows, masks):
    return {
        f"{stream}_edit_clean_rows": source_rows,
        f"{stream}_edit_mask_rows": masks.model_mask_rows,
        f"{stream}_edit_restore_mask_rows": masks.restore_mask_rows,
    }


def _forward(dit, *, x, audio_x, prompt_embeds, unique_timesteps, inverse_indices, token_tags, **packed):
    """Their DiT's call, answered by diffusers' DiT. They pad the sequence to a multiple of 64 rows; it does not."""
    used = packed["packed_seq_params"]["max_seqlen_q"]
    video, audio, text = (packed[f"{name}_pos_info"]["position_ids"] for name in ("img", "audio", "text"))
    velocities = dit(
        hidden_states=x[:, video],
        audio_hidden_states=audio_x[:, audio],
        encoder_hidden_states=prompt_embeds[None],
        timestep=unique_timesteps,
        timestep_indices=inverse_indices[:used],
        token_tags=token_tags[:used],
        position_ids=packed["img_position_ids"][0, :used],
        video_indices=video,
        audio_indices=audio,
        text_indices=text,
        return_dict=False,
    )
    return [velocity[0] for velocity in velocities]
