"""MiniMax's and SGLang's request bodies, as Requests. docs/bodies.md lists the fields."""

from h3.bodies.body_fields import in_own_names, names_canvas
from h3.bodies.media_fields import map_media
from h3.bodies.orders import Order, Resolve, is_body, read_body

__all__ = ["Order", "Resolve", "in_own_names", "is_body", "map_media", "names_canvas", "read_body"]
