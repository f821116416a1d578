"""The resumable loop that every stage runs."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from random import Random
from typing import Any

import torch
from torch import Tensor, nn

from h3.media import replacing
from scripts.train_demo.plan import Plan

log = logging.getLogger(__name__)

_REPORT_EVERY = 15  # seconds; the state is saved as often
_WARM_UP, _DECAY = 0.02, 0.6  # shares of the steps

Loss = Callable[[Random, float], Tensor]  # from a step's own generator, and the share of the steps that are done


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised (Jordan et al., 2024). Unlike torch's, it takes matrices of one shape together:
    with a model this small, a step's time goes on launching kernels."""

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        by_shape = defaultdict(list)
        for parameter in parameters:
            by_shape[parameter.shape].append(parameter)
        super().__init__([{"params": group} for group in by_shape.values()], {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights = group["params"]
            gradient = torch.stack([weight.grad for weight in weights]).flatten(2)
            momentum = self.state[weights[0]].setdefault("momentum", torch.zeros_like(gradient)).lerp_(gradient, 0.1)
            # The factor gives each element a step of about `lr` / 5, as Adam's are.
            update = _orthogonal(gradient.lerp(momentum, 0.9)).float() * (0.2 * max(gradient.shape[1:]) ** 0.5)
            torch._foreach_mul_(weights, 1 - 0.05 * group["lr"])
            torch._foreach_add_(weights, update.reshape(-1, *weights[0].shape).unbind(), alpha=-group["lr"])


def _orthogonal(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz rounds bring every singular value near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if x.is_cuda else x  # most CPUs multiply bf16 far more slowly than fp32
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def fit(plan: Plan, stage: str, model: nn.Module, loss: Loss, *, lr: float) -> None:
    """Train the parameters that require gradients, from wherever the stage's saved state left off."""
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    matrices = {name for name, p in trained.items() if p.ndim > 1 and min(len(p), p[0].numel()) > 1}
    matrices -= {name for name in trained if "embed_tokens" in name}
    optimisers = [
        Muon([p for name, p in trained.items() if name in matrices], lr),
        torch.optim.Adam([p for name, p in trained.items() if name not in matrices], lr, (0.9, 0.99), fused=True),
    ]
    path, done, steps = plan.folder / f"{stage}.pt", 0, plan.steps[stage]
    if path.exists():
        done, weights, states = torch.load(path, map_location=plan.device)
        model.load_state_dict(weights)
        for optimiser, state in zip(optimisers, states, strict=True):
            optimiser.load_state_dict(state)

    losses, reported = [], time.monotonic()
    for step in range(done, steps):
        value = loss(plan.seeded(stage, step), step / steps)
        value.backward()
        nn.utils.clip_grad_norm_(trained.values(), 1.0)
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = lr * min(1, (step + 1) / (_WARM_UP * steps), (steps - step) / (_DECAY * steps))
            optimiser.step()
            optimiser.zero_grad()
        losses.append(value.detach())
        if time.monotonic() - reported > _REPORT_EVERY or step + 1 == steps:
            if not (mean := torch.stack(losses).mean()).isfinite():
                raise FloatingPointError(f"The {stage} stage diverged before step {step + 1}.")
            log.info("%s: step %d of %d, loss %.5f", stage, step + 1, steps, mean)
            with replacing(path) as partial:
                torch.save((step + 1, model.state_dict(), [each.state_dict() for each in optimisers]), partial)
            losses, reported = [], time.monotonic()
