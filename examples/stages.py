"""`generate` taken apart: plan, sample, keep the latents, make their second half again, and decode.

It runs on any CPU with the demo model. For real clips, take "demo" out and write your own prompt.
"""

import torch

import h3

pipe = h3.Pipeline.from_pretrained("demo")
request = h3.Request(prompt="A red ball bounces to the right with a low tone", seed=0)

# Planning makes every check and fills in every default. It reads no weights.
job = pipe.plan(request)
print(job.summary)

# Sampling is the slow part, and its result is small enough to keep.
latents = pipe.sample(job)
latents.save("ball.latents.safetensors")
print("Picture", tuple(latents.video.shape), "and sound", tuple(latents.audio.shape))

# Decoding needs only the VAEs, so it can happen later, or on another machine.
pipe.decode(h3.Latents.load("ball.latents.safetensors"), output="ball.mp4")

# Sampling can also start from latents. In a mask, 1 makes a cell again and 0 holds it.
frames = latents.video.shape[1]
second_half = (torch.arange(frames) >= frames // 2).float().view(frames, 1, 1)
start = h3.LatentState(latents, video_mask=second_half, audio_mask=0)
varied = pipe.sample(request.replace(seed=1), start)
pipe.decode(varied, output="varied.mp4")

held = torch.equal(varied.video[:, : frames // 2], latents.video[:, : frames // 2])
print(f"Wrote ball.mp4 and varied.mp4. Their first halves have {'the same' if held else 'different'} latents.")
