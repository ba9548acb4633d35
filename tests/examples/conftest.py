from tests.examples.board import board  # noqa: F401
from tests.processes.conftest import stage  # noqa: F401
