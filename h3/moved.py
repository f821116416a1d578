"""Modules that an earlier release had under another name. The old name imports the very same module."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

# A package takes its modules with it, unless they have rows of their own.
MOVED = {
    "h3.checked": "h3.core.checked",
    "h3.conditioning": "h3.stages.conditioning",
    "h3.decode": "h3.stages.decoding",
    "h3.denoise": "h3.stages.loop",
    "h3.dit": "h3.models.dit",
    "h3.encoders": "h3.models.encoders",
    "h3.forecast": "h3.planning.forecast",
    "h3.geometry": "h3.core.geometry",
    "h3.job": "h3.planning.job",
    "h3.layout": "h3.core.layout",
    "h3.model_configs": "h3.checkpoint.model_configs",
    "h3.paths": "h3.core.paths",
    "h3.placement": "h3.planning",
    "h3.placement.allocator": "h3.stages.allocator",
    "h3.placement.pinning": "h3.models.offload.pinning",
    "h3.placement.plan": "h3.planning.placement",
    "h3.placement.split": "h3.models.offload.split",
    "h3.placement.streaming": "h3.models.offload.streaming",
    "h3.placement.trees": "h3.models.offload.trees",
    "h3.preview": "h3.stages.preview",
    "h3.recipe": "h3.planning.recipe",
    "h3.schedule": "h3.core.schedule",
    "h3.sizing": "h3.planning.sizing",
    "h3.toy": "h3.bench.toy",
    "h3.toy.hint": "h3.planning.demo_hint",
    "h3.weights": "h3.checkpoint",
    "h3.worker": "h3.serve.worker",
}


def new_name(module: str) -> str | None:
    """Where a module is now, or None if it never moved."""
    if module in MOVED:
        return MOVED[module]
    package, _, name = module.rpartition(".")
    return f"{moved}.{name}" if package and (moved := new_name(package)) else None


class OldNames(MetaPathFinder, Loader):
    """Goes first in `sys.meta_path`. Python's own finder would load a second copy of a module in a moved package."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        moved = new_name(fullname)
        return ModuleSpec(fullname, self, loader_state=moved) if moved and find_spec(moved) else None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        sys.modules[module.__name__] = import_module(module.__spec__.loader_state)
