"""What Expand does: it structures plain words, and repairs a structured prompt that no longer fits its form."""

import re

from h3.expansion import prompt_context
from h3.prompt import Context, check, is_structured, parse, render
from h3.prompt import format as f
from h3.serve.service import Service
from h3.serve.ui.form import Form

# The sentences that Expand adds for the files, around the user's words.
_ANCHOR = re.compile(r"The shot (?:begins from|ends on|draws on) (?:<?\w+ \d+>?(?:, )?)+\. ?")


def rewrite(service: Service, form: Form) -> tuple[str, list[str]]:
    """The new prompt, and notes for the user."""
    fields = form.fields()
    if not is_structured(prompt := fields["prompt"]):
        expansion = service.expand(fields)
        return expansion.prompt, list(expansion.warnings)
    inputs = service.planner.decode(service.catalogue.request(fields))
    context, written = prompt_context(inputs), parse(prompt)
    if _fits(prompt, context):
        return form.prompt, ["This prompt already has H3's structure, so it is left as it is."]

    mode = context.mode or written.mode
    if f.section_names(mode) == f.section_names(written.mode):  # a new opening line may be all that it needs
        bodies = written.bodies
        if mode != written.mode:
            bodies = {name: _ANCHOR.sub("", text) for name, text in bodies.items()}
        relaid = render(mode, bodies, inputs.seconds)
        if _fits(relaid, context):
            return relaid, ["The prompt was fitted to the files and the length. Its shots are unchanged."]
    expansion = service.expand(fields | {"prompt": _plain_words(prompt)})
    sounds = {name: text for name in (f.SOUNDSCAPE, f.MUSIC) if (text := written.body(name).text)}
    with_sounds = render(mode, parse(expansion.prompt, mode).bodies | sounds, inputs.seconds)
    repaired = with_sounds if _fits(with_sounds, context) else expansion.prompt
    return repaired, ["The prompt did not fit, so it was written again from its shots.", *expansion.warnings]


def _fits(prompt: str, context: Context) -> bool:
    return all(finding.severity != "error" for finding in check(prompt, context))


def _plain_words(prompt: str) -> str:
    """The shots of a structured prompt as a user would write them, with speech in quotes."""
    text = parse(prompt).timeline.text or prompt
    text = re.sub(rf"\**(?:{'|'.join((f.BASE_TIMELINE, *f.REFERENCE_SECTIONS))})\**:", "", text, flags=re.IGNORECASE)
    text = re.sub(r"<d>(?:\[[^\]]*\] )?(.*?)(?:</d>|$)", r'"\1"', text, flags=re.MULTILINE)
    shots = "".join(text.partition("[Shot 1]")[1:]) or text
    return _ANCHOR.sub("", re.sub(rf" ?{f.SPEAKER.pattern}", "", shots)).strip() or "-"
