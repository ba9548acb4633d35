"""The table of options, and the types that document it."""

import pytest

from onceper import App, BuildError
from onceper.crons import CronOptions
from onceper.definition import CRON, DELIVERY, FAN_OUT, JOB, OPTIONS, TROUBLE_HOOK, option_names
from onceper.delivery.job import DeliveryOptions
from onceper.fanouts import FanOutOptions
from onceper.jobs import HookOptions, JobOptions

DOCUMENTED = {
    JOB: JobOptions,
    TROUBLE_HOOK: HookOptions,
    DELIVERY: DeliveryOptions,
    CRON: CronOptions,
    FAN_OUT: FanOutOptions,
}


@pytest.mark.parametrize("kind", DOCUMENTED, ids=lambda kind: kind.name)
def test_each_kind_takes_exactly_the_options_that_its_type_lists(kind):
    assert option_names(kind) == DOCUMENTED[kind].__optional_keys__


@pytest.mark.parametrize("option", OPTIONS)
def test_a_value_that_makes_no_sense_is_a_mistake_of_the_build(option):
    app, options = App(zone="UTC"), {"name": "work", option: "no:sense"}
    if OPTIONS[option].taken_by & DELIVERY:
        app.delivery(lambda payload: None, **options)
    else:
        app.cron("@daily", lambda: None, **options)
    with pytest.raises(BuildError) as raised:
        app.build()
    [mistake] = raised.value.mistakes
    assert option in mistake.partition(": ")[2]
