"""The studio's layout and wiring. The parts that Gradio lacks are the scripts in static/."""

from dataclasses import fields
from typing import Any

import gradio as gr

from h3.request import MAX_SECONDS
from h3.serve.serve_options import MAX_TAKES
from h3.serve.service import Service
from h3.serve.ui.actions import Actions
from h3.serve.ui.examples import examples
from h3.serve.ui.form import MODES, SHAPES, SHORTEST_SECONDS, Form
from h3.serve.ui.remote import add_endpoints

_HOUR = 3600
# Values come unchecked, so that a half-typed number is a line in the plan and not one of Gradio's pop-ups.
_QUIET: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden", "preprocess": False}


def build_page(service: Service) -> gr.Blocks:
    with gr.Blocks(title="h3 studio", analytics_enabled=False, fill_width=True, delete_cache=(_HOUR, _HOUR)) as page:
        _widget("masthead")
        with gr.Row(elem_id="studio"):
            with gr.Column(scale=4, min_width=340, elem_id="form"):
                parts = _prompt_parts(service) | _setting_parts(service)
                with gr.Column(elem_id="go"):
                    parts["plan"] = _widget("plan")
                    parts["generate"] = gr.Button("Generate", variant="primary", size="lg", elem_id="generate")
            with gr.Column(scale=5, min_width=340):
                parts["screen"] = _widget("screen", max_bytes=service.options.max_upload_bytes)
        _wire(page, parts, Actions(service))
        add_endpoints(service)
    return page


def _widget(name: str, value: Any = None, **props: Any) -> gr.HTML:
    """An element that the function `mount` of static/NAME.js fills in."""
    script = f"new URL('studio/static/{name}.js', document.baseURI)"
    start = f"import({script}).then((widget) => widget.mount({{ element, props, trigger, watch }}));"
    return gr.HTML(value, html_template="", js_on_load=start, apply_default_css=False, elem_id=name, **props)


def _prompt_parts(service: Service) -> dict[str, Any]:
    limit, offered = service.options.max_upload_bytes, examples(service.catalogue.model)
    parts = {
        "mode": gr.Radio(MODES, value=MODES[0], label="Mode", container=False, elem_id="mode"),
        "keyframes": _widget("keyframes", {}, max_bytes=limit),
        "references": _widget("references", [], max_bytes=limit),
    }
    with gr.Row(elem_id="writing"):
        hint = "What do we see and hear? Put speech in quotes."
        parts["prompt"] = gr.Textbox(
            label="Prompt", placeholder=hint, lines=6, max_lines=12, container=False, scale=2, elem_id="prompt"
        )
        with gr.Column(scale=1, min_width=170, elem_id="checker"):
            parts["expand"] = gr.Button("Expand", size="md")
            parts["undo"] = gr.Button("Back to my words", size="sm", visible=False)
            parts["findings"] = _widget("findings")
    with gr.Row(elem_id="examples"):
        for title, prompt in offered.items():
            example = gr.Button(title, size="sm", scale=0, min_width=0)
            example.click(lambda prompt=prompt: prompt, None, parts["prompt"], **_QUIET)
    return parts


def _setting_parts(service: Service) -> dict[str, Any]:
    catalogue, geometry = service.catalogue, service.catalogue.geometry
    shapes = [(shape.title(), shape) for shape in SHAPES]
    presets = [(f"{name} · {catalogue.settings(name).steps} steps", name) for name in catalogue.presets]
    parts = {
        "seconds": gr.Slider(SHORTEST_SECONDS, MAX_SECONDS, 5, step=0.5, label="Length in seconds", buttons=[]),
        "aspect": gr.Radio(shapes, value="auto", label="Shape", elem_id="shape"),
    }
    with gr.Row():
        parts["preset"] = gr.Dropdown(presets, value=catalogue.preset, label="Preset", filterable=False, min_width=170)
        parts["takes"] = gr.Dropdown(range(1, MAX_TAKES + 1), value=1, label="Takes", filterable=False, min_width=95)
        parts["seed"] = _line("Seed", "random")
    parts["loras"] = _widget("loras", {})
    with gr.Accordion("More settings", open=False), gr.Row():
        parts["steps"] = _line("Steps", "the preset's")
        parts["size"] = _line("Short edge, or W×H", geometry.short_edge)
        parts["reference_size"] = _line('Reference edge, or "match"', geometry.reference_short_edge)
    return parts


def _line(label: str, usual: object) -> gr.Textbox:
    return gr.Textbox(label=label, placeholder=str(usual), max_lines=1, min_width=110)


def _wire(page: gr.Blocks, parts: dict[str, Any], actions: Actions) -> None:
    form = [parts[entry.name] for entry in fields(Form)]
    # The secret only scrambles the browser's own copy. It is fixed, so that a draft outlives the server.
    draft, words = gr.BrowserState(storage_key="h3-form", secret="h3"), gr.Textbox(visible=False)
    reviewed = [parts["plan"], parts["findings"], draft]
    quick = {**_QUIET, "queue": False}

    page.load(actions.restore, draft, form, **quick).then(actions.review, form, reviewed, **quick)
    changes = [*(part.change for part in form), parts["plan"].input]
    gr.on(changes, actions.review, form, reviewed, trigger_mode="always_last", **quick)
    gr.on([page.load, parts["mode"].change], None, parts["mode"], js="(mode) => { document.body.dataset.mode = mode; }")

    submitted = parts["generate"].click(actions.submit, form, concurrency_limit=None, **_QUIET)
    submitted.success(None, js="() => { dispatchEvent(new Event('h3-submitted')); }")

    expand, undo, prompt = parts["expand"], parts["undo"], parts["prompt"]
    busy = expand.click(lambda: gr.Button("Expanding…", interactive=False), None, expand, **quick)
    written = busy.then(actions.rewrite, form, [prompt, words, undo], concurrency_limit=4, **_QUIET)
    written.then(lambda: gr.Button("Expand", interactive=True), None, expand, **quick)
    undo.click(lambda words: (words, gr.Button(visible=False)), words, [prompt, undo], **quick)

    parts["screen"].select(actions.reuse, None, form, **_QUIET)
    continued = [parts[name] for name in ("mode", "keyframes", "aspect", "size")]
    parts["screen"].apply(actions.carry_on, None, continued, **_QUIET)
