"""Where a clip goes, and the copy of its latents that outlives a failed decode."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from h3.core.paths import shell_word, typed_path
from h3.errors import Cancelled, DecodeError, H3Error, InputError, one_line
from h3.latents import SUFFIX, Latents, free_latents_name, latents_of
from h3.media.exports import check_export
from h3.parallel.ranks import RankError
from h3.parallel.world import World

log = logging.getLogger(__name__)

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Output:
    """Only rank 0 writes. The others get an Output with no target."""

    target: str | None = None  # as typed, because a slash at its end means a folder
    keep_latents: bool = False
    lossless: bool = False
    inputs: tuple[Path, ...] = ()

    @classmethod
    def checked(
        cls,
        target: AnyPath | None,
        inputs: Iterable[Path],
        world: World,
        *,
        keep_latents: bool = False,
        lossless: bool = False,
    ) -> "Output":
        if world.rank:
            return cls()
        if target is None:
            if keep_latents:
                raise InputError("keep_latents needs an output to keep them beside. Or use clip.latents.save(path).")
            return cls()
        check_export(target, inputs := tuple(inputs), lossless=lossless)
        return cls(os.fspath(target), keep_latents, lossless, inputs)

    def check_spares(self, inputs: Iterable[Path]) -> None:
        """For inputs that were not known at first, such as a source's own references."""
        if self.target is not None:
            check_export(self.target, inputs, lossless=self.lossless)

    @property
    def path(self) -> Path | None:
        if self.target is None:
            return None
        return path if (path := typed_path(self.target)).name else path.resolve()  # "." has no name to put files by

    def beside(self, suffix: str) -> Path | None:
        return self.path and self.path.with_suffix(suffix)


@contextmanager
def safety_copy(latents: Latents, output: Output, world: World) -> Iterator[None]:
    """Minutes of sampling must outlive a failed decode, so the latents are on disk until the block has ended well."""
    clip = output.path
    # The latents of the clip that is being replaced go with it, if new ones are to take their place.
    outdated = latents_of(clip) if clip and output.keep_latents and clip.is_file() else None
    if outdated and any(file.exists() and outdated.samefile(file) for file in output.inputs):
        outdated = None  # they are what the new clip is made from
    kept: Path = world.share(None if world.rank else _save_under_free_name(latents, clip))
    advice = f"The latents are kept: run `h3 decode {shell_word(kept)}`."
    try:
        yield
        world.agree()
    except Cancelled:
        kept.unlink(missing_ok=True)
        raise
    except (DecodeError, RankError):  # from another rank
        raise
    except (KeyboardInterrupt, SystemExit):
        log.warning(advice)
        raise
    except Exception as error:
        raise DecodeError(f"Decoding failed: {one_line(error).rstrip('.')}. {advice}", kept) from error
    if clip and output.keep_latents:
        keep_beside(latents, clip, kept, outdated)
    elif world.rank == 0:
        kept.unlink(missing_ok=True)


def keep_beside(latents: Latents, clip: Path, copy: Path, outdated: Path | None = None) -> None:
    """Make the safety `copy` a finished clip's own latents. If that fails, the clip and the copy are still good."""
    path = outdated or (copy if copy.parent == clip.parent else free_latents_name(clip))
    try:
        latents.save(path, of=clip if clip.is_file() else None)
    except (OSError, InputError) as error:
        log.warning(f"{clip} is finished, and its latents stay in {copy}: {one_line(error)}")
        return
    log.info("The latents are in %s", path)
    if path != copy:
        copy.unlink(missing_ok=True)


def _save_under_free_name(latents: Latents, clip: Path | None) -> Path:
    """Beside the output, where they are found after a kill; failing that, in the temporary folder."""
    if clip:
        with suppress(OSError, InputError):
            return latents.save(free_latents_name(clip))
    try:
        return latents.save(Path(tempfile.gettempdir()) / f"h3-{secrets.token_hex(8)}{SUFFIX}")
    except (OSError, InputError) as error:
        places = f"beside {clip} or in the temporary folder" if clip else "in the temporary folder"
        raise H3Error(f"Cannot keep the sampled latents {places}: {one_line(error)}") from error
