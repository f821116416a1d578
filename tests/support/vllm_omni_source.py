"""vllm-omni's MiniMax-H3 source, made to run without vLLM.

`make test` unpacks the wheel into the folder `oracles` of the virtual environment. That folder is never on `sys.path`,
so no other library sees the package, its plugins or its entry points.
"""

import ast
import functools
import importlib
import logging
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest

ROOT = Path(sys.prefix) / "oracles" / "vllm_omni"
MODEL = "vllm_omni.diffusion.models.minimax_h3"
MODULES = ("continuation", "denoise_loop", "latent_mask", "latent_upscaler", "packed_sequence", "packed_tokens")


def _nothing(*args, **kwargs):
    pass


# What those modules import from the serving engine. None of it does arithmetic.
STUBS = {
    "vllm": {},
    "vllm.logger": {"init_logger": logging.getLogger},
    "vllm_omni.platforms": {"current_omni_platform": SimpleNamespace(is_npu=lambda: False)},
    "vllm_omni.diffusion.cancellation": {"check_request_cancellation": _nothing},
    "vllm_omni.diffusion.forward_context": {
        f"set_forward_context_denoise_{name}": _nothing for name in ("step_idx", "timestep", "total_steps")
    },
    "vllm_omni.diffusion.attention.backends.abstract": dict.fromkeys(
        ("VideoTokenLayout", "VideoTokenSpan"), SimpleNamespace
    ),
}


@functools.cache
def their_code():
    """Every name in `MODULES`, as attributes. Skips the calling test if the wheel is absent."""
    if not ROOT.is_dir():
        pytest.skip(f"vllm-omni is not in {ROOT.parent}; `make test` installs it")
    stubs = dict(STUBS)
    for package in (MODEL, "vllm_omni.model_executor.models.minimax_h3"):
        # Parents that are only a search path, so that no __init__.py runs: those import the whole engine.
        parts = package.split(".")
        for depth in range(1, len(parts) + 1):
            stubs[".".join(parts[:depth])] = {"__path__": [str(ROOT.joinpath(*parts[1:depth]))]}
    before = _take_modules()
    try:
        for name, contents in stubs.items():
            sys.modules[name] = ModuleType(name)
            vars(sys.modules[name]).update(contents)
        modules = [importlib.import_module(f"{MODEL}.{name}") for name in (*MODULES, "sampling")]
    finally:
        _take_modules()
        sys.modules.update(before)
    public = {name: value for module in modules for name, value in vars(module).items() if not name.startswith("_")}
    return SimpleNamespace(**public)


def their_pipeline_class(methods, replaced):
    """A class of only these methods of their pipeline, whose file cannot be imported without the engine.

    The methods are compiled unchanged. They see the names of `their_code`, except for those in `replaced`.
    """
    names = vars(their_code()) | replaced
    path = ROOT.joinpath(*MODEL.split(".")[1:], "pipeline_minimax_h3.py")
    tree = ast.parse(path.read_text(encoding="utf-8"))
    (pipeline,) = (node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == "MiniMaxH3Pipeline")
    pipeline.bases, pipeline.decorator_list = [], []
    pipeline.body = [node for node in pipeline.body if isinstance(node, ast.FunctionDef) and node.name in methods]
    tree.body = [node for node in tree.body if getattr(node, "module", None) == "__future__"] + [pipeline]
    exec(compile(tree, path, "exec"), names)
    return names[pipeline.name]


def _take_modules():
    names = [name for name in sys.modules if name.partition(".")[0] in ("vllm", "vllm_omni")]
    return {name: sys.modules.pop(name) for name in names}
