"""The number types in which the blocks' linear layers can multiply. docs/settings.md names each."""

from typing import Literal

Arithmetic = Literal["plain", "int8", "fp8", "fp8-tensor"]

# As the log and a clip's record name them.
LINEAR_LABELS = {"int8": "INT8", "fp8": "FP8", "fp8-tensor": "FP8", "auto": "8-bit"}
