"""Which arithmetic the linear layers can use on a machine. Where several would do, a timing decides later. No torch."""

from typing import get_args

from h3.checkpoint.model_configs import DitConfig
from h3.config.linear_settings import LINEAR_LABELS, Arithmetic
from h3.config.settings import Settings
from h3.errors import InputError
from h3.planning.machine import Machine

_EIGHT_BIT: tuple[Arithmetic, ...] = get_args(Arithmetic)[1:]


def settle_linear(config: DitConfig, settings: Settings, machine: Machine) -> tuple[Settings, list[str]]:
    """The settings, and any warning. An `auto` that remains will come to one of `candidates`, all of 8 bits."""
    asked = settings.linear_layers
    if asked == "plain":
        return settings.with_linear(asked), []
    if asked != "auto":
        if obstacle := no_arithmetic(asked, config, settings, machine):
            raise InputError(obstacle + (' Set linear = "auto".' if settings.linear else " Set fp8 = false."))
        return settings, []
    if not candidates(config, settings, machine):
        obstacle = no_arithmetic("int8" if settings.linear else "fp8", config, settings, machine)
        return settings.with_linear("plain"), [f"{obstacle} The linear layers run without it."]
    return settings.with_linear("fp8") if machine.cpu else settings, []  # a CPU only imitates, and has nothing to gain


def settle_decoder(settings: Settings, machine: Machine) -> tuple[Settings, list[str]]:
    """The settings, and any warning. The presets ask for the INT8 decoder, so a card without INT8 is not refused."""
    if settings.decoder_bits == 16 or not _too_old(machine, "int8"):
        return settings, []
    return settings.replace(decoder_bits=16), [f"{machine.card} has no INT8 arithmetic. The decoder runs without it."]


def candidates(config: DitConfig, settings: Settings, machine: Machine) -> list[Arithmetic]:
    """What `auto` may choose. `fp8 = "auto"` keeps to FP8."""
    allowed = [name for name in _EIGHT_BIT if settings.linear or name != "int8"]
    return [name for name in allowed if not no_arithmetic(name, config, settings, machine)]


def no_arithmetic(arithmetic: Arithmetic, config: DitConfig, settings: Settings, machine: Machine) -> str | None:
    """Why the linear layers cannot run in it here. A CPU runs them all, for the tests and the demo."""
    if machine.cpu or arithmetic == "plain":
        return None
    label = LINEAR_LABELS[arithmetic]
    if _too_old(machine, arithmetic):
        return f"{machine.card} has no {label} arithmetic."
    widths = (config.hidden_size, config.ffn_dim, config.num_attention_heads * config.attention_head_dim)
    if machine.activation_bytes(settings) != 2 or any(width % 16 for width in widths):
        return f"{label} on a GPU needs bfloat16 and layer widths in multiples of 16."
    return None


def _too_old(machine: Machine, arithmetic: Arithmetic) -> bool:
    return bool(machine.card) and machine.capability < ((8, 0) if arithmetic == "int8" else (8, 9))
