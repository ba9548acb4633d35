from contextlib import closing

import pytest

from tests.processes.stage import Stage


@pytest.fixture
def stage(database, project):
    with closing(Stage(project, database)) as stage:
        yield stage
