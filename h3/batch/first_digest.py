"""The settings in the digests of a manifest of format 1: what a command came to under the presets of that time."""

from functools import reduce
from typing import Any

from h3.config.presets import Choices, overlay
from h3.config.settings import Settings

_STEPS = 50  # the default, which those digests leave out
_FAST = {"steps": _STEPS, "fp8": "auto", "attention": {"bits": 8, "sparse": {"query_block": 128}}}
_PRESETS: dict[str, dict[str, Any]] = {
    "exact": {"steps": _STEPS},
    "fast": _FAST,
    "fastest": _FAST | {"cache": {"threshold": 0.08, "warmup": 0.2, "max_skips": 2}},
    "turbo": _FAST | {"turbo": 8, "steps": 8},
    "turbo4": _FAST | {"turbo": 4, "steps": 4},
}


def first_settings(choices: Choices, unused: set[str]) -> list[dict[str, Any]]:
    """With the LoRA folder, which those digests hold, and without: a clip made before it was given is the same.

    Newer settings show up unless they are at their defaults, and so match nothing. Nor does a newer preset.
    """
    if isinstance(choices.preset, Settings):
        settings = choices.settings()
    elif choices.preset in _PRESETS:
        settings = Settings(**reduce(overlay, choices.layers, _PRESETS[choices.preset]))
    else:
        return []
    steps = {} if settings.steps == _STEPS else {"steps": settings.steps}
    forms = [settings, settings.replace(files=settings.files.replace(loras=None))]
    return [form.model_dump(mode="json", exclude=unused | {"steps"}, exclude_defaults=True) | steps for form in forms]
