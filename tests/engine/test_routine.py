"""What a background thread says of its errors."""

import pytest

from onceper import DatabaseError
from onceper.engine import log
from onceper.engine.routine import Routine


@pytest.mark.parametrize(("error", "is_logged"), [(DatabaseError("it has gone"), False), (KeyError("a bug"), True)])
def test_a_routine_that_was_stopped_says_nothing_of_a_database_that_went_afterwards(caplog, error, is_logged):
    def step():
        routine.stop()
        raise error

    routine = Routine("listener", step)
    routine.start()
    routine.join()
    log.thread.flush(30)
    assert ("listener keeps trying" in caplog.text) == is_logged
