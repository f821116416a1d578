"""Draft four, finish one: quick takes at half the size, of which the best is then upscaled."""

from dataclasses import replace

from h3.serve.service import Service
from h3.serve.stored_job import StoredOrder
from h3.serve.ui.form import Form

_TAKES = 4


def rough_order(service: Service, form: Form) -> StoredOrder:
    """It keeps the short edge that the form asked for, as `finish_edge`."""
    full = service.drafts.generate(form.fields(), form.preset)
    small = replace(form, size=str(service.catalogue.geometry.snap(full.width / 2, full.height / 2)))
    order = service.drafts.generate(small.fields(), form.preset, takes=_TAKES)
    return replace(order, details=order.details | {"finish_edge": min(full.width, full.height)})
