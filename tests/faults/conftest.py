from tests.processes.conftest import stage  # noqa: F401
