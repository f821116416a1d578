"""The studio: a Gradio form, and beside it a screen that follows the queue."""

from h3.serve.ui.mount import mount_studio

__all__ = ["mount_studio"]
