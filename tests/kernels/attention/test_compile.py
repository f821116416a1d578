import pytest
import torch

from h3.attention import own
from h3.attention.base import AttentionTarget
from h3.attention.sparse import sparse_attention
from h3.config.attention_settings import SparseSettings
from tests.support.cross_compile import EVERY_CARD, SHARED_MEMORY, cross_compile

SM90_SHARED_KIB = 228  # on one multiprocessor, of which each resident program costs 1


def launch_everything(card):
    q, mask = torch.zeros(256, 1, 128, dtype=torch.bfloat16), torch.ones(2, dtype=torch.bool)
    kernels = own.best_kernels(AttentionTarget(128, q.dtype, divmod(card, 10)), 8)
    sparse_attention(q, q, q, mask, SparseSettings(query_block=128), kernels)  # the larger tile
    kernels.attend(q, q, q, bits=16)


def test_the_triton_kernels_compile_for_other_cards_and_fit_their_shared_memory():
    cards = cross_compile(launch_everything, EVERY_CARD)
    assert set(cards) == {80, 86, 89, 100, 103, 120, 121}
    for card, kernels in cards.items():
        names = {name for name, _ in kernels}
        assert names >= {"_pool", "_score", "_select", "_round_keys", "_attend"}
        assert ("_round_values" in names) == (card >= 89)  # Ampere has no FP8, so V stays in bf16
        assert max(shared for _, shared in kernels) <= SHARED_MEMORY[card], (card, kernels)


def test_a_cubin_is_compiled_again_only_if_its_source_or_constants_change(tmp_path, monkeypatch):
    pytest.importorskip("cuda.bindings", reason="needs a CUDA build of torch")
    from h3.kernels.attention import nvrtc

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source, real, compiled = tmp_path / "a.cu", nvrtc._compile, []
    monkeypatch.setattr(nvrtc, "_compile", lambda *given: compiled.append(given) or real(*given))
    results = []
    for sign, value in ("+1", "+1", "+2", "-2"):
        source.write_text(f"__global__ void f(int* x) {{ *x {sign}= N; }}")
        results.append(nvrtc.compile_cubin(source, "sm_90a", {"N": int(value)}))
    assert (len(compiled), len({cubin for cubin, _ in results}), results[0]) == (3, 3, results[1])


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
