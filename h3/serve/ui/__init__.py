"""The studio: a page of our own scripts in a Gradio app, and the routes that they call."""

from h3.serve.ui.mount import mount_studio

__all__ = ["mount_studio"]
