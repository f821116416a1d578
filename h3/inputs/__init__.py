"""A request's media and sizes, checked and made ready for the model without loading it."""

from h3.inputs.prepare import prepare_inputs
from h3.inputs.report import describe, write_inputs
from h3.inputs.types import Inputs, Item

__all__ = ["Inputs", "Item", "describe", "prepare_inputs", "write_inputs"]
