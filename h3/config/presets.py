"""Settings from a preset, a user's TOML file and overrides, each laid over the one before."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, Literal

from h3.config.settings import Settings
from h3.core.paths import typed_path
from h3.core.versions import check_version
from h3.errors import InputError

FORMAT = 1


def preset_names() -> list[str]:
    return sorted(path.stem for path in _folder().glob("*.toml"))


@dataclass(frozen=True)
class Choices:
    """What a user asked for. The Settings that it comes to can differ between releases, as presets improve."""

    preset: str | Settings
    layers: tuple[Mapping[str, Any], ...] = ()  # each is laid over those before

    @classmethod
    def read(
        cls, preset: str | Settings | None = None, config: str | os.PathLike[str] | None = None, **overrides: Any
    ) -> "Choices":
        own = read_toml(Path(config)) if config is not None else {}
        named = own.pop("preset", "exact")
        chosen = cls(preset if isinstance(preset, Settings) else preset_name(preset or named), (own,))
        if config is not None:
            try:
                chosen.settings()
            except InputError as error:
                raise InputError(f"{config}: {error}") from None
        return chosen.under(overrides)

    def under(self, layer: Mapping[str, Any]) -> "Choices":
        """These choices, with `layer` overriding them."""
        return Choices(self.preset, (*self.layers, layer))

    def settings(self) -> Settings:
        base = self.preset.model_dump() if isinstance(self.preset, Settings) else _preset(self.preset)
        return Settings(**reduce(overlay, self.layers, base))


def load_settings(
    preset: str | Settings | None = None, config: str | os.PathLike[str] | None = None, **overrides: Any
) -> Settings:
    """`preset`, a name or ready Settings, wins over the one that the file `config` names. With neither it is exact."""
    return Choices.read(preset, config, **overrides).settings()


def for_many_jobs(settings: Settings) -> Settings:
    """With the defaults of a server or a batch, where each job is likely to bring a new prompt."""
    unsaid = settings.memory.keep_text_encoder is None
    return load_settings(settings, memory={"keep_text_encoder": True}) if unsaid else settings


def preset_in(config: str | os.PathLike[str]) -> str | None:
    """The preset that a settings file names."""
    return read_toml(Path(config)).get("preset")


def overlay(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    """Merge tables key by key. TOML has no null, so `false` removes a table such as `cache`."""
    merged = dict(base)
    if "fp8" in top:
        merged.pop("linear", None)  # or it would overrule the later `fp8`
    for key, value in top.items():
        if isinstance(value, Mapping):
            merged[key] = overlay(merged[key] if isinstance(merged.get(key), Mapping) else {}, value)
        elif value is False and key in ("cache", "sparse", "turbo"):
            if isinstance(removed := merged.pop(key, None), int):
                # Turning off `turbo = 4` keeps its 4 steps, for users who bring a few-step LoRA of their own.
                merged.setdefault("steps", removed)
        else:
            merged[key] = value
    return merged


def known_files(kind: Literal["checkpoints", "loras"]) -> dict[str, Any]:
    """What is known about published files that their headers do not say."""
    return read_toml(_folder() / "known" / f"{kind}.toml")


def _folder() -> Path:
    """configs/ lies inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def preset_name(typed: object) -> str:
    """The preset that a user means, in any case."""
    if (name := str(typed).strip().lower()) not in preset_names():
        raise InputError(f"Unknown preset {typed!r:.80}. Choose from {', '.join(preset_names())}.")
    return name


def _preset(name: str) -> dict[str, Any]:
    fields = read_toml(_folder() / f"{preset_name(name)}.toml")
    parent = fields.pop("preset", None)
    return overlay(_preset(parent), fields) if parent else fields


def read_toml(path: Path, newest: int = FORMAT) -> dict[str, Any]:
    """Without its `format`, which is checked."""
    try:
        fields = tomllib.loads(typed_path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None
    check_version(fields.pop("format", 1), newest, path)
    return fields
