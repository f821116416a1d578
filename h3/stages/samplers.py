"""The samplers. Each moves the picture or the sound from one noise level of its schedule to the next."""

import math

import numpy as np
from torch import Tensor

from h3.sampling import Sampler, Step

# er_sde's highest noise level, before the shift. At 1 its noise-to-signal ratio would be infinite.
ER_SDE_START = 0.9999
_POINTS = 200  # in er_sde's two integrals


def euler(step: Step) -> Tensor:
    return step.x + (step.sigma - step.next_sigma) * step.velocity


def res_multistep(step: Step) -> Tensor:
    """Euler with a second-order correction, exact if the estimate of the clean clip is linear in log sigma."""
    if not step.earlier or not step.next_sigma:
        return euler(step)
    ratio, now, before = _log_steps(step)
    return euler(step) + (now - 1 + ratio) / before * (step.estimate - step.earlier[0])


def dpmpp_2m(step: Step) -> Tensor:
    """Euler, with the estimate of the clean clip extrapolated half a step ahead in log sigma."""
    if not step.earlier or not step.next_sigma:
        return euler(step)
    ratio, now, before = _log_steps(step)
    return euler(step) + (1 - ratio) * now / (2 * before) * (step.estimate - step.earlier[0])


def euler_ancestral(step: Step) -> Tensor:
    """Take an Euler step to below the next noise level, then add new noise to come back up to it."""
    if not step.next_sigma:
        return step.estimate
    past = step.next_sigma**2 / step.sigma
    gain = (1 - step.next_sigma) / (1 - past)
    fresh = math.sqrt(max(0.0, step.next_sigma**2 - (gain * past) ** 2))
    return gain * (step.x + (step.sigma - past) * step.velocity) + fresh * step.noise()


def er_sde(step: Step) -> Tensor:
    """ER-SDE-Solver-3 (Cui et al., 2023). It works in the ratio of noise to signal, sigma / (1 - sigma)."""
    if not step.next_sigma:
        return step.estimate
    estimates = (step.estimate, *step.earlier)
    ratios = [sigma / (1 - sigma) for sigma in (step.sigmas[step.index - back] for back in range(len(estimates)))]
    now, then = ratios[0], step.next_sigma / (1 - step.next_sigma)
    kept, span = float(_noise_scale(then) / _noise_scale(now)), then - now
    x = kept / (1 - step.sigma) * step.x + (1 - kept) * step.estimate

    # Add the estimate's first and second derivatives, from earlier steps, each times an integral over this step.
    points = np.linspace(then, now, _POINTS, endpoint=False)
    weights = -span / _POINTS * _noise_scale(then) / _noise_scale(points)
    slopes = [(estimates[n] - estimates[n + 1]) / (ratios[n] - ratios[n + 1]) for n in range(len(step.earlier))]
    if slopes:
        x += float(span + weights.sum()) * slopes[0]
    if len(slopes) > 1:
        x += float(span**2 / 2 + weights @ (points - now)) * 2 / (now - ratios[2]) * (slopes[0] - slopes[1])
    return (1 - step.next_sigma) * (x + math.sqrt(max(0.0, then**2 - (kept * now) ** 2)) * step.noise())


def _log_steps(step: Step) -> tuple[float, float, float]:
    """The next sigma over this one, and the lengths in log sigma of this step and of the one before."""
    ratio = step.next_sigma / step.sigma
    return ratio, -math.log(ratio), math.log(step.sigmas[step.index - 1] / step.sigma)


def _noise_scale(ratio: float | np.ndarray) -> np.ndarray:
    return ratio * (np.exp(ratio**0.3) + 10)


BY_NAME: dict[str, Sampler] = {
    sampler.__name__: sampler for sampler in (euler, res_multistep, dpmpp_2m, euler_ancestral, er_sde)
}
