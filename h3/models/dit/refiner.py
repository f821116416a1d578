"""The text refiner. It sees no timestep, so it runs once a job and its weights only pass through the device."""

from torch import Tensor
from torch.nn.functional import rms_norm

from h3.attention import batched_attention
from h3.checkpoint.model_configs import DitConfig
from h3.models.dit.load import Loader
from h3.models.dit.names import refiner_prefix


def refine_text(config: DitConfig, loader: Loader, text: Tensor) -> Tensor:
    """(text rows, text_dim) to (text rows, hidden)."""

    def norm(x: Tensor, gain: Tensor, eps: float) -> Tensor:
        return rms_norm(x, gain.shape, gain, eps)

    x = loader.linear("context_embedder")(text.to(loader.device, loader.dtype))
    for layer in range(config.num_refiner_layers):
        block = loader.adapt(loader.block(refiner_prefix(layer)), refiner_prefix(layer), config, loader.device)
        qkv = block.qkv(norm(x, block.norm1, config.norm_eps)).view(1, len(x), 3, config.num_attention_heads, -1)
        q, k = (norm(qkv[:, :, n], block.qk_gains[n], config.qk_norm_eps) for n in (0, 1))
        x = x + block.out(batched_attention(q, k, qkv[:, :, 2].contiguous())[0].flatten(1))
        x = x + block.down(loader.kernels.swiglu(block.up(norm(x, block.norm2, config.norm_eps)), loader.dtype))
    return norm(x, loader.tensor("token_refiner.final_norm.weight"), config.final_norm_eps)
