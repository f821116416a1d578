"""What the page shows before a run: the plan, the inputs as the model will get them, and what is wrong where."""

import re
from dataclasses import asdict
from typing import Any

from h3.expansion import prompt_context
from h3.inputs import Inputs
from h3.prompt import check, is_structured
from h3.request import MAX_PROMPT_CHARACTERS
from h3.serve.plan_cache import Plan
from h3.serve.service import Service
from h3.serve.ui.faults import file_named_in, plan_around_faults
from h3.serve.ui.figures import like_the_last
from h3.serve.ui.form import Form
from h3.serve.ui.typed_fields import notes_of

_MOST_FINDINGS = 30
_SUFFIXES = {"picture": ".png", "video": ".mp4", "audio": ".wav"}
_CITES = "^The prompt cites"
# Where a warning stands, the gravest kind first. One that names a file stands beside it, and any other above the plan.
_PLACES = {_CITES: "prompt", "does not know": "prompt", "is a draft": "seconds", "^The canvas": "aspect"}


def review(service: Service, form: Form) -> dict[str, Any]:
    plan, sound, faults = plan_around_faults(service, form)
    inputs = _inputs(plan, sound) if plan else {}
    for place, file in sound.labelled.items():
        if (
            file.kind == "video"
            and file.has_sound
            and file.use == "all"
            and "sound_seconds" not in inputs.get(place, {})
        ):
            # Leaving the track out would give the later sounds other labels than those that the page shows.
            faults.setdefault(place, f'{file.filename} has no sound in the part used. Choose "Picture only".')
    all_files = sound.labelled.keys() == form.labelled.keys() and form.missing.keys() <= {"prompt"}
    true_figures = faults.keys() <= {"seed", "prompt"}
    if plan and plan.job.refusal and true_figures:
        faults["plan"] = plan.job.refusal
    notes = notes_of("missing", form.missing) + notes_of("error", faults)
    known = plan.job.inputs if plan and all_files and "seconds" not in faults else None
    return {
        "notes": notes + (_warnings(plan, sound, all_files) if plan else []),
        "plan": _figures(service, plan) | {"takes": form.takes} if plan and true_figures else None,
        "inputs": inputs,
        "findings": _findings(form.prompt, known),
        "loras": list(service.catalogue.loras()),
    }


def _warnings(plan: Plan, form: Form, all_files: bool) -> list[dict[str, str]]:
    """Without all of the form's files, the plan's labels are not the page's."""
    ranked = []
    for text in plan.facts["warnings"]:
        rank, place = next(
            ((rank, place) for rank, (sign, place) in enumerate(_PLACES.items()) if re.search(sign, text)),
            (len(_PLACES), "plan"),
        )
        if all_files or not re.search(_CITES, text):
            ranked.append((rank, {"at": file_named_in(text, form.files) or place, "kind": "warning", "text": text}))
    return [note for _, note in sorted(ranked, key=lambda pair: pair[0])]


def _figures(service: Service, plan: Plan) -> dict[str, Any]:
    job, placement = plan.job, None if plan.job.refusal else plan.job.placement
    facts, pixels = plan.facts, job.inputs.canvas.width * job.inputs.canvas.height * job.inputs.frames
    return {name: facts[name] for name in ("width", "height", "frames", "seconds", "rows", "steps")} | {
        "expected_seconds": job.expected_seconds or like_the_last(service, job.steps * facts["rows"], pixels),
        "memory": placement and {"bytes": placement.gpu_bytes, "gpu": bool(job.machine.card), "how": placement.summary},
        "approximations": job.settings.approximations,
    }


def _inputs(plan: Plan, form: Form) -> dict[str, dict[str, Any]]:
    """By place."""
    entries = {}
    for place, facts in zip(form.labelled, plan.facts["inputs"], strict=True):
        kind, number = facts["labels"][-1].strip("<>").lower().split()
        entries[place] = facts | {"kind": kind, "url": f"studio/inputs/{plan.key}/{kind}_{number}{_SUFFIXES[kind]}"}
    return entries


def _findings(prompt: str, inputs: Inputs | None) -> dict[str, Any]:
    """Without the inputs some rules are skipped, so the prompt cannot be called right."""
    if len(prompt) > MAX_PROMPT_CHARACTERS or not is_structured(prompt):
        return {"structured": False, "right": False, "found": []}
    found = sorted(check(prompt, prompt_context(inputs) if inputs else None), key=lambda one: one.severity != "error")
    right = inputs is not None and all(one.severity != "error" for one in found)
    return {"structured": True, "right": right, "found": [asdict(one) for one in found[:_MOST_FINDINGS]]}
