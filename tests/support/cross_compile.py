"""Compile Triton kernels for cards that are not here, specialised exactly as their launchers would have them."""

import importlib
import json
import os
import subprocess
import sys
from types import SimpleNamespace

# The most that one block may ask for, in bytes, by compute capability.
SHARED_MEMORY = {80: 163 << 10} | dict.fromkeys((86, 89, 120, 121), 99 << 10) | dict.fromkeys((90, 100, 103), 227 << 10)
EVERY_CARD = (80, 86, 89, 100, 103, 120, 121)
_SAME_PTX = {121: 120}  # Triton writes the same PTX for both, so sm_121 costs only a run of the assembler


def cross_compile(launch, capabilities=(80, 89, 100, 120)):
    """{capability: [(kernel, shared bytes)]} for what the module-level `launch(capability)` starts on CPU tensors.

    Nothing runs. It takes a process of its own, because this one's kernels are interpreted.
    """
    command = [sys.executable, "-m", __name__, launch.__module__, launch.__name__, *map(str, capabilities)]
    switches = {"TRITON_INTERPRET": "0", "TRITON_DISABLE_LINE_INFO": "1"}  # line numbers only serve a profiler
    result = subprocess.run(command, env=os.environ | switches, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return {int(capability): found for capability, found in json.loads(result.stdout.splitlines()[-1]).items()}


def compiled_by(launch, capability):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import make_backend
    from triton.runtime.jit import JITFunction

    model = _SAME_PTX.get(capability, capability)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: model,  # Triton keeps a cache for each device
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", model, 32),
        )
    )
    kernels, run = [], JITFunction.run
    JITFunction.run = lambda *args, **kwargs: kernels.append(run(*args, **kwargs | {"warmup": True}))
    try:
        launch(capability)
    finally:
        JITFunction.run = run
    if model != capability:
        backend = make_backend(GPUTarget("cuda", capability, 32))
        for kernel in kernels:
            ptx = kernel.asm["ptx"].replace(f".target sm_{model}", f".target sm_{capability}")
            assert backend.make_cubin(ptx, {}, backend.parse_options({}), capability).startswith(b"\x7fELF")
    return kernels


if __name__ == "__main__":
    module, name, *capabilities = sys.argv[1:]
    launch = getattr(importlib.import_module(module), name)
    print(json.dumps({c: [(k.name, k.metadata.shared) for k in compiled_by(launch, int(c))] for c in capabilities}))
