"""The samplers' names, and what planning must know of each. h3/stages/samplers.py has their maths."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

MULTISTEP = ("res_multistep", "dpmpp_2m", "er_sde")  # they reuse the last steps' estimates, and so need fewer steps
MULTISTEP_STEPS = 20
ADD_NOISE = ("euler_ancestral", "er_sde")  # at every step


def any_case(name: Any) -> Any:
    return name.strip().lower().replace("-", "_") if isinstance(name, str) else name


Name = Literal["euler", "res_multistep", "dpmpp_2m", "euler_ancestral", "er_sde"]
SamplerName = Annotated[Name, BeforeValidator(any_case)]
