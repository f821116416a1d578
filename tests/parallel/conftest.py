import pytest


@pytest.fixture(scope="session")
def ten_heads(tmp_path_factory, device):
    """Two ranks get 5 heads each; three get 4, 3 and 3; four get 3, 3, 2 and 2."""
    from tests.support.checkpoints import USUAL, write_checkpoint

    dim = 128 if device.type == "cuda" else 32
    transformer = {"num_attention_heads": 10, "attention_head_dim": dim, "rope_freq_dim": 4, "hidden_size": 64}
    return write_checkpoint(tmp_path_factory.mktemp("ten-heads"), USUAL | {"transformer": transformer})
