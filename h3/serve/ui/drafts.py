"""Draft four, finish one: quick takes at half the size, of which the best is then upscaled."""

from dataclasses import replace

from h3.serve.service import Service
from h3.serve.stored_job import StoredJob
from h3.serve.ui.form import Form

DRAFTS = 4


def submit_drafts(service: Service, form: Form) -> StoredJob:
    """The job remembers the short edge that the form asked for, as `finish_edge`."""
    catalogue = service.catalogue
    facts = service.planner.plan(catalogue.request(form.fields()), catalogue.settings(form.preset)).facts
    width, height = facts["width"], facts["height"]
    small = replace(form, size=str(catalogue.geometry.snap(width / 2, height / 2)), takes=DRAFTS)
    return service.submit(small.fields(), form.preset, takes=DRAFTS)[0]
