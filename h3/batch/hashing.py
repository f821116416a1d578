"""Hashes of requests and their parts. Manifests store them, so a change here remakes users' clips."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from h3.request import MediaFile


def digest_of(facts: object, file: Callable[[Path], str] = str) -> str:
    """`facts` is JSON, but may hold a request's parts. Each path in it, however deep, counts as `file` gives it."""

    def plain(value: Any) -> Any:
        if isinstance(value, MediaFile):
            return [value.path, float(value.start), value.use]
        return changed_fields(value) if isinstance(value, BaseModel) else file(value)

    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=plain).encode()).hexdigest()[:32]


def changed_fields(model: BaseModel) -> dict[str, Any]:
    """Defaults are left out, so that a release that adds a field changes no hash."""
    return {name: value for name, value in model if value != type(model).model_fields[name].default}
