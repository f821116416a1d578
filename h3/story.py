"""A film as a list of shots, and its file. docs/films.md describes it. No torch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, Unpack

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from h3.changes import MAX_FILM_SECONDS
from h3.config.presets import read_toml
from h3.core.checked import Checked
from h3.core.paths import typed_path
from h3.core.sampler_names import any_case
from h3.core.typed_times import Seconds
from h3.errors import InputError
from h3.keywords import ShotKeywords, StoryKeywords
from h3.request import Loras, Request, Seed
from h3.request_media import Guide, Guides, MediaFile, References, Track, files_in, local_path

FORMAT = 1
MAX_SHOTS = 500

_JOINS = {"continuation": "continue", "continues": "continue", "continued": "continue"}


def _join(typed: Any) -> Any:
    return _JOINS.get(name, name) if isinstance(name := any_case(typed), str) else name


def _as_in_a_request(prompt: str) -> str:
    """A shot's seed comes from its words, so stray spaces round them must not count."""
    try:
        return Request(prompt=prompt).prompt
    except InputError as error:
        raise ValueError(str(error).removeprefix("prompt: ")) from None


class StoryShot(Checked):
    """One shot of a Story."""

    prompt: Annotated[str, AfterValidator(_as_in_a_request)]
    """What the shot shows and how it sounds. Each of a long shot's windows reads all of it."""
    seconds: Annotated[Seconds, Field(gt=0, le=MAX_FILM_SECONDS)] = 5
    """Its length, which is rounded to a multiple of 17 frames. One over 15 is made in several windows."""
    join: Annotated[Literal["cut", "continue"], BeforeValidator(_join)] = "cut"
    """With "continue" it goes on from the end of the shot before."""
    name: str | None = Field(None, max_length=80)
    """What messages call it."""
    guides: Guides = ()
    """Pictures, clips and sounds, pinned at times from the shot's own start, or from its end if negative."""
    references: References = ()
    """For this shot alone. They are numbered after the story's."""
    seed: Seed | None = Field(None, ge=0, lt=2**64)
    """None takes one from the story's seed and this prompt."""

    if TYPE_CHECKING:

        def __init__(self, *, prompt: str, **fields: Unpack[ShotKeywords]) -> None: ...


def shot_title(number: int, name: object) -> str:
    """`number` counts from 1."""
    return f"Shot {number} ({name!r:.84})" if name else f"Shot {number}"


def _shots(value: Any) -> tuple[StoryShot, ...]:
    if not isinstance(value, list | tuple) or not value:
        raise ValueError("expected a list of one or more. In a file, each starts with a line [[shots]].")
    if len(value) > MAX_SHOTS:
        raise ValueError(f"a film has at most {MAX_SHOTS}, not {len(value):,}.")
    shots = []
    for number, shot in enumerate(value, 1):
        if not isinstance(shot, StoryShot | dict | str):
            raise ValueError(f"Shot {number}: expected a table with a prompt, not {shot!r:.40}.")
        fields: dict[str, Any] = {"prompt": shot} if isinstance(shot, str) else dict(shot)
        title = shot_title(number, fields.get("name"))
        if shared := sorted(fields.keys() & Story.model_fields.keys() - StoryShot.model_fields.keys()):
            raise ValueError(f"{title}: {shared[0]} is for the whole story. In a file, put it above the first shot.")
        try:
            shots.append(shot if isinstance(shot, StoryShot) else StoryShot(**fields))
        except InputError as error:
            raise ValueError(f"{title}: {error}") from None
    return tuple(shots)


def _names_a_file(folder: Path, lora: str) -> bool:
    """`lora` is FILE or FILE:SCALE."""
    return any(os.path.isfile(folder / name) for name in (lora, lora.rpartition(":")[0]))  # noqa: PTH113 (overlong)


class Story(Checked):
    """A film of several shots, for `Pipeline.story`. Its other fields hold for every shot.

    h3.Story(shots=["A fox wakes", h3.StoryShot(prompt="It stretches", join="continue")], seed=7)
    """

    shots: Annotated[tuple[StoryShot, ...], PlainValidator(_shots)]
    """In order: each an h3.StoryShot, or only its prompt."""
    references: References = ()
    """Pictures, videos and sounds that every shot is given."""
    sound: Track | None = None
    """A track from the film's start. The film is made to it, and carries it."""
    aspect: str = "auto"
    """From "1:4" to "4:1"."""
    short_edge: int | None = None
    """In pixels. None is the model's own."""
    width: int | None = None
    """With `height`, an explicit canvas in place of `aspect` and `short_edge`."""
    height: int | None = None
    """Goes with `width`."""
    reference_short_edge: int | str | None = None
    """As in a Request."""
    sampler: Any = None
    """A name, or a function from an h3.Step to the next latents. None is the preset's."""
    steps: int | None = None
    """For each window. None is the preset's."""
    seed: Seed | None = None
    """Each shot's seed comes from this one. None draws one, which is kept with the windows."""
    loras: Loras = ()
    """Each a "FILE" or "FILE:SCALE"."""
    expand: bool = False
    """Whether to rewrite each prompt in H3's structured form first."""
    folder: Annotated[Path, PlainValidator(local_path)] | None = None
    """Where finished windows are kept, so that a later run makes only those that are missing."""

    if TYPE_CHECKING:

        def __init__(
            self, *, shots: Sequence[StoryShot | str | dict[str, Any]], **fields: Unpack[StoryKeywords]
        ) -> None: ...

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Paths start from the file's folder. Unless it names one, windows are kept in NAME.windows beside it."""
        file = typed_path(path)
        fields = read_toml(file, FORMAT)
        if "shot" in fields and "shots" not in fields:
            fields["shots"] = fields.pop("shot")
        fields.setdefault("folder", file.with_suffix(".windows").name)
        try:
            return cls(**fields).within(file.parent)
        except InputError as error:
            raise InputError(f"{path}: {str(error).replace('shots: Shot', 'Shot')}") from None

    def within(self, folder: Path) -> Self:
        """With its relative paths taken from `folder`. A LoRA's may also be a name, so it moves only if it is there."""

        def moved(item: Any) -> Any:
            if isinstance(item, Guide):
                return item.replace(source=moved(item.source))
            return item.replace(path=folder / item.path) if isinstance(item, MediaFile) else item

        shots = [
            shot.replace(guides=[*map(moved, shot.guides)], references=[*map(moved, shot.references)])
            for shot in self.shots
        ]
        loras = [str(folder / lora) if _names_a_file(folder, lora) else lora for lora in self.loras]
        media = {"references": [*map(moved, self.references)], "sound": moved(self.sound)}
        return self.replace(shots=shots, loras=loras, folder=self.folder and folder / self.folder, **media)

    def request(self, shot: StoryShot) -> Request:
        """All of a shot's request that does not depend on its place in the film."""
        own = ("shots", "sound", "folder", "references")
        shared = {name: value for name, value in self if name not in own}
        return Request(**shared, prompt=shot.prompt, references=(*self.references, *shot.references))

    @property
    def files(self) -> list[Path]:
        """The media that are read from disk."""
        given = (item for shot in self.shots for item in (*shot.guides, *shot.references))
        return files_in(*self.references, self.sound, *given)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (seconds := sum(shot.seconds for shot in self.shots)) > MAX_FILM_SECONDS:
            raise ValueError(f"The shots come to {seconds:g} s, and a film lasts at most {MAX_FILM_SECONDS}.")
        self.request(StoryShot(prompt="A bad shared field is no shot's fault."))
        return self
