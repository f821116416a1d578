from tests.support.triton_interpreter import interpreter_does_no_idle_work  # noqa: F401
