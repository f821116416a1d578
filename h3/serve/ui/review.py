"""What the page shows before a run: the plan, the inputs as the model will get them, and the checker's findings."""

from dataclasses import asdict
from typing import Any

from h3.errors import InputError
from h3.expansion import prompt_context
from h3.inputs import Inputs
from h3.prompt import check, is_structured
from h3.request import MAX_PROMPT_CHARACTERS
from h3.serve.plan_cache import Plan
from h3.serve.service import Service
from h3.serve.ui.form import Form

_MOST_FINDINGS = 30
_RECENT = 10
_SUFFIXES = {"picture": ".png", "video": ".mp4", "audio": ".wav"}


def review(service: Service, form: Form) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values of the plan and of the findings."""
    prompt, catalogue = form.prompt or "", service.catalogue
    shown: dict[str, Any] = {"loras": list(catalogue.loras())}
    try:
        fields = form.fields()
        request = catalogue.request(fields | {"prompt": prompt.strip() or "-"})
        settings = catalogue.settings(form.preset)
        plan = service.planner.plan(request, settings, show=True)
    except InputError as error:
        return shown | {"error": str(error)}, _findings(prompt, None)
    job, placement = plan.job, None if plan.job.refusal else plan.job.placement
    shown |= {name: plan.facts[name] for name in ("width", "height", "frames", "seconds", "rows", "steps", "warnings")}
    shown |= {
        "error": job.refusal,
        "takes": form.takes,
        "expected_seconds": job.expected_seconds or _like_the_last(service, plan),
        "memory": placement and {"bytes": placement.gpu_bytes, "gpu": bool(job.machine.card), "how": placement.summary},
        "approximations": job.settings.approximations,
        "inputs": _inputs(plan, fields),
    }
    return shown, _findings(prompt, job.inputs)


def _like_the_last(service: Service, plan: Plan) -> float | None:
    """The planner times only GPUs. On a CPU, scale the last clip that was made here."""
    here, facts = (service.catalogue.model, service.supervisor.health.machine), plan.facts
    for job in service.store.ended(_RECENT):
        if job.done and (job.order.model, job.done[-1].machine) == here:
            last, timings = job.order, job.done[-1].timings
            work = facts["steps"] * facts["rows"] / (last.steps * last.rows)
            pixels = facts["width"] * facts["height"] * facts["frames"] / (last.width * last.height * last.frames)
            return timings["denoise"] * work + timings["decode"] * pixels + timings.get("encode", 0)
    return None


def _inputs(plan: Plan, fields: dict[str, Any]) -> list[dict[str, Any]]:
    """`source` lets the page tell which file an entry is about, should the files have changed meanwhile."""
    sources = fields.get("references") or [{"path": fields[f"{item.role}_frame"]} for item in plan.job.inputs.items]
    entries = []
    for facts, source in zip(plan.facts["inputs"], sources, strict=True):
        kind, number = facts["labels"][-1].strip("<>").lower().split()
        url = f"studio/inputs/{plan.key}/{kind}_{number}{_SUFFIXES[kind]}"
        entries.append(facts | {"source": source, "kind": kind, "url": url})
    return entries


def _findings(prompt: str, inputs: Inputs | None) -> dict[str, Any]:
    if len(prompt) > MAX_PROMPT_CHARACTERS or not is_structured(prompt):
        return {"structured": False, "findings": []}
    found = check(prompt, prompt_context(inputs) if inputs else None)
    return {"structured": True, "findings": [asdict(finding) for finding in found[:_MOST_FINDINGS]]}
