from types import SimpleNamespace

import torch

from h3.kernels.msa import fused
from h3.kernels.msa.kv_cache import DECODE_ROWS, LayerCache, Sparsity
from tests.support.cross_compile import SHARED_MEMORY, cross_compile


def launch_a_real_layer(capability, dtype=torch.bfloat16):
    torch.cuda.get_device_properties = lambda device: SimpleNamespace(major=capability // 10)  # in its own process

    def empty(*shape, dtype=dtype):
        return torch.empty(shape, dtype=dtype, device="meta")

    start, cache = empty(1, dtype=torch.long), LayerCache.allocate(4, 32768, empty(), 128, Sparsity())
    for rows in (DECODE_ROWS, 4096):
        fused.sparse_attention(empty(rows, 64, 128), empty(rows, 4, 128), cache, start, Sparsity())
        fused.dense_attention(empty(rows, 64, 128), cache, start)
    x, angles = empty(1, 6144), empty(1, 32, dtype=torch.float32)
    fused.store(empty(1, 77, 128), empty(73, 128, dtype=torch.float32), angles, angles, cache, start, 1e-6)
    fused.norm(x, empty(6144, dtype=torch.float32), 1e-6)
    fused.swiglu(x, 1.702, 7.0)
    routed = fused.route(empty(1, 128, dtype=torch.float32), empty(128, dtype=torch.float32), 4, 2.0)
    fused.add_experts(x, x, *routed, empty(128, 6144, 6144), empty(128, 6144, 3072), 1.702, 7.0)


def test_the_kernels_compile_for_other_cards_within_their_shared_memory():
    compiled = cross_compile(launch_a_real_layer)
    assert list(compiled) == [80, 89, 100, 120]
    for capability, kernels in compiled.items():
        assert len({name for name, _ in kernels}) == 12
        assert [name for name, shared in kernels if shared > SHARED_MEMORY[capability]] == []
