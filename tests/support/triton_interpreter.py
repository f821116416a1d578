"""Makes kernels cheaper to test on a CPU. A conftest.py turns it on by importing the fixture."""

import dataclasses

import pytest
from triton.runtime import interpreter


@pytest.fixture(scope="module", autouse=True)
def interpreter_does_no_idle_work():
    """Triton's interpreter spends about half its time on two things that change no result."""
    builder = interpreter.interpreter_builder
    launch, swap_builtins, swapped = interpreter.GridExecutor.__call__, interpreter._patch_lang, set()

    def launch_afresh(self, *args, **kwargs):
        swapped.clear()
        return launch(self, *args, **kwargs)

    def swap_once(function):
        """It swaps triton.language for its own at every call within a kernel, where once a module is enough."""
        if function.__module__ in swapped:
            return None
        swapped.add(function.__module__)
        return swap_builtins(function)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(interpreter.GridExecutor, "__call__", launch_afresh)
        patch.setattr(interpreter, "_patch_lang", swap_once)
        # It redoes each integer sum in 64 bits to look for overflow, and drops the answer unless it is debugging.
        options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)
        patch.setattr(builder, "options", options)
        yield
