"""What the page's buttons do. An H3Error becomes a plain sentence on the page."""

import html
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple
from typing import Any

import gradio as gr

from h3.errors import H3Error, InputError
from h3.serve.serve_options import MAX_TAKES
from h3.serve.service import Service
from h3.serve.ui.form import Form
from h3.serve.ui.reuse import form_of_job, form_of_mp4
from h3.serve.ui.review import review
from h3.serve.uploads import chunks


@contextmanager
def plainly() -> Iterator[None]:
    try:
        yield
    except H3Error as error:
        raise gr.Error(html.escape(str(error), quote=False), print_exception=False) from None


def _tell(notes: list[str] | tuple[str, ...]) -> None:
    for note in notes:
        gr.Warning(html.escape(note, quote=False), title="Note")  # Gradio takes these for HTML


class Actions:
    """`values` are those of the Form's fields, in order."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def review(self, *values: Any) -> tuple[Any, ...]:
        return *review(self._service, Form(*values)), vars(Form(*values))

    def restore(self, draft: dict[str, Any] | None) -> tuple[Any, ...]:
        """The form as this browser left it. The server may have changed since."""
        form = Form(**{name: value for name, value in (draft or {}).items() if name in vars(Form())})
        catalogue, form.seconds = self._service.catalogue, form.seconds or Form.seconds
        form.preset = form.preset if form.preset in catalogue.presets else catalogue.preset
        form.loras = {name: scale for name, scale in (form.loras or {}).items() if name in catalogue.loras()}
        return astuple(form)

    def submit(self, *values: Any) -> None:
        with plainly():
            form = _complete(Form(*values))
            if form.takes not in range(1, MAX_TAKES + 1):
                raise InputError(f"Ask for 1 to {MAX_TAKES} takes.")
            self._service.submit(form.fields(), form.preset, takes=int(form.takes), apart=True)

    def rewrite(self, *values: Any) -> tuple[Any, ...]:
        """The new prompt, the words to go back to, and the button that does so."""
        with plainly():
            form = _complete(Form(*values))
            expansion = self._service.expand(form.fields())
        if expansion.source == "passthrough":
            _tell(["This prompt already has H3's structure, so it is left as it is."])
            return gr.skip(), gr.skip(), gr.skip()
        _tell(expansion.warnings)
        return expansion.prompt, form.prompt, gr.Button(visible=True)

    def reuse(self, event: gr.EventData) -> tuple[Any, ...]:
        with plainly():
            if upload := getattr(event, "upload", None):
                form, notes = form_of_mp4(self._service, str(upload))
            else:
                form, notes = form_of_job(self._service, str(event.id), int(event.take))
        _tell(notes)
        return astuple(form)

    def carry_on(self, event: gr.EventData) -> tuple[Any, ...]:
        """The mode, the keyframes, the shape and the size for a clip that starts where this one ends."""
        service = self._service
        with plainly():
            job = service.store.get(str(event.id))
            if not (path := service.clips.file(job.id, int(event.take), "last_frame")).is_file():
                raise InputError("This clip's files have been removed from the server's disk.")
            with path.open("rb") as file:
                kept = service.uploads.add(chunks(file), "last frame.png")
        order, geometry = job.order, service.catalogue.geometry
        followed = geometry.canvas(order.width / order.height)
        size = (
            "" if (followed.width, followed.height) == (order.width, order.height) else f"{order.width}x{order.height}"
        )
        return "Keyframes", {"first_frame": service.uploads.describe(kept)}, "auto", size


def _complete(form: Form) -> Form:
    if form.missing:
        raise InputError(form.missing)
    return form
