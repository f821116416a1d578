"""A film as a list of shots, and its file. docs/films.md describes it. No torch."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from h3.changes import MAX_FILM_SECONDS
from h3.config.presets import read_toml
from h3.core.checked import Checked
from h3.core.paths import typed_path
from h3.core.sampler_names import any_case
from h3.core.typed_times import Seconds
from h3.errors import InputError
from h3.request import Guide, Guides, Loras, MediaFile, References, Request, Seed, Track, files_in, local_path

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
    """The times of `guides` count from the shot's own start, or from its end."""

    prompt: Annotated[str, AfterValidator(_as_in_a_request)]
    seconds: Annotated[Seconds, Field(gt=0, le=MAX_FILM_SECONDS)] = 5
    join: Annotated[Literal["cut", "continue"], BeforeValidator(_join)] = "cut"  # to the shot before
    name: str | None = Field(None, max_length=80)  # for messages
    guides: Guides = ()
    references: References = ()  # after the story's
    seed: Seed | None = Field(None, ge=0, lt=2**64)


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
        fields = {"prompt": shot} if isinstance(shot, str) else dict(shot)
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
    """All but `shots`, `sound` and `folder` are as in a Request, and hold for every shot."""

    shots: Annotated[tuple[StoryShot, ...], PlainValidator(_shots)]
    references: References = ()
    sound: Track | None = None  # from the film's start
    aspect: str = "auto"
    short_edge: int | None = None
    width: int | None = None
    height: int | None = None
    reference_short_edge: int | str | None = None
    sampler: Any = None
    steps: int | None = None
    seed: Seed | None = None
    loras: Loras = ()
    expand: bool = False
    folder: Annotated[Path, PlainValidator(local_path)] | None = None  # where finished windows are kept

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Paths start from the file's folder. Unless it names one, windows are kept in NAME.windows beside it."""
        file = typed_path(path)
        fields = read_toml(file, FORMAT)
        if "shot" in fields and "shots" not in fields:
            fields["shots"] = fields.pop("shot")
        try:
            return cls(**{"folder": file.with_suffix(".windows").name} | fields).within(file.parent)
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
        given = (item for shot in self.shots for item in (*shot.guides, *shot.references))
        return files_in(*self.references, self.sound, *given)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (seconds := sum(shot.seconds for shot in self.shots)) > MAX_FILM_SECONDS:
            raise ValueError(f"The shots come to {seconds:g} s, and a film lasts at most {MAX_FILM_SECONDS}.")
        self.request(StoryShot(prompt="A bad shared field is no shot's fault."))
        return self
