"""The studio's page and routes, added to the API's application."""

import mimetypes
from pathlib import Path

import gradio as gr
from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from h3.serve.service import Service
from h3.serve.ui.actions import form_routes
from h3.serve.ui.cutting_routes import cutting_routes
from h3.serve.ui.feed import feed_routes
from h3.serve.ui.page import build_page
from h3.serve.ui.stills import still_routes

_STATIC = Path(__file__).parent / "static"


def mount_studio(app: FastAPI, service: Service) -> FastAPI:
    for routes in (feed_routes, form_routes, cutting_routes, still_routes):
        app.include_router(routes(service))
    # Windows takes these types from its registry, where they are often text/plain, which a browser will not run.
    for suffix, kind in ((".js", "text/javascript"), (".css", "text/css"), (".svg", "image/svg+xml")):
        mimetypes.add_type(kind, suffix)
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
        body_text_color_subdued="*neutral_500",
    )
    return gr.mount_gradio_app(
        app,
        build_page(service),
        "/",
        theme=theme,
        head=_head(),
        favicon_path=str(_STATIC / "icon.svg"),
        footer_links=[],
        max_file_size=service.options.max_upload_bytes,
        run_history=False,
        ssr_mode=False,
        mcp_server=False,
        enable_monitoring=False,
    )


def _head() -> str:
    """Naming every script here lets the browser fetch them together, rather than one import after another."""
    kinds = {".css": "stylesheet", ".js": "modulepreload"}
    files = [path.relative_to(_STATIC) for path in sorted(_STATIC.rglob("*")) if path.suffix in kinds]
    return "".join(f'<link rel="{kinds[path.suffix]}" href="studio/static/{path.as_posix()}">' for path in files)
