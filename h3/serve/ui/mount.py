"""The studio's page and routes, added to the API's application."""

from pathlib import Path

import gradio as gr
from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from h3.serve.service import Service
from h3.serve.ui.feed import feed_routes
from h3.serve.ui.page import build_page

_STATIC = Path(__file__).parent / "static"


def mount_studio(app: FastAPI, service: Service) -> FastAPI:
    app.include_router(feed_routes(service))
    app.mount("/studio/static", StaticFiles(directory=_STATIC))
    app.mount("/studio/inputs", StaticFiles(directory=service.planner.folder))
    theme = gr.themes.Base(
        primary_hue="orange",
        neutral_hue="zinc",
        font=[gr.themes.LocalFont("IBM Plex Sans", (400, 700)), "system-ui", "sans-serif"],
        font_mono=["ui-monospace", "monospace"],
    ).set(
        button_primary_background_fill="*primary_600",
        button_primary_background_fill_hover="*primary_700",
        block_radius="8px",
        block_title_text_color="*body_text_color",
        body_text_color_subdued="*neutral_500",
    )
    return gr.mount_gradio_app(
        app,
        build_page(service),
        "/",
        theme=theme,
        head='<link rel="stylesheet" href="studio/static/studio.css">',
        favicon_path=str(_STATIC / "icon.svg"),
        footer_links=[],
        max_file_size=service.options.max_upload_bytes,
        run_history=False,
        ssr_mode=False,
        mcp_server=False,
        enable_monitoring=False,
    )
