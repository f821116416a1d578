"""How ranks share a job."""

from typing import Annotated, Literal

from pydantic import Field

from h3.core.checked import Checked


class ParallelSettings(Checked):
    """The exchange between the ranks of one job. docs/multi-gpu.md explains it."""

    groups: Annotated[int, Field(ge=0)] | Literal["auto"] = "auto"
    """Groups of heads whose transfers between ranks overlap the others' attention. With 0, nothing overlaps."""
    graphs: bool = True
    """Whether to replay a group's attention as a CUDA graph, where a rank's share is small."""
