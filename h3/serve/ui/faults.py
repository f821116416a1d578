"""Planning a form that may be at fault, and finding the place on the page where each fault belongs."""

from dataclasses import replace

from h3.errors import InputError
from h3.serve.plan_cache import Plan
from h3.serve.service import Service
from h3.serve.ui.form import Form, FormFile

# Fields that only the planner can judge. Without its mode, a form has no keyframes or references.
_SUSPECTS = ("preset", "size", "aspect", "loras", "steps", "sampler", "reference_size", "guides", "sound", "mode")


def plan_around_faults(service: Service, form: Form) -> tuple[Plan | None, Form, dict[str, str]]:
    """The plan of as much of the form as is sound, that part, and the faults by place."""
    faults = form.read()[1]
    for place, file in form.files.items():
        try:
            service.uploads.path(file.id)
        except InputError:
            faults[place] = f"{file.filename} is not on this server: add it again."
            form = form.without(place)
    while isinstance(outcome := _plan(service, form), str):
        named = file_named_in(outcome, form.files)
        place, rest = (named, form.without(named)) if named else _culprit(service, form, outcome)
        faults.setdefault(place, outcome)
        if not rest:
            return None, form, faults
        form = rest
    return outcome, form, faults


def file_named_in(message: str, files: dict[str, FormFile]) -> str | None:
    """The place of the file that a message is about, unless two have its name."""
    places = [place for place, file in files.items() if message.startswith(f"{file.filename}: ")]
    return places[0] if len(places) == 1 else None


def _plan(service: Service, form: Form) -> Plan | str:
    try:
        request = service.catalogue.request(form.read()[0])
        return service.planner.plan(request, service.catalogue.settings(form.preset), show=True)
    except InputError as error:
        return str(error)


def _culprit(service: Service, form: Form, message: str) -> tuple[str, Form | None]:
    """The first field without which the message goes away, and the form with that field at its usual value."""
    for name in _SUSPECTS:
        rest = replace(form, **{name: getattr(Form(), name)})
        if rest != form and _plan(service, rest) != message:
            return form.mode.lower() if name == "mode" else name, rest
    return "plan", None
