"""What a job with `result=True` returned, to JSON text and back."""

import json
from collections.abc import Iterator
from typing import Any

from onceper.errors import InvalidInput
from onceper.model.outcome import Cause, Result
from onceper.model.payloads import Codec, plain_text
from onceper.support.redact import MAX_ERROR_CHARS, redact

NOT_KEPT = "result_not_kept"  # the class of a job that is done, and whose value could not be stored
AWAITED = ""  # stands for the result from the commit of `complete_in` until the handler has returned


class ResultCodec:
    """A value of a declared type reads back as it was, like a payload. Any other is kept as the JSON that it makes."""

    def __init__(self, annotation: Any = Any) -> None:
        self._is_undeclared = annotation in (Any, object)
        try:
            self._codec = Codec(annotation, exact=not self._is_undeclared)
        except InvalidInput:
            self._codec, self._is_undeclared = Codec(Any, exact=False), True

    def success(self, value: object) -> Result:
        """The work is done whatever the value is, so this never raises."""
        try:
            if isinstance(value, Iterator):
                raise InvalidInput("it is an iterator, which may never end: return a list")
            if self._is_undeclared and callable(to_dict := getattr(value, "to_dict", None)):
                value = to_dict()  # as the objects of many SDKs offer
            return Result(Cause.OK, value=self._codec.encode(value))
        except InvalidInput as error:
            why = redact(str(error).replace("payload", "result", 1)[:MAX_ERROR_CHARS])
        except BaseException as error:  # A validator of the user's can raise anything.
            why = f"storing it raised {type(error).__name__}"
        return Result(Cause.OK, NOT_KEPT, f"its result was not kept: {why}")

    def read(self, text: str) -> Any:
        """A value that today's type no longer accepts is still shown, as plain JSON."""
        try:
            return self._codec.read(text)[0]
        except Exception:
            return as_plain_json(text)


def as_plain_json(text: str) -> Any:
    return json.loads(plain_text(text))
