"""Budgets for memory. See docs/memory.md."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from h3.core.checked import Checked


def _gibibytes(size: Any) -> Any:
    """Cards and memory sticks are sold as "GB" but measure in GiB, so the two mean the same here."""
    if not isinstance(size, str):
        return size
    if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(?:([gm])(?:i?b)?)?", size.strip().lower())):
        raise ValueError(f"expected a size such as 12, 11.5GiB or 8000MiB, not {size!r}.")
    return float(match[1]) / (1024 if match[2] == "m" else 1)


Gibibytes = Annotated[float, Field(gt=0, le=2**20), BeforeValidator(_gibibytes)]


class MemorySettings(Checked):
    """What a job may take. It is planned to fit, or refused before it starts."""

    max_gpu: Gibibytes | None = None
    """GiB for each GPU, CUDA's own context included. None is what is free."""
    max_host: Gibibytes | None = None
    """GiB for all ranks together, the page cache left out."""
    keep_text_encoder: bool | None = None
    """Whether it stays on the GPU, as far as it fits. With None it does in a server and in a batch."""
