"""The Gradio app: one element that the scripts in static/ fill, and the endpoints for gradio_client."""

import gradio as gr

from h3.serve.service import Service
from h3.serve.ui.offer import offer
from h3.serve.ui.remote import add_endpoints

_HOUR = 3600
_START = (
    "import(new URL('studio/static/studio.js', document.baseURI)).then(({ mount }) => mount(element, props.offer));"
)


def build_page(service: Service) -> gr.Blocks:
    with gr.Blocks(title="h3 studio", analytics_enabled=False, fill_width=True, delete_cache=(_HOUR, _HOUR)) as page:
        gr.HTML(html_template="", js_on_load=_START, apply_default_css=False, offer=offer(service))
        add_endpoints(service)
    return page
