"""A sampler of your own, beside the model's. It runs on any CPU with the demo model."""

import torch

import h3


def two_step(step: h3.Step) -> torch.Tensor:
    """Euler's step, towards a clean clip that is extrapolated from the last two estimates.

    h3 calls this for the picture and then for the sound, once a step. It returns the latents at `step.next_sigma`.
    """
    clean = step.estimate
    if step.earlier and step.next_sigma:
        last_stride = step.sigmas[step.index - 1] - step.sigma
        clean = clean + (clean - step.earlier[0]) * (step.sigma - step.next_sigma) / (2 * last_stride)
    return torch.lerp(clean, step.x, step.next_sigma / step.sigma)


pipe = h3.Pipeline.from_pretrained("demo")
request = h3.Request(prompt="A blue square moves to the left with a high tone", steps=6, seed=0)

euler = pipe.generate(request, output="euler.mp4")
own = pipe.generate(request.replace(sampler=two_step), output="own.mp4")

difference = abs(own.frames.astype(float) - euler.frames).mean()
print(f"Wrote euler.mp4 and own.mp4, which differ by {difference:.2f} levels of 255 on average.")
