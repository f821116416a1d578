"""The routes behind the tools under the player, and behind the storyboard."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, File
from fastapi import Form as FormPart
from starlette.responses import Response

from h3.errors import InputError
from h3.serve.order_outlines import shot_spans
from h3.serve.service import Service
from h3.serve.stored_job import StoredOrder, TakeId
from h3.serve.story_api import story_download
from h3.serve.ui.actions import JobId, TakeNumber
from h3.serve.ui.board import Board, film_order, review_board
from h3.serve.ui.board_files import board_of_file, board_of_film
from h3.serve.ui.tool_form import ToolForm, review_tool, tool_order


def cutting_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/studio")

    def enqueue(order: StoredOrder | None, faults: dict[str, str]) -> str:
        _refuse(faults)
        assert order
        return service.enqueue(order).id

    def film_facts(film: TakeId) -> dict[str, Any]:
        """Where each shot lies in the film, and its seed as text."""
        story = service.drafts.read_story(service.drafts.story_of(film) | {"loras": []})
        shots = [shot | {"seed": str(shot["seed"])} for shot in shot_spans(story, service.catalogue.geometry)]
        return {"id": film.job_id, "take": film.take, "shots": shots}

    @router.post("/tool/review")
    def review_change(form: ToolForm) -> dict[str, Any]:
        return review_tool(service, form)

    @router.post("/tool/make")
    def make_change(form: ToolForm) -> dict[str, Any]:
        return {"id": enqueue(*tool_order(service, form))}

    @router.post("/board/review")
    def review_film(board: Board) -> dict[str, Any]:
        return review_board(service, board)

    @router.post("/board/make")
    def make_film(board: Board) -> dict[str, Any]:
        order, faults = film_order(service, board)
        return film_facts(TakeId(enqueue(order, board.missing | faults), 0))

    @router.post("/board/films")
    def film_states(job_ids: list[str]) -> dict[str, str]:
        return {job_id: job.state if (job := service.store.find(job_id)) else "deleted" for job_id in job_ids}

    @router.post("/board/save")
    def save_file(board: Board, format: Literal["zip", "toml"]) -> Response:
        fields, faults = board.story()
        _refuse(board.missing | faults)
        return story_download(service, service.catalogue.fields(service.drafts.read_story(fields)), format)

    @router.post("/board/open")
    def open_file(
        story: Annotated[bytes, File()], media: Annotated[tuple[str, ...], FormPart()] = ()
    ) -> dict[str, Any]:
        board, notes = board_of_file(service, story, list(media))
        return {"board": board, "notes": notes}

    @router.post("/board/reuse")
    def open_film(job_id: JobId, take: TakeNumber) -> dict[str, Any]:
        board, notes = board_of_film(service, TakeId(job_id, take))
        return {"board": board, "notes": notes, "film": film_facts(TakeId(job_id, take))}

    return router


def _refuse(faults: dict[str, str]) -> None:
    for fault in faults.values():
        raise InputError(fault)
