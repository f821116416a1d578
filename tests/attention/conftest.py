from tests.kernels.attention.conftest import fp8_rounds_as_on_a_gpu  # noqa: F401
