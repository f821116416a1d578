import pytest
import torch
import triton.language as tl
from triton.runtime import interpreter


@pytest.fixture(autouse=True)
def fp8_rounds_as_on_a_gpu(monkeypatch):
    """Triton's interpreter loses the carry when it rounds up to a power of two."""
    convert = interpreter._convert_float

    def through_torch(data, source, target, rounding):
        if (source, target) == (tl.float32, tl.float8e4nv):
            return torch.tensor(data).clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8).numpy()
        if source == tl.float8e4nv:
            return (
                torch.tensor(data)
                .view(torch.float8_e4m3fn)
                .to(getattr(torch, f"float{target.primitive_bitwidth}"))
                .numpy()
            )
        return convert(data, source, target, rounding)

    monkeypatch.setattr(interpreter, "_convert_float", through_torch)
