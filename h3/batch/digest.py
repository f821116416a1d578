"""One hash of all that decides a job's clip."""

import hashlib
import json
from pathlib import Path
from typing import Any

from h3.checkpoint.loras.choose import find_loras
from h3.checkpoint.model_configs import ModelConfigs
from h3.config.settings import Settings
from h3.media.files import blame, open_file
from h3.request import MediaFile, Request

# These describe the machine. Defaults are left out too, so that a release that adds a field changes no digest.
_LOCAL = {"parallel", "memory"}


class Digester:
    """Files count by content, so that a changed picture remakes its clips and a moved folder does not."""

    def __init__(self, configs: ModelConfigs) -> None:
        self._configs = configs
        self._files: dict[Path, str] = {}

    def __call__(self, request: Request, settings: Settings) -> str:
        given = {name: value for name, value in request if value != Request.model_fields[name].default}
        if request.loras:
            given["loras"] = find_loras(request.loras, self._configs)
        unused = _LOCAL if request.expand else _LOCAL | {"expansion"}
        facts = [self._configs.name, given, settings.model_dump(mode="json", exclude=unused, exclude_defaults=True)]
        return hashlib.sha256(json.dumps(facts, sort_keys=True, default=self._content).encode()).hexdigest()[:32]

    def _content(self, value: MediaFile | Path) -> Any:
        if isinstance(value, MediaFile):
            return [value.path, float(value.start), value.use]
        if value not in self._files:
            with blame(value.name), open_file(value) as file:
                self._files[value] = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        return self._files[value]
