"""The base of every type that users fill in: frozen, strict about names, and failing with one line."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from h3.errors import InputError


class Checked(BaseModel):
    """Fields that are checked when they are set, and cannot be changed. Bad input raises InputError."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            # A misspelt name comes first, since it is the cause of the field that is then missing.
            problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
            raise InputError(self._explain(problem)) from None

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, checked like a new one."""
        return type(self)(**{**{name: getattr(self, name) for name in self.model_fields_set}, **changes})

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        name = str(problem["loc"][0]) if problem["loc"] else ""
        if problem["type"] == "extra_forbidden":
            close = get_close_matches(name, cls.model_fields, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(cls.model_fields)}."
            return f"Unknown field {name!r:.80}. {hint}"
        if problem["type"] == "missing":
            return f"{name} is required."
        if problem["type"] == "value_error":
            cause = str(problem["ctx"]["error"])
            return f"{name}: {cause}" if name else cause
        return f"{name}: {problem['msg'].removeprefix('Input ')}, not {problem['input']!r:.80}."
