import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SHARED_KIB = {80: 163, 89: 99, 100: 227, 120: 99}  # the most that one program may have
SM90_SHARED_KIB = 228  # on one multiprocessor, of which each resident program costs 1


def test_the_triton_kernels_compile_for_other_cards_and_fit_their_shared_memory():
    command = [sys.executable, "-m", "tests.kernels.attention.offline", *map(str, SHARED_KIB)]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run(command, cwd=Path(__file__).parents[3], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    cards = json.loads(done.stdout)
    for card, limit in SHARED_KIB.items():
        found = cards[str(card)]
        assert found["name"] == ("triton" if card == 80 else "triton 8-bit")  # Ampere has no FP8
        assert {"_pool", "_score", "_select", "_attend", "_correct"} <= set(found["shared"])
        assert 0 < max(found["shared"].values()) <= 1024 * limit, (card, found)


@pytest.mark.parametrize("bits", [16, 8])
@pytest.mark.parametrize("query_block", [None, 64, 128])
def test_the_hopper_kernel_compiles_without_spills_or_serialised_products(bits, query_block):
    pytest.importorskip("cuda.bindings", reason="needs a CUDA build of torch")
    from h3.kernels.attention.hopper import VARIANTS

    variant = VARIANTS[bits, query_block]
    cubin, report = variant.compile()
    assert cubin.startswith(b"\x7fELF")
    assert "for 'sm_90a'" in report
    assert " 0 bytes spill stores" in report
    assert "Potential Performance Loss" not in report
    assert (variant.shared_bytes + 1024) * (2 // variant.consumers) <= 1024 * SM90_SHARED_KIB
