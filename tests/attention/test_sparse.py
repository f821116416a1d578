import pytest
import torch

from h3.attention.sparse import Sparse, route, sparse_attention, video_blocks
from h3.bench.attention_reference import masked_attention
from h3.bench.gpu_timing import relative_error
from h3.bench.workloads import reference_layout, standard_layout
from h3.config.attention_settings import SparseSettings
from h3.core.layout import Given, Kind, build_layout
from h3.kernels.attention.blocks import count_blocks
from tests.kernels.attention.cases import DEVICE, FAMILIES, ON_GPU, family_kernels, gaussian

IN_TORCH = family_kernels("torch")
ROWS = 4200 if ON_GPU else 600  # ten key blocks: the least budget is eight


def mask_for(rows, settings):
    """Only the first query block is dense."""
    return torch.arange(count_blocks(rows, settings.query_block), device=DEVICE) > 0


def test_the_standard_workload_has_the_published_budget_and_a_dense_prefix():
    mask = video_blocks(standard_layout(), 64)
    assert (len(mask), SparseSettings().budget(len(mask))) == (590, 152)
    assert mask.tolist() == [False] * 7 + [True] * 583


@pytest.mark.parametrize("size", [64, 128])
def test_only_blocks_of_nothing_but_video_may_be_sparse(size):
    text = torch.tensor([Kind.TEXT] * 10 + [Kind.TEXT_VIDEO] * 300 + [Kind.TEXT_PICTURE] * 300)
    given = [Given("picture", (1, 16, 17)), Given("video", (2, 12, 13), 150), Given("first", (1, 16, 17))]
    layout = build_layout(text, given, (3, 10, 11), 140)
    moving = {Kind.VIDEO, Kind.GIVEN_VIDEO, Kind.TEXT_VIDEO}
    assert video_blocks(layout, size).tolist() == [set(block.tolist()) <= moving for block in layout.kinds.split(size)]


@pytest.mark.parametrize("held", [Given("first", (1, 8, 16)), Given("last", (1, 8, 16)), Given("guide", (1, 8, 16))])
def test_references_may_count_as_video_but_keyframes_and_guides_never(held):
    def sparse_blocks(*given):
        layout = build_layout(torch.tensor([Kind.TEXT] * 64 + [Kind.TEXT_PICTURE] * 64), given, (1, 8, 8), 32)
        return "".join(".x"[block] for block in video_blocks(layout, 64, references=True).tolist())

    # Text, the text encoder's view of a picture, two blocks for each picture, sound, video.
    assert sparse_blocks(held) == ".." + ".." + ".x"
    assert sparse_blocks(held, Given("picture", (1, 8, 16))) == ".x" + ".." + "xx" + ".x"


@pytest.mark.parametrize(
    ("layout", "references", "kept"),
    [
        (standard_layout, False, 152 + 7),
        (standard_layout, True, 152 + 7),
        (reference_layout, False, 152 + 194),
        (reference_layout, True, 192 + 10),
    ],
)
def test_the_budget_is_a_share_of_the_blocks_that_compete_for_it(layout, references, kept):
    layout, settings = layout(), SparseSettings(query_block=128, keep_non_video=True, sparse_references=references)
    plan = Sparse.plan(settings, layout, 50, IN_TORCH.dense(), IN_TORCH, DEVICE, layers=50)
    q, k, _ = gaussian(layout.rows, 1, dim=2)
    assert route(q, k, plan.query_mask, settings, IN_TORCH, plan.forced).counts[0, -1] == kept


@pytest.mark.parametrize(
    ("mask", "error", "cause"),
    [
        (None, ValueError, "needs a query block mask"),
        ([True, True], TypeError, "bool tensor, not list"),
        (torch.ones(2), TypeError, "not torch.float32"),
        (torch.ones(3, dtype=torch.bool), ValueError, r"shape \(3,\), but 100 rows in blocks of 64 need \(2,\)"),
        (torch.ones(1, 2, dtype=torch.bool), ValueError, r"shape \(1, 2\)"),
        (torch.ones(2, dtype=torch.bool, device="meta"), ValueError, "on the device meta"),
    ],
)
def test_a_missing_or_wrong_mask_is_named(mask, error, cause):
    with pytest.raises(error, match=cause):
        sparse_attention(*gaussian(100), mask, SparseSettings(), IN_TORCH)


