"""Headless Chromium, driven by Playwright, for the studio's benchmark and tests."""

import shutil
from typing import TYPE_CHECKING

from h3.errors import InputError

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Playwright

# These keep Chromium from calling its maker's servers.
_FLAGS = "no-first-run disable-background-networking disable-component-update disable-sync disable-quic disable-gpu"


def chromium(playwright: "Playwright", program: str = "chromium") -> "Browser":
    if not (path := shutil.which(program)):
        raise InputError(f"This needs {program} on the PATH.")
    return playwright.chromium.launch(executable_path=path, args=[f"--{flag}" for flag in _FLAGS.split()])
