"""From a few words to the structured prompt that H3 was trained on."""

from h3.expansion.brief import prompt_context
from h3.expansion.endpoint import EndpointError
from h3.expansion.expander import Expander, Expansion, runs_here

__all__ = ["EndpointError", "Expander", "Expansion", "prompt_context", "runs_here"]
