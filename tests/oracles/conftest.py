import pytest
from diffusers import MiniMaxH3Transformer3DModel

from tests.support.checkpoints import write_checkpoint
from tests.support.vllm_omni import RELEASED_CHANNELS


@pytest.fixture(scope="session")
def wide_checkpoint(tmp_path_factory):
    """A small random model with the released model's latent channels, which vllm-omni's code insists on."""
    return write_checkpoint(tmp_path_factory.mktemp("wide"), RELEASED_CHANNELS)


@pytest.fixture(scope="session")
def diffusers_dits(wide_checkpoint):
    """That model's two DiTs as diffusers runs them, by folder name."""
    parts = ("transformer", "transformer_ref")
    return {part: MiniMaxH3Transformer3DModel.from_pretrained(wide_checkpoint / part).eval() for part in parts}
