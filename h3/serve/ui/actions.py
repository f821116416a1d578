"""The routes behind the form's buttons."""

from typing import Annotated, Any

from fastapi import APIRouter, Body

from h3.serve.service import Service
from h3.serve.ui.form import Form
from h3.serve.ui.reuse import form_after, form_of_job, form_of_mp4
from h3.serve.ui.review import review
from h3.serve.ui.rewrite import rewrite
from h3.serve.ui.rough_takes import rough_order

JobId = Annotated[str, Body(alias="id")]
TakeNumber = Annotated[int, Body(ge=0)]


def form_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/studio")

    @router.post("/review")
    def review_form(form: Form) -> dict[str, Any]:
        return review(service, form)

    @router.post("/generate")
    def generate(form: Form) -> dict[str, Any]:
        return {"id": service.submit(form.fields(), form.preset, takes=form.takes)[0].id}

    @router.post("/draft")
    def draft(form: Form) -> dict[str, Any]:
        return {"id": service.enqueue(rough_order(service, form)).id}

    @router.post("/expand")
    def expand(form: Form) -> dict[str, Any]:
        prompt, notes = rewrite(service, form)
        return {"prompt": prompt, "notes": notes}

    @router.post("/reuse")
    def reuse(job_id: JobId, take: TakeNumber) -> dict[str, Any]:
        return _filled(*form_of_job(service, job_id, take))

    @router.post("/reuse-mp4")
    def reuse_mp4(upload: Annotated[str, Body(embed=True)]) -> dict[str, Any]:
        return _filled(*form_of_mp4(service, upload))

    @router.post("/continue")
    def carry_on(job_id: JobId, take: TakeNumber) -> dict[str, Any]:
        return _filled(*form_after(service, job_id, take))

    return router


def _filled(form: Form, notes: list[str]) -> dict[str, Any]:
    return {"form": form, "notes": notes}
