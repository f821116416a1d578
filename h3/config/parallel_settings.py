"""How ranks share a job."""

from typing import Annotated, Literal

from pydantic import Field

from h3.core.checked import Checked


class ParallelSettings(Checked):
    groups: Annotated[int, Field(ge=0)] | Literal["auto"] = "auto"  # head groups in flight; 0 is sequential
    graphs: bool = True  # replay a group's attention as a CUDA graph, where a rank's share is small
