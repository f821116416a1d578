"""Settle `auto` linear layers by timing each product that the card has. The times are kept for the next run."""

import logging
import platform
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from itertools import pairwise

import torch

from h3.checkpoint.model_configs import DitConfig
from h3.config.linear_settings import Arithmetic
from h3.config.settings import Settings
from h3.core.disk_cache import DiskCache
from h3.errors import InputError, one_line
from h3.kernels.block import BlockKernels
from h3.kernels.product import choose_product
from h3.planning.linear_choice import candidates, settle_linear
from h3.planning.machine import Machine

log = logging.getLogger(__name__)

_REVISION = 2  # raise it when a product's speed changes
_ROWS, _WIDTH, _OUTPUTS = 4096, 5376, 7168  # a tenth of Std's rows through one of Q, K and V: 250 MiB while it runs
_REPEATS = 20
# Another must be this much faster. INT8 is the more accurate, and draws less power: an H200 runs it a tenth faster than
# FP8 in a whole forward, which a short timing does not show. A file's own values need no second rounding.
_LEAD_OVER_INT8, _LEAD_OVER_FILE = 1.15, 1.25


class LinearTimer:
    """Times each arithmetic at most once, even if the times cannot be written to disk."""

    def __init__(self, kernels: BlockKernels, device: torch.device) -> None:
        self._kernels, self._device = kernels, device
        self._rates: dict[Arithmetic, float] = {}
        self._fault = ""  # why the last product that failed did so
        self._said: set[Arithmetic] = set()

    def choose(self, config: DitConfig, settings: Settings, machine: Machine, in_file: str | None = None) -> Arithmetic:
        """What `settings` come to. Raises if it does not run. `in_file` is as in `Weights`."""
        asked = settle_linear(config, settings, machine)[0].linear_layers
        if asked != "auto" and (asked == "plain" or machine.cpu):
            return asked
        rates = self.rates(candidates(config, settings, machine) if asked == "auto" else [asked])
        if asked == "fp8" and not settings.linear and not rates[asked]:  # `fp8 = true` names neither product
            rates |= self.rates(["fp8-tensor"])
        if not any(rates.values()):
            remedy = f'Set linear = "{"plain" if asked == "auto" else "auto"}".'
            raise InputError(f"Linear layers in {' or '.join(rates)} do not run here ({self._fault}). {remedy}")
        chosen = fastest(rates, in_file)
        if len(rates) > 1 and chosen not in self._said:
            self._said.add(chosen)
            timed = ", ".join(f"{name} {rate:.0f}" if rate else f"{name} does not run" for name, rate in rates.items())
            own = ", as in the DiT's file" if in_file and chosen.startswith(in_file) else ""
            log.info("Linear layers in %s%s. TFLOP/s on this card: %s", chosen, own, timed)
        return chosen

    def rates(self, names: Sequence[Arithmetic]) -> dict[Arithmetic, float]:
        """TFLOP/s, and 0 for one that does not run. That is not kept on disk: installing a compiler may cure it."""
        for name in names:
            if name not in self._rates:
                disk = DiskCache.usual().under("linear", _REVISION, name, *self._setup())
                self._rates[name] = float(kept) if (kept := disk.get()) else self._rate(name)
                if self._rates[name] and not kept:
                    disk.put(repr(self._rates[name]).encode())
        return {name: self._rates[name] for name in names}

    def _setup(self) -> list[object]:
        libraries = [f"{name} {import_module(name).__version__}" for name in sorted({"torch", self._kernels.name})]
        return [torch.cuda.get_device_name(self._device), platform.system(), self._kernels.hopper, *libraries]

    def _rate(self, arithmetic: Arithmetic) -> float:
        try:
            return 2e-12 * _ROWS * _WIDTH * _OUTPUTS / self._seconds(arithmetic)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError) as error:
            self._fault = one_line(error)
            return 0.0

    def _seconds(self, arithmetic: Arithmetic) -> float:
        """The least of several, which leaves out compiling, the card's waking up and other programs' work."""
        product, generator = choose_product(arithmetic, self._kernels), torch.Generator(self._device).manual_seed(0)
        assert product
        draw = partial(torch.randn, generator=generator, device=self._device, dtype=torch.bfloat16)
        x, weight = (self._kernels.quantise(draw(n, _WIDTH), product.takes) for n in (_ROWS, _OUTPUTS))
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(_REPEATS)]
        for mark in marks:
            for _ in range(3):
                product.multiply(x, weight, torch.bfloat16)
            mark.record(torch.cuda.current_stream(self._device))
        marks[-1].synchronize()
        return min(start.elapsed_time(end) for start, end in pairwise(marks)) / 3e3


def fastest(rates: Mapping[Arithmetic, float], in_file: str | None) -> Arithmetic:
    def merit(name: Arithmetic) -> float:
        if in_file:
            return rates[name] * (_LEAD_OVER_FILE if name.startswith(in_file) else 1)
        return rates[name] * (_LEAD_OVER_INT8 if name == "int8" else 1)

    return max(rates, key=merit)