def test_operands_that_differ_are_refused():
    q, k, v = gaussian(100)
    with pytest.raises(ValueError, match="must be alike"):
        sparse_attention(q, k[:99], v, mask_for(100, SparseSettings()), SparseSettings(), IN_TORCH)


@pytest.mark.parametrize("family", FAMILIES)
def test_sparse_rows_keep_their_best_blocks_and_dense_rows_keep_all(family):
    settings, kernels = SparseSettings(query_block=128), family_kernels(family)
    q, k, v = gaussian(ROWS, 1)
    mask = mask_for(ROWS, settings)
    kept = route(q, k, mask, settings, kernels)
    scores = IN_TORCH.score(q, k, query_block=128, query_cells=4, key_cells=4)[0, 1:]
    budget = settings.budget(count_blocks(ROWS))
    chosen = scores[kept.mask[0, 1:]].view(-1, budget).sort(descending=True).values
    torch.testing.assert_close(chosen, scores.topk(budget).values, rtol=0, atol=1e-4)

    out, dense = sparse_attention(q, k, v, mask, settings, kernels), masked_attention(q, k, v)
    assert relative_error(out, masked_attention(q, k, v, kept)) < 0.004
    assert relative_error(out[:128], dense[:128]) < 0.004
    assert relative_error(out[128:], dense[128:]) > 0.1


@pytest.mark.parametrize("family", FAMILIES[:2])
def test_forced_keys_come_on_top_of_the_budget(family):
    settings, (q, k, _) = SparseSettings(keep_non_video=True, sparsity=0.9), gaussian(1000, 1)
    q += 1
    k[:128] -= 1  # the router's last choice
    mask, kernels = mask_for(1000, settings), family_kernels(family)
    plain = route(q, k, mask, settings.replace(keep_non_video=False), kernels).mask[:, 1:]
    forced = route(q, k, mask, settings, kernels, torch.arange(2, device=DEVICE)).mask[:, 1:]
    assert not plain[..., :2].any()
    assert forced[..., :2].all()
    assert torch.equal(forced[..., 2:], plain[..., 2:])
    with pytest.raises(ValueError, match="non-video key blocks"):
        route(q, k, mask, settings, kernels)


def test_a_diffuse_head_gets_a_larger_budget_than_a_sharp_one():
    settings, (q, k, _) = SparseSettings(sparsity=0.9, head_recall=0.7), gaussian(64 * 40)
    q[:, 0] += 2
    k[:192, 0] += 2
    counts = route(q, k, mask_for(len(q), settings), settings, IN_TORCH).counts
    assert counts.tolist() == [[40] + [8] * 39, [40] + [32] * 39]  # 70% of 40 is 28


@pytest.mark.parametrize("family", ["torch", *(pytest.param(x, marks=pytest.mark.gpu) for x in ("triton", "hopper"))])
@pytest.mark.parametrize("bits", [16, 8])
@pytest.mark.parametrize("extras", [{}, {"query_block": 128, "head_recall": 0.5}])
def test_a_head_has_the_same_bytes_in_any_company(family, bits, extras):
    settings, kernels, operands = SparseSettings(**extras), family_kernels(family, bits), gaussian(ROWS, 5)
    mask = mask_for(ROWS, settings)
    whole = sparse_attention(*operands, mask, settings, kernels)
    assert torch.equal(whole, sparse_attention(*operands, mask, settings, kernels))
    groups = zip(*(x.split([1, 4], 1) for x in operands), strict=True)
    assert torch.equal(whole, torch.cat([sparse_attention(*group, mask, settings, kernels) for group in groups], 1))
