"""The estimate of sampling's memory, against the tensors that are really alive, at a sixteenth of the width."""

import gc
import weakref
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from h3.bench.seeded import SeededTensors
from h3.bench.workloads import Workload
from h3.checkpoint.model_configs import DitConfig
from h3.config.settings import Settings
from h3.core.geometry import Geometry, Size
from h3.core.layout import Kind, build_layout
from h3.events import Monitor
from h3.kernels.block import BlockKernels
from h3.models.dit import names
from h3.models.dit.load import Loader
from h3.models.dit.model import Dit
from h3.models.offload.split import Split
from h3.parallel.ulysses import plan_exchange
from h3.parallel.world import World
from h3.planning.needs import Needs, Weights

CPU = torch.device("cpu")
NARROW = DitConfig(attention_head_dim=8, hidden_size=336, ffn_dim=896, rope_freq_dim=1, in_channels=2, text_dim=8)
CONFIG = replace(NARROW, num_layers=3, num_refiner_layers=1, time_embed_dim=8, time_embed_hidden_dim=8)
BLOCK = 2 * 336 * (4 * 448 + 3 * 896)


class Peak(TorchDispatchMode):
    """Counts what is allocated inside it. Products give their shapes only, which is all that matters here."""

    def __init__(self):
        super().__init__()
        self.live, self.most = {}, 0

    def __enter__(self):
        gc.disable()  # memory that waits for a collection is memory in use
        return super().__enter__()

    def __exit__(self, *error):
        gc.enable()
        return super().__exit__(*error)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.mm.default:
            out = args[0].new_zeros(len(args[0]), args[1].shape[1])
        else:
            out = function(*args, **kwargs or {})
        given = {id(x.untyped_storage()) for x in tree_leaves(args) if isinstance(x, torch.Tensor)}
        for storage in (x.untyped_storage() for x in tree_leaves(out) if isinstance(x, torch.Tensor)):
            if id(storage) not in given | self.live.keys():
                self.live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, id(storage))
        self.most = max(self.most, sum(self.live.values()))
        return out


# Like the fused kernels, and unlike their torch versions, these allocate their results and nothing else.
FUSED = BlockKernels(
    "torch",
    add_norm=lambda x, *rest: torch.zeros_like(x, dtype=rest[-1]),
    norm_rope=lambda *_, out: None,
    swiglu=lambda x, dtype: x.new_zeros(len(x), x.shape[1] // 2),
    quantise=lambda x, dtype: x,
    take=None,
)


@pytest.mark.parametrize(
    ("split", "cache"),
    [(Split(3), None), (Split(3), {}), (Split(0), None), (Split(1, chunks=4), None), (Split(0, chunks=56), None)],
)
def test_sampling_is_estimated_within_a_tenth(split, cache):
    geometry, canvas, settings = Geometry(), Size(512, 256), Settings(cache=cache, steps=3)
    layout = build_layout(torch.full((32,), Kind.TEXT), (), geometry.grid(canvas, 37), geometry.audio_latents(124))
    seeded = SeededTensors(shapes := names.wanted(CONFIG).shapes, CPU, torch.bfloat16)
    seeded.read = {name: seeded.read(name) for name in shapes}.get
    dit = Dit(CONFIG, Loader(seeded, CPU, torch.bfloat16, FUSED), Monitor(), split=split)
    work = Workload.of(layout, CONFIG, CPU, 3)
    attend = plan_exchange(lambda q, *_, **__: torch.zeros_like(q), FUSED, World(), None, rows=layout.rows, heads=56)
    with Peak() as peak:
        run = dit.prepare(
            layout, work.schedule, text=work.text, attend=attend, world=World(), cache=settings.cache, monitor=Monitor()
        )
        for step in range(2):
            run.forward(work.video, work.audio, step)
    needs = Needs(CONFIG, {}, geometry, Weights((BLOCK,) * 3, (BLOCK,) * 3), settings, 2, canvas, 124, 32)
    assert needs.rows == layout.rows
    assert needs.denoise(split.chunks, split.resident < 3) == pytest.approx(peak.most, rel=0.1)
