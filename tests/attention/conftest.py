from tests.kernels.attention.conftest import fp8_rounds_as_on_a_gpu  # noqa: F401
from tests.support.triton_interpreter import interpreter_does_no_idle_work  # noqa: F401
