import logging
import sys
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from h3.attention import batched_attention, check_attention, plan_attention
from h3.attention.base import AttentionTarget
from h3.attention.choosing import choose_dense
from h3.bench.attention_reference import masked_attention
from h3.bench.gpu_timing import relative_error
from h3.config.attention_settings import AttentionSettings, SparseSettings
from h3.core.layout import Kind, build_layout
from h3.errors import InputError
from tests.kernels.attention.cases import DEVICE, gaussian

CPU = torch.device("cpu")
LAYOUT = build_layout(torch.full((20,), Kind.TEXT), (), (5, 15, 15), 30)  # 80 rows that are not video, then 1,125
FLASH_MODULES = ["flash_attn.cute", "flash_attn_interface", "fa3_fwd_interface", "flash_attn"]


def plan(steps=8, head_dim=24, dtype=torch.float32, device=CPU, **settings):
    return plan_attention(
        AttentionSettings(**settings), LAYOUT, steps=steps, head_dim=head_dim, dtype=dtype, device=device
    )


def cpu_operands(dim=24):
    return gaussian(LAYOUT.rows, dim=dim, dtype=torch.float32, device=CPU)


@pytest.fixture
def install(monkeypatch):
    """Hides the optional packages, and returns a function that puts in a stand-in for one."""
    for module in [*FLASH_MODULES, "cudnn", "sageattention"]:
        monkeypatch.setitem(sys.modules, module, None)
    return lambda module, **names: monkeypatch.setitem(sys.modules, module, SimpleNamespace(**names))


@pytest.mark.parametrize("head_dim", [6, 24, 128])
def test_auto_is_exact_on_a_cpu_and_says_what_it_chose(head_dim, caplog):
    with caplog.at_level(logging.INFO):
        attention = plan(head_dim=head_dim)
    operands = cpu_operands(head_dim)
    out = attention(*operands, step=7, layer=3)
    assert out.is_contiguous()
    assert relative_error(out, masked_attention(*operands)) < 1e-5
    assert "Attention: sdpa" in caplog.text


@pytest.mark.parametrize(
    ("capability", "bits", "head_dim", "dtype", "name"),
    [
        ((9, 0), 16, 128, torch.bfloat16, "hopper"),
        ((9, 0), 8, 128, torch.bfloat16, "hopper 8-bit"),
        ((9, 0), 16, 64, torch.bfloat16, "cudnn"),
        ((9, 0), 16, 20, torch.bfloat16, "sdpa"),
        ((9, 0), 16, 128, torch.float32, "sdpa"),
        ((10, 0), 16, 128, torch.bfloat16, "cudnn"),
        ((10, 0), 8, 128, torch.bfloat16, "cudnn"),
        ((12, 0), 8, 128, torch.bfloat16, "triton 8-bit"),
        ((8, 9), 8, 128, torch.bfloat16, "triton 8-bit"),
        ((8, 6), 8, 128, torch.bfloat16, "triton 8-bit QK"),
        ((8, 0), 16, 128, torch.bfloat16, "torch's FlashAttention 2"),
        ((0, 0), 8, 24, torch.float32, "torch 8-bit"),
    ],
)
def test_auto_goes_by_the_card(install, capability, bits, head_dim, dtype, name):
    assert choose_dense(AttentionSettings(bits=bits), AttentionTarget(head_dim, dtype, capability)).name == name


def test_blackwell_takes_cudnn_fp8_if_it_is_installed(install):
    blackwell = AttentionTarget(128, torch.bfloat16, (10, 0))
    with pytest.raises(InputError, match="pip install nvidia-cudnn-frontend"):
        choose_dense(AttentionSettings(backend="cudnn-fp8", bits=8), blackwell)
    install("cudnn")
    assert choose_dense(AttentionSettings(bits=8), blackwell).name == "cudnn-fp8"


def test_flash_takes_the_newest_package_that_runs_on_the_card(install):
    def flash(capability):
        return choose_dense(AttentionSettings(backend="flash"), AttentionTarget(128, torch.bfloat16, capability))

    install("flash_attn", flash_attn_func=batched_attention)
    assert flash((9, 0)).name == "flash-attn 2"
    install("flash_attn_interface", flash_attn_func=batched_attention)
    assert [flash(card).name for card in [(8, 9), (9, 0), (10, 0)]] == ["flash-attn 2", "flash-attn 3", "flash-attn 2"]
    install("flash_attn.cute", flash_attn_func=lambda *operands: (batched_attention(*operands), None))
    assert flash((10, 0)).name == "flash-attn 4"
    operands = cpu_operands()
    assert relative_error(flash((10, 0)).attend(*operands), masked_attention(*operands)) < 1e-5


@pytest.mark.parametrize("backend", ["hopper", "triton", "flash", "cudnn", "cudnn-fp8", "sage"])
def test_a_named_back_end_that_cannot_run_is_refused(backend):
    settings = AttentionSettings(backend=backend, bits=8 if backend in ("cudnn-fp8", "sage") else 16)
    with pytest.raises(InputError, match=f"The {backend} attention back end needs an"):
        check_attention(settings, head_dim=128, dtype=torch.bfloat16, device=CPU)
    with pytest.raises(InputError, match="needs bfloat16, not float32"):
        choose_dense(settings, AttentionTarget(128, torch.float32, (9, 0)))
    with pytest.raises(InputError, match="head size of 20"):
        choose_dense(settings, AttentionTarget(20, torch.bfloat16, (9, 0)))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"backend": "sdpa", "bits": 8}, "no 8-bit"),
        ({"backend": "cudnn-fp8"}, "needs bits = 8"),
        ({"backend": "sage"}, "needs bits = 8"),
        ({"sparse": {"sparsity": 75}}, "sparsity: should be less than 1"),
        ({"sparse": {"key_cells": 3}}, "key_cells: should be 1, 2, 4 or 8"),
        ({"sparse": {"warm_up": 0.1}}, "Did you mean 'warmup'"),
    ],
)
def test_bad_settings_get_one_line(fields, cause):
    with pytest.raises(InputError, match=cause):
        AttentionSettings(**fields)


