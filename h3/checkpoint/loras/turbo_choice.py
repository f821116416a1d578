"""Which file a turbo preset runs with: one that the user holds, or else one to download."""

from collections.abc import Callable, Sequence
from pathlib import Path

from h3.checkpoint.locate import published_name
from h3.checkpoint.loras.choose import loras_in
from h3.checkpoint.loras.known import Known, known_lora, known_loras
from h3.checkpoint.revisions import cached_file
from h3.config.file_settings import Variant
from h3.errors import InputError


def preset_lora(turbo: int | str, variant: Variant, *, takes_adaln: bool) -> Known:
    """`turbo` is the setting."""
    if isinstance(turbo, str):
        if not (named := known_lora(Path(turbo))):
            raise InputError(f"turbo must be 4, 8 or the name of a known turbo LoRA, not {turbo!r}.")
        return named
    return next(known for known in _suited(turbo, variant) if known.preset and (takes_adaln or not known.adaln))


def held_lora(
    turbo: int | str, wanted: Known, folders: Sequence[Path], fits: Callable[[Path], bool]
) -> tuple[Known, Path] | None:
    """`wanted` itself, else the first in the table with the same steps for the same DiT, under any of its names.

    A stand-in was not asked for, so one that is damaged or does not fit the DiT is passed over.
    """
    held = [(known, path) for folder in folders for path in loras_in(folder) if (known := known_lora(path))]
    own = [path for _, path in held if published_name(path) in wanted.names]
    if path := next(filter(None, (*own, *(cached_file(wanted.repo, name) for name in wanted.names))), None):
        return wanted, path
    for known in (wanted, *(_suited(turbo, wanted.variant) if isinstance(turbo, int) else ())):
        # The largest copy has lost the least to resizing.
        if paths := [path for row, path in held if row == known and fits(path)]:
            return known, max(paths, key=lambda path: path.stat().st_size)
    return None


def _suited(steps: int, variant: Variant | None) -> list[Known]:
    return [known for known in known_loras() if (known.variant, known.steps) == (variant, steps)]
