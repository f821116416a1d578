import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")
    torch.set_num_threads(1)  # the tests run in parallel, and the models are tiny

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# One worker runs all of a group, so its files share their browser, their forked ranks or their checkpoints. Any other
# file is a group by itself. These start first, in this order, so that no worker is left alone with one at the end.
GROUPS = (
    ("tests/serve/studio/",),
    ("tests/parallel/", "tests/batch/test_ranks.py", "tests/editing/test_every_way.py"),
    ("tests/serve/test_server.py",),
    ("tests/checkpoint/",),
    ("tests/docs/",),
    ("tests/kernels/msa/",),
    ("tests/editing/",),
    ("tests/bench/toy/",),
    ("tests/batch/",),
    ("tests/kernels/attention/",),
    ("tests/test_parity.py",),
    ("tests/cli/",),
)


def group_of(nodeid):
    """Its place in the order, and its name."""
    places = (place for place, group in enumerate(GROUPS) if nodeid.startswith(group))
    place = next(places, len(GROUPS))
    return place, GROUPS[place][0] if place < len(GROUPS) else nodeid.partition("::")[0]


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    from xdist.scheduler import LoadScopeScheduling

    class ByGroup(LoadScopeScheduling):
        def _split_scope(self, nodeid):
            return group_of(nodeid)[1]

    return ByGroup(config, log)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The imports make many objects that are never freed. Each full garbage collection would visit them all."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)  # new objects between collections
        gc.enable()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: group_of(item.nodeid)[0])


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def device():
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(scope="session")
def reference_data():
    """MiniMax's released configs, indexes, tokenizer and example requests, which are not ours to ship."""
    folder = Path(os.environ.get("H3_REFERENCE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the released configs and samples are absent; set H3_REFERENCE_DATA")
    return folder


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A small random model in the diffusers layout. Copy it before changing it."""
    from tests.support.checkpoints import write_checkpoint

    return write_checkpoint(tmp_path_factory.mktemp("checkpoint"))


@pytest.fixture(scope="session")
def ten_heads(tmp_path_factory, device):
    """Two ranks get 5 heads each; three get 4, 3 and 3; four get 3, 3, 2 and 2."""
    from tests.support.checkpoints import USUAL, write_checkpoint

    dim = 128 if device.type == "cuda" else 32
    transformer = {"num_attention_heads": 10, "attention_head_dim": dim, "rope_freq_dim": 4, "hidden_size": 64}
    return write_checkpoint(tmp_path_factory.mktemp("ten-heads"), USUAL | {"transformer": transformer})
