"""The tools under the player as the page sends them, and the edit, extension or upscale that they stand for."""

import io
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from PIL import Image, ImageDraw
from pydantic import Field

from h3.changes import MAX_FILM_SECONDS, MAX_UPSCALED_EDGE, Upscale
from h3.core.geometry import FPS
from h3.errors import InputError
from h3.serve.service import Service
from h3.serve.stored_job import StoredOrder, TakeId
from h3.serve.ui.figures import order_figures
from h3.serve.ui.form import SHORTEST_SECONDS, typed_prompt
from h3.serve.ui.typed_fields import Faults, as_typed, decimal, notes_of, typed_length, typed_seed, whole

Share = Annotated[float, Field(ge=0, le=1)]

# Where each tool's refusals stand, by words in them. Any other stands above the button.
_PLACES = {
    "edit": {"mask": "strokes", "span": "end"},
    "extend": {"film lasts": "seconds"},
    "upscale": {"short edge": "short_edge"},
}


@dataclass
class Stroke:
    """Of the brush. Its width is a share of the picture's, and its points are shares of the width and the height."""

    width: Share
    points: Annotated[list[tuple[Share, Share]], Field(min_length=1)]


@dataclass
class ToolForm:
    id: str
    take: int
    tool: Literal["", "edit", "extend", "upscale", "export"] = ""
    prompt: str = ""  # the source's own, if empty
    start: str = "0"
    end: str = ""
    redo: Literal["both", "picture", "sound"] = "both"
    strokes: list[Stroke] = field(default_factory=list)
    strength: str = "1"
    seconds: str = "5"
    short_edge: str = ""
    refine: str = str(Upscale.model_fields["strength"].default)  # an upscale's strength
    preset: str | None = None
    takes: int = 1
    seed: str = ""
    steps: str = ""

    @classmethod
    def blank(cls, service: Service, source: TakeId) -> Self:
        """Sampled as the source was."""
        order, catalogue = service.store.get(source.job_id).order, service.catalogue
        larger = order.details.get("finish_edge", 2 * min(order.width, order.height))
        return cls(
            source.job_id,
            source.take,
            end=as_typed(round(order.frames / FPS, 3)),
            short_edge=str(min(larger, MAX_UPSCALED_EDGE)),
            preset=order.preset if order.preset in catalogue.presets else catalogue.preset,
            steps=as_typed(order.request.get("steps")),
        )


def tool_order(service: Service, form: ToolForm) -> tuple[StoredOrder | None, Faults]:
    """The order if nothing is wrong, and the faults."""
    faults = Faults()
    try:
        if form.tool not in ("edit", "extend", "upscale"):
            raise InputError("Choose a tool.")
        source = service.store.get(form.id).order
        prompt = faults.value("prompt", lambda: typed_prompt(form.prompt), "-")
        fields = {
            "prompt": prompt if form.prompt.strip() else None,
            "seed": faults.value("seed", lambda: typed_seed(form.seed, form.takes), None),
            "steps": faults.value("steps", lambda: whole(form.steps, "The number of steps", 1, 1000), None),
            "sampler": source.request.get("sampler"),
            **{"edit": _edit, "extend": _extend, "upscale": _upscale}[form.tool](service, form, source, faults),
        }
        if not faults:
            take = TakeId(form.id, form.take)
            return service.drafts.change(form.tool, take, fields, form.preset, takes=form.takes), faults
    except InputError as error:
        places = (at for words, at in _PLACES.get(form.tool, {}).items() if f" {words}" in str(error))
        faults[next(places, "plan")] = str(error)
    return None, faults


def review_tool(service: Service, form: ToolForm) -> dict[str, Any]:
    order, faults = tool_order(service, form)
    if not order:
        return {"notes": notes_of("error", faults), "plan": None}
    known = service.store.get(form.id).order.warnings  # the player shows those already
    warnings = [{"at": "plan", "kind": "warning", "text": text} for text in order.warnings if text not in known]
    return {"notes": warnings, "plan": order_figures(service, order), "prompt": order.request["prompt"]}


def _edit(service: Service, form: ToolForm, source: StoredOrder, faults: Faults) -> dict[str, Any]:
    seconds = round(source.frames / FPS, 3)

    def time(text: str, what: str) -> float:
        if not 0 <= (at := decimal(text, what)) <= seconds + 0.005:  # lengths are quoted to two places
            raise InputError(f"{what} must be 0 to {seconds:.2f} s, not {at:g}.")
        # The page writes a frame's time to three places, which may fall just inside the frame before or after.
        return round(at * FPS) / FPS if abs(at * FPS - round(at * FPS)) < 0.02 else at

    start = faults.value("start", lambda: time(form.start, "The start"), 0.0)
    end = faults.value("end", lambda: time(form.end, "The end"), seconds)
    if end <= start:
        faults.setdefault("end", "The span must end after it starts.")
    painted = form.strokes and form.redo != "sound" and not faults
    return {
        "during": (start, end),
        "keep": {"both": None, "picture": "sound", "sound": "picture"}[form.redo],
        "strength": faults.value("strength", lambda: _strength(form.strength), 1.0),
        "mask": _mask(service, form.strokes, source.width, source.height) if painted else None,
    }


def _extend(service: Service, form: ToolForm, source: StoredOrder, faults: Faults) -> dict[str, Any]:
    return {
        "seconds": faults.value("seconds", lambda: typed_length(form.seconds, SHORTEST_SECONDS, MAX_FILM_SECONDS), 5.0)
    }


def _upscale(service: Service, form: ToolForm, source: StoredOrder, faults: Faults) -> dict[str, Any]:
    edge = faults.value("short_edge", lambda: whole(form.short_edge, "The short edge", 1, MAX_UPSCALED_EDGE), None)
    strength = faults.value("refine", lambda: _strength(form.refine), 1.0)
    return {"short_edge": edge or MAX_UPSCALED_EDGE, "strength": strength}


def _strength(text: str) -> float:
    if not 0 < (strength := decimal(text, "The strength")) <= 1:
        raise InputError(f"The strength must be above 0 and at most 1, not {strength:g}.")
    return strength


def _mask(service: Service, strokes: list[Stroke], width: int, height: int) -> str:
    """An upload: the strokes in white on black."""
    mask, png = Image.new("1", (width, height)), io.BytesIO()
    pen = ImageDraw.Draw(mask)
    for stroke in strokes:
        points, thickness = [(x * width, y * height) for x, y in stroke.points], max(1, round(stroke.width * width))
        pen.line(points, 1, thickness)
        for point in points:  # round joints and ends
            pen.circle(point, thickness / 2, 1)
    mask.save(png, "PNG")
    return service.uploads.uri(service.uploads.add([png.getvalue()], "region.png"))