def test_approximations_are_named():
    assert AttentionSettings(backend="flash").approximations == []
    assert AttentionSettings(bits=8, sparse={}).approximations == ["8-bit attention", "sparse attention (75% dropped)"]


def test_the_warm_up_scales_with_the_steps():
    assert [SparseSettings().dense_steps(steps) for steps in (4, 8, 15, 50)] == [1, 2, 3, 10]


@given(blocks=st.integers(1, 4000), percent=st.integers(0, 99))
def test_the_budget_is_the_next_multiple_of_eight(blocks, percent):
    expected = next(n for n in range(8, 4008, 8) if 100 * n >= (100 - percent) * blocks)
    assert SparseSettings(sparsity=percent / 100).budget(blocks) == min(blocks, expected)


@pytest.mark.parametrize("extras", [{}, {"keep_non_video": True, "query_block": 128}])
def test_first_steps_first_layers_and_rows_that_are_not_video_are_dense(extras):
    attention, operands = plan(sparse={"min_rows": 0, "dense_layers": 1, **extras}), cpu_operands()
    dense = masked_attention(*operands)
    assert attention.name == "sparse torch from step 3, else sdpa"
    assert relative_error(attention(*operands, step=1, layer=1), dense) < 1e-5
    assert relative_error(attention(*operands, step=2, layer=0), dense) < 1e-5
    modes = [attention.mode(step=step, layer=layer) for step, layer in [(1, 1), (2, 0), (2, 1), (7, 3)]]
    assert modes[0] == modes[1] != modes[2] == modes[3]
    sparse = attention(*operands, step=2, layer=1)
    assert relative_error(sparse[:128], dense[:128]) < 1e-5
    assert relative_error(sparse[128:], dense[128:]) > 0.5


def test_the_last_layers_can_be_dense():
    attention = plan(sparse={"min_rows": 0, "dense_layers": 1, "dense_last_layers": 2})
    assert attention.name == "sparse torch from step 3, else sdpa"
    sparse = {
        (step, layer) for step in range(8) for layer in range(50) if attention.mode(step=step, layer=layer) == "sparse"
    }
    assert sparse == {(step, layer) for step in range(2, 8) for layer in range(1, 48)}


def test_a_sparse_job_that_runs_dense_says_why():
    assert "no layer is left" in plan(sparse={"min_rows": 0, "dense_last_layers": 50}).name
    assert plan(sparse={}).name == "sdpa (dense: 1205 rows are fewer than 4096)"
    assert plan(sparse={"min_rows": 0}, steps=1).name == "sdpa (dense: every step is warm-up)"


@pytest.mark.parametrize("dim", [64, 20])
@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 1e-5), (torch.float16, 1e-3), (torch.bfloat16, 5e-3)])
def test_batched_attention_takes_views_of_a_fused_buffer(dtype, limit, dim):
    fused = torch.randn(2, 77, 3, 4, dim, generator=torch.Generator().manual_seed(0)).to(DEVICE, dtype)
    expected = torch.stack([masked_attention(*item.unbind(1)) for item in fused])
    assert relative_error(batched_attention(*fused.unbind(2)), expected) < limit


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("settings", "limit"),
    [({"backend": name}, 0.004) for name in ("auto", "hopper", "triton", "flash", "cudnn", "sdpa")]
    + [
        ({"bits": 8}, 0.045),
        ({"backend": "cudnn-fp8", "bits": 8}, 0.07),
        ({"backend": "sage", "bits": 8}, 0.045),
        ({"bits": 8, "sparse": {"min_rows": 0}}, 1.5),
    ],
)
def test_head_groups_on_several_streams_give_the_same_bytes_without_a_sync(settings, limit):
    try:
        attention = plan(head_dim=128, dtype=torch.bfloat16, device=DEVICE, **settings)
    except InputError as error:
        pytest.skip(str(error))
    operands = gaussian(LAYOUT.rows, 28)
    whole = attention(*operands, step=7, layer=0)
    assert relative_error(whole, masked_attention(*operands)) < limit
    groups = [[x.contiguous() for x in group] for group in zip(*(x.split(14, 1) for x in operands), strict=True)]
    torch.cuda.synchronize()
    parts = []
    torch.cuda.set_sync_debug_mode("error")
    try:
        for group in groups:
            with torch.cuda.stream(torch.cuda.Stream()):
                parts.append(attention(*group, step=7, layer=0))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    assert torch.equal(torch.cat(parts, 1), whole)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_flash_attention_2_gives_a_lone_head_the_same_bytes(install, device):
    attend = choose_dense(AttentionSettings(backend="flash"), AttentionTarget(128, torch.bfloat16, (8, 0))).attend
    operands = gaussian(885 if device == "cuda" else 60, 28, 128, dtype=torch.bfloat16, device=device)
    whole = attend(*operands)
    assert relative_error(whole, masked_attention(*operands)) < 0.004
    assert torch.equal(attend(*(x[:, 3:4] for x in operands)), whole[:, 3:4])
