"""What `auto` does on machines that lack something: Windows' torch, no Triton, an old card."""

import sys
from types import SimpleNamespace

import pytest
import torch
from torch.nn.attention import SDPBackend

from h3.attention import batched_attention, choosing, own
from h3.attention.base import AttentionTarget
from h3.attention.choosing import choose_dense, shortfalls
from h3.bench.attention_reference import masked_attention
from h3.bench.gpu_timing import relative_error
from h3.bench.workloads import standard_layout
from h3.config.attention_settings import AttentionSettings
from h3.config.presets import load_settings
from h3.errors import InputError
from tests.attention.test_plan import install  # noqa: F401
from tests.kernels.attention.cases import gaussian

pytestmark = pytest.mark.usefixtures("install")

CUDNN, FLASH, EFFICIENT = SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION
EXACT, FAST = (load_settings(preset).attention for preset in ("exact", "fast"))


def card(capability=(8, 9), fused=(CUDNN, FLASH, EFFICIENT), dtype=torch.bfloat16):
    return AttentionTarget(128, dtype, capability, frozenset(fused))


@pytest.fixture
def no_triton(monkeypatch):
    for module in (own, choosing):
        monkeypatch.setattr(module, "find_spec", lambda name: None)


@pytest.fixture
def planned(monkeypatch):
    def plan(settings, target):
        monkeypatch.setattr(AttentionTarget, "of", lambda *_: target)
        sizes = {"steps": 50, "head_dim": 128, "dtype": target.dtype, "device": torch.device("cpu")}
        return choosing.plan_attention(settings, standard_layout(), **sizes).name

    return plan


@pytest.mark.parametrize(
    ("capability", "fused", "name"),
    [
        ((8, 9), (CUDNN, FLASH, EFFICIENT), "torch's FlashAttention 2"),
        ((8, 9), (CUDNN, EFFICIENT), "cudnn"),
        ((8, 6), (EFFICIENT,), "triton"),
        ((12, 0), (FLASH, EFFICIENT), "torch's FlashAttention 2"),
        ((7, 5), (EFFICIENT,), "sdpa"),
    ],
)
def test_auto_takes_only_a_kernel_that_torch_can_run(capability, fused, name):
    assert choose_dense(EXACT, card(capability, fused)).name == name
    assert shortfalls(EXACT, card(capability, fused)) == []


@pytest.mark.parametrize(("backend", "cause"), [("flash", "needs the flash-attn package"), ("cudnn", "cannot run")])
def test_a_named_kernel_that_torch_lacks_is_refused(backend, cause):
    with pytest.raises(InputError, match=cause):
        choose_dense(AttentionSettings(backend=backend), card(fused=[EFFICIENT]))


@pytest.mark.parametrize("capability", [(8, 6), (9, 0), (12, 0)])
def test_without_triton_fast_runs_dense_and_says_how_to_get_it(no_triton, planned, caplog, capability):
    windows = card(capability, [CUDNN, EFFICIENT])
    assert planned(FAST, windows) == "cudnn (dense: no sparse kernel runs here)"
    assert "without 8-bit and sparse attention" in caplog.text
    assert "triton-windows" in caplog.text
    assert shortfalls(EXACT, windows) == []


@pytest.mark.parametrize("capability", [(7, 5), (0, 0)])
def test_an_old_or_foreign_card_runs_dense_and_says_why(planned, caplog, capability):
    assert planned(FAST, card(capability, [])) == "sdpa (dense: no sparse kernel runs here)"
    assert "from Ampere" in caplog.text
    assert "memory grows with the square" in caplog.text


def test_the_float32_reference_never_runs_on_a_card_unannounced(planned, caplog):
    assert planned(FAST, card()).startswith("sparse triton 8-bit")
    assert planned(FAST, AttentionTarget(128, torch.bfloat16, (0, 0), on_cpu=True)).startswith("sparse torch 8-bit")
    assert "Running" not in caplog.text
    assert planned(FAST, card(dtype=torch.float32)).startswith("sparse torch 8-bit")
    assert "float32 reference" in caplog.text


def test_sage_gets_copies_of_a_few_heads_at_a_time(monkeypatch):
    settings, calls = AttentionSettings(backend="sage", bits=8), []
    with pytest.raises(InputError, match="pip install sageattention"):
        choose_dense(settings, card())

    def sageattn(q, k, v, tensor_layout="HND"):
        calls.append((tensor_layout, q.shape[2]))
        k -= k.mean(1, keepdim=True)  # as version 1 does
        return batched_attention(q, k, v)

    monkeypatch.setitem(sys.modules, "sageattention", SimpleNamespace(sageattn=sageattn))
    for heads, sizes in [(17, [2] * 8 + [1]), (1, [1])]:
        operands = gaussian(50, heads, 64, dtype=torch.float32, device="cpu")
        keys, calls[:] = operands[1].clone(), []
        assert relative_error(choose_dense(settings, card()).attend(*operands), masked_attention(*operands)) < 1e-5
        assert torch.equal(operands[1], keys)
        assert calls == [("NHD", size) for size in sizes]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_torch_runs_just_the_kernels_that_it_says_it_can(dtype):
    q = torch.randn(1, 2, 300, 128, device="cuda", dtype=dtype)

    def runs(kernel):
        try:
            with torch.nn.attention.sdpa_kernel(kernel):
                return torch.nn.functional.scaled_dot_product_attention(q, q, q).isfinite().all()
        except RuntimeError:
            return False

    assert AttentionTarget.of(128, dtype, q.device).fused == set(filter(runs, (CUDNN, FLASH, EFFICIENT)))
