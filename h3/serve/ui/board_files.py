"""From a story's file, or a film that was made here, to the storyboard. A story's paths are only looked up."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from h3.request_media import listed
from h3.serve.service import Service
from h3.serve.stored_job import TakeId
from h3.serve.story_files import read_story_file
from h3.serve.ui.board import Board, BoardShot
from h3.serve.ui.reuse import form_files, form_of_request
from h3.serve.ui.typed_fields import as_typed
from h3.serve.uploads import PREFIX
from h3.story import StoryShot


def board_of_file(service: Service, content: bytes, media: list[str]) -> tuple[Board, list[str]]:
    """The board, and notes on whatever it could not take over. `media` are uploads that the file may name."""
    return _board(service, read_story_file(content, media)[0], service.catalogue.preset)


def board_of_film(service: Service, film: TakeId) -> tuple[Board, list[str]]:
    catalogue, preset = service.catalogue, service.store.get(film.job_id).order.preset
    return _board(service, service.drafts.story_of(film), preset if preset in catalogue.presets else catalogue.preset)


def _board(service: Service, fields: dict[str, Any], preset: str) -> tuple[Board, list[str]]:
    notes: list[str] = []
    story = service.drafts.read_story(fields | {"loras": []}, lambda uri: Path(str(uri).removeprefix(PREFIX)))
    shared = story.request(StoryShot(prompt="-")).replace(loras=listed(fields.get("loras")), sound=story.sound)
    size = f"{story.width}x{story.height}" if story.width else as_typed(story.short_edge)
    form = form_of_request(service, shared, preset, size, notes)
    shots = [
        BoardShot(
            prompt=shot.prompt,
            seconds=as_typed(shot.seconds),
            join=shot.join,
            name=shot.name or "",
            seed=as_typed(shot.seed),
            guides=form_files(service, shot.guides),
            references=form_files(service, shot.references),
        )
        for shot in story.shots
    ]
    form = replace(form, mode=Board.mode, prompt="", aspect=story.aspect)
    return Board(**vars(form), shots=shots, expand=story.expand), notes
