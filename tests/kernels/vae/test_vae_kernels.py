import pytest
import torch
from torch.nn.functional import group_norm, pad, rms_norm, scaled_dot_product_attention, silu

from h3.bench.gpu_timing import relative_error
from h3.kernels.block import Rope, torch_ops
from h3.kernels.vae.between_convolutions import activate_and_pad, add_and_measure


def normal(device, *shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(device) for shape in shapes]


@pytest.mark.parametrize(("channels", "before"), [(24, 1), (136, 0)])
def test_between_two_convolutions(device, channels, before):
    shape = (2, 2, 3, 5, channels)
    x, skip, bias, gain, shift = normal(device, shape, shape, channels, channels, channels)
    x, skip = x.half(), skip.half()
    total = x.float() + bias + skip
    moments = add_and_measure(x, bias, skip, groups=4)
    assert relative_error(x, total) < 1e-3
    frames = silu(group_norm(total.flatten(0, 1).movedim(-1, 1), 4, gain, shift, 1e-6))
    frames = pad(frames, (before, 1, before, 1), "reflect").movedim(1, -1).unflatten(0, (2, 2))
    expected = pad(frames, (0, 0, 0, 0, 0, 0, 2, 0))
    assert relative_error(activate_and_pad(x, (moments, gain, shift), 1e-6, 2, before), expected) < 1e-3


def test_hoppers_kernels_compile_without_spilling_or_serialising():
    pytest.importorskip("cuda.bindings")
    from h3.kernels.vae import hopper_products, hopper_tile_attention

    for _, report in (
        hopper_products.compile_product(8, hopper_products.ROTATE),
        hopper_tile_attention.compile_attention(),
    ):
        assert " 0 bytes spill stores" in report and "serialized" not in report


@pytest.mark.gpu
@pytest.mark.parametrize("bits", [16, 8])
@pytest.mark.parametrize(("tiles", "rows", "width"), [(1, 33, 256), (3, 1797, 1024)])
def test_hoppers_products_match_the_separate_operations(device, bits, tiles, rows, width):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    from h3.kernels.vae.hopper_products import add_gated_product, qkv_product, swiglu_product

    count, wide = tiles * rows, 6 * width
    x, weight, bias, gate, stream, angles = normal(
        device, (count, width), (wide, width), wide, wide, (count, wide), (rows, 24)
    )
    x, weight, rope = x.half(), (weight / width**0.5).half(), Rope.from_angles(angles, 64)
    product = x.float() @ weight.float().T + bias
    if bits == 8:
        x, weight = (torch_ops.quantise(matrix, torch.int8) for matrix in (x, weight))
        product = (x.values * x.scales) @ (weight.values * weight.scales).T + bias
    qkv = product.view(count, 3, -1, 64)

    torch_ops.norm_rope(qkv, None, rope, 1e-5, rotated := torch.empty_like(qkv))
    torch.testing.assert_close(
        qkv_product(x, weight, bias, rope, 1e-5).float(), rotated.flatten(1), rtol=1e-3, atol=1e-3
    )
    gated = torch_ops.swiglu(product, torch.float32)
    torch.testing.assert_close(swiglu_product(x, weight, bias).float(), gated, rtol=1e-3, atol=1e-3)
    expected = stream + gate * product
    add_gated_product(stream, x, weight, bias, gate)
    torch.testing.assert_close(stream, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize(("tiles", "rows"), [(2, 33), (2, 192), (3, 261), (5, 1797)])
@pytest.mark.parametrize("keys", ["random", "aligned", "opposed"])
def test_hoppers_attention_matches_float32_up_to_the_largest_and_smallest_logits(device, tiles, rows, keys):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    from h3.kernels.vae.hopper_tile_attention import attend_in_tiles

    (qkv,) = normal(device, (tiles, rows, 3, 8, 64))
    if keys != "random":
        common = 10 * qkv[0, 0, 0].clone()
        qkv[:, :, 0] += common
        qkv[:, :, 1] += common if keys == "aligned" else -common
    qkv[:, :, :2] = rms_norm(qkv[:, :, :2], (64,))
    qkv = qkv.half()
    expected = scaled_dot_product_attention(*qkv.float().permute(2, 0, 3, 1, 4)).transpose(1, 2)
    assert relative_error(attend_in_tiles(qkv.view(tiles * rows, -1), rows).view(expected.shape), expected) < 1e-3
