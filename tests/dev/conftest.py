import shutil

import pytest

from onceper import App
from onceper.engine.capture.folder import Folder


@pytest.fixture(autouse=True)
def no_earlier_records(request):
    """Records are kept by the database's address, which an earlier run of the tests may have had too."""
    if "database" in request.fixturenames:
        label = App(request.getfixturevalue("database")).registry.runtime.store.database.label
        shutil.rmtree(Folder.of(label).path, ignore_errors=True)
