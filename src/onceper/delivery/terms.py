"""A delivery's options, as its effects read them."""

from typing import NamedTuple

from onceper.delivery.addresses import Allowed
from onceper.inject.injected import Injected
from onceper.model.outcome import OK, Result
from onceper.model.results import ResultCodec


class Terms(NamedTuple):
    allowed: Allowed
    retry_on: frozenset[int]
    on_response: Injected | None
    result_codec: ResultCodec | None  # with `result=True`

    def success(self, value: object) -> Result:
        return self.result_codec.success(value) if self.result_codec else OK
