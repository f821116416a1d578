"""Which files a model is read from, where its folder alone does not settle that. See docs/checkpoints.md."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer, field_validator

from h3.core.checked import Checked
from h3.core.paths import typed_path

RELEASED = "MiniMaxAI/MiniMax-H3"

Variant = Literal["fl2va", "ref2va"]
QkvOrder = Literal["stacked", "interleaved"]


def _absolute(path: Any) -> str:
    """Absolute, so that the path in an MP4's record works from any folder.

    Symbolic links are not resolved, because a file's name can say what it holds.
    """
    if not isinstance(path, str | os.PathLike) or not os.fspath(path).strip() or "\0" in os.fspath(path):
        raise ValueError(f"{path!r} is not a path.")
    return os.path.abspath(typed_path(path))  # noqa: PTH100


def _revision(typed: Any) -> str:
    """It becomes part of a URL and of a path in the cache."""
    if not isinstance(typed, str) or not re.fullmatch(r"\w[\w.-]{0,99}(/\w[\w.-]{0,99}){0,3}", typed.strip(), re.ASCII):
        raise ValueError(f"{typed!r:.80} is not a commit, a branch or a tag.")
    return typed.strip().lower() if re.fullmatch(r"[0-9a-fA-F]{40}", typed.strip()) else typed.strip()


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _rows(table: Any) -> Any:
    """Users write a table. It is held as pairs, because settings are hashable."""
    return sorted(table.items(), key=str) if isinstance(table, Mapping) else table


def _unset(value: Any) -> bool:
    """Dumps leave these settings out until they are given, so digests of stored work do not change."""
    return not value


LocalPath = Annotated[str, BeforeValidator(_absolute)]
Revision = Annotated[str, BeforeValidator(_revision)]
Revisions = Annotated[tuple[tuple[str, Revision], ...], BeforeValidator(_rows), PlainSerializer(dict)]
QkvOrders = Annotated[
    tuple[tuple[str, Annotated[QkvOrder, BeforeValidator(_lower)]], ...], BeforeValidator(_rows), PlainSerializer(dict)
]


class FileSettings(Checked):
    """The files of the model and its LoRAs."""

    weights: tuple[LocalPath, ...] = ()
    """Files or folders of shards. Each replaces the part that it holds."""
    variant: Variant | None = None
    """Of a DiT file whose name does not say."""
    qkv_order: QkvOrder | None = None
    """Of a DiT with fused Q, K and V."""
    configs: str = RELEASED
    """A Hub id or a folder, for the configs and the tokenizer that single files lack."""
    time_embedder: LocalPath | None = None
    """An unpruned DiT, which lets a pruned one take full-width AdaLN LoRAs."""
    decoder: LocalPath | None = Field(None, exclude_if=_unset)
    """A shallower video decoder, in place of the VAE's own."""
    loras: LocalPath | None = None
    """A folder in which LoRAs are found by name."""
    lora_qkv_order: QkvOrders = Field((), exclude_if=_unset)
    """By a LoRA's file name, or the end of its path."""
    revision: Revision | None = Field(None, exclude_if=_unset)
    """Of the model on the Hub. None is the pinned commit."""
    revisions: Revisions = Field((), exclude_if=_unset)
    """The same by Hub id, as a record has them. `revision` wins."""

    def qkv_order_of(self, lora: Path) -> QkvOrder | None:
        """The suffix may be left out. Of several names that fit, the longest says most."""

        def plain(name: str) -> str:
            return "/" + name.strip().lower().replace("\\", "/").removesuffix(".safetensors").lstrip("./")

        path = plain(str(lora))
        fitting = [(len(name), order) for name, order in self.lora_qkv_order if path.endswith(plain(name))]
        return max(fitting)[1] if fitting else None

    def revision_of(self, repo: str) -> str | None:
        """The one that is asked for of this Hub id, if any."""
        return self.revision or dict(self.revisions).get(repo)

    @field_validator("weights", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else (value,)

    @field_validator("variant", "qkv_order", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return _lower(value)
