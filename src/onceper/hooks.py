"""`@app.on_trouble`: a job that runs for each other job that ends failed or unknown, and for missed ticks."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

from onceper.definition import TROUBLE_HOOK, Built, Setting
from onceper.errors import Permanent
from onceper.jobs import Job, Owner
from onceper.model.job import Row
from onceper.model.payloads import Codec
from onceper.model.records import JobRecord, record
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
