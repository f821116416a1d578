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

# These start first, in this order, so that no worker is left alone with a long file at the end.
SLOWEST = (
    "tests/kernels/msa/test_cards.py",
    "tests/docs/test_examples.py",
    "tests/serve/",
    "tests/train_demo/",
    "tests/parallel/",
    "tests/editing/",
    "tests/kernels/",
    "tests/batch/",
    "tests/checkpoint/",
    "tests/bench/",
    "tests/test_parity.py",
    "tests/cli/",
)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The imports make many objects that are never freed. Each full garbage collection would visit them all."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    items.sort(
        key=lambda item: next((n for n, path in enumerate(SLOWEST) if item.nodeid.startswith(path)), len(SLOWEST))
    )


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
