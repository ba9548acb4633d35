"""Jobs that onceper makes to tell the app something: `@app.on_trouble` and `@job.after_period`."""

import dataclasses
import functools
import json
import typing
from collections.abc import Callable, Mapping
from typing import Any

from onceper.definition import AFTER_PERIOD, TROUBLE_HOOK, Built, Setting
from onceper.engine.run import Run
from onceper.errors import Permanent
from onceper.inject.injected import Injected
from onceper.jobs import Job, Owner
from onceper.model.job import Row
from onceper.model.payloads import Codec
from onceper.model.records import JobRecord, record
from onceper.schedule import Period
from onceper.support.functions import Mistakes


class TroubleHook(Job[str]):
    """Its payload is the other job's key. Being told twice is better than not at all, so it is safe to repeat."""

    kind = TROUBLE_HOOK
    noun = "on_trouble"

    def __init__(self, owner: Owner, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        super().__init__(owner, function, {"if_unknown": "retry", **options})

    @functools.cached_property
    def codec(self) -> Codec:
        return Codec(str)

    def read(self, row: Row) -> JobRecord:
        key = json.loads(row.payload)
        if not (found := self.owner.runtime.store.jobs.get([key])):
            raise Permanent(f"{key} has been pruned")
        return record(found[key])

    def build(self, setting: Setting, mistakes: Mistakes) -> Built:
        handler = super().build(setting, mistakes).handler
        work = dataclasses.replace(handler.work, in_thread=True)  # since `read` waits on the database
        return Built(dataclasses.replace(handler, work=work))


class AfterPeriod(Job[dict[str, int]]):
    """Its payload is the number of the period's jobs in each state, as they were when the period ended."""

    kind = AFTER_PERIOD
    noun = "after_period"

    def __init__(self, job: Job[Any], function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        super().__init__(job.owner, function, options)
        self.follows = job.name

    @functools.cached_property
    def codec(self) -> Codec:
        return Codec(dict[str, int])

    def read(self, row: Row) -> Any:
        return json.loads(row.payload)

    @functools.cached_property
    def _payload_parameter(self) -> tuple[str | None, Any]:
        """The one that is named `counts`, or else the second if it has no annotation or is a mapping."""
        parameters = self.own_parameters
        if any(parameter.name == "counts" for parameter in parameters):
            return "counts", Any
        for second in parameters[1:2]:
            kind = dict if second.annotation is second.empty else self.function.evaluate(second.annotation)
            if (typing.get_origin(kind) or kind) in (dict, Mapping):
                return second.name, Any
        return None, Any

    def injected(self, setting: Setting, mistakes: Mistakes, payload_parameter: str | None) -> Injected:
        """A first parameter with no annotation gets the period."""
        first = [
            one for one in self.own_parameters[:1] if one.annotation is one.empty and one.name != payload_parameter
        ]
        untyped = {one.name: Period for one in first}
        return Injected(self.function, setting.provided, mistakes, [Period, Run], payload_parameter, untyped=untyped)

    def build(self, setting: Setting, mistakes: Mistakes) -> Built:
        if self.follows not in setting.fanned_out:
            mistakes.add(f"{self.follows} has no fan-out, so it has no periods")
        return Built(dataclasses.replace(super().build(setting, mistakes).handler, after_periods_of=self.follows))
