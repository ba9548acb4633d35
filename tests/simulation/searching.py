"""What the searches for a bad history share. CONTRIBUTING.md says how to search for longer."""

import os
import sys

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test

RUNS, SEED = int(os.environ.get("MODEL_RUNS", 0)), int(os.environ.get("MODEL_SEED", 1))

one_of = st.sampled_from
WHO = one_of([0, 1])
STAGES = one_of([1, 2, 3, 4])
FAULTS = one_of(["loses its answer", "arrives late", "is slow to answer", "is slow to arrive"])
TRIPS = one_of([("batch", 0), ("batch", 0), ("read", 0), ("read", 1), ("read", 2)])


class WorldMachine(RuleBasedStateMachine):
    """A history that has broken no promise ends with its world healed, which checks that nothing is left undone."""

    def teardown(self):
        if self.world:
            try:
                if not sys.exception():
                    self.world.heal()
            finally:
                self.world.close()


def run_machine(make, runs, shrink="MODEL_SHRINK" in os.environ):
    options = settings(
        max_examples=runs,
        stateful_step_count=30,
        deadline=None,
        database=None,
        phases=[Phase.generate, *[Phase.shrink] * shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(SEED)(make), settings=options)
