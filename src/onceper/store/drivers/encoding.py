"""Keeps any text in a PostgreSQL database whose encoding, such as LATIN1, lacks some of its characters.

One character that the server refused would fail a whole batch. So each is stored as an escape, and read back as itself.
"""

import functools
import re
from typing import Any

from onceper.errors import DatabaseError
from onceper.store.database import AFTER_ALL, Params, Rows, Session

# An escape is this mark, a code point in hex and a semicolon. The mark may stand in JSON, and no key holds it.
_MARK = "\x7f"
_ESCAPE = re.compile(f"{_MARK}([0-9a-f]{{2,5}}|10[0-9a-f]{{4}});")

# PostgreSQL's encodings of one byte a character, with Python's names for them.
CODECS = {
    **{f"LATIN{number}": f"latin{number}" for number in range(1, 11)},
    **{f"ISO_8859_{number}": f"iso8859_{number}" for number in range(5, 9)},
    **{f"WIN{number}": f"cp{number}" for number in (866, 874, *range(1250, 1259))},
    "KOI8R": "koi8_r",
    "KOI8U": "koi8_u",
}


class Escapes:
    def __init__(self, codec: str) -> None:
        self.characters = bytes(range(128, 256)).decode(codec, errors="ignore")  # those beyond ASCII, in its order
        self._lacking = re.compile(f"[^\0-~{self.characters}]")

    def text(self, text: str) -> str:
        if text.endswith(AFTER_ALL):  # It ends a range, so it must still sort after every character.
            return self.text(text.rstrip(AFTER_ALL)) + self.characters[-1] * 8
        return self._lacking.sub(lambda found: f"{_MARK}{ord(found[0]):02x};", text)

    def params(self, params: Params) -> Params:
        return {name: self.text(value) if isinstance(value, str) else value for name, value in params.items()}

    def restored(self, value: Any) -> Any:
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), value) if isinstance(value, str) else value

    def rows(self, rows: Rows) -> Rows:
        return [tuple(map(self.restored, row)) for row in rows]

    def around(self, session: Session) -> Session:
        def run(sql: str, params: Params = {}, /) -> Rows:
            return self.rows(session(sql, self.params(params)))

        return run


@functools.cache
def escapes_for(encoding: str) -> Escapes | None:
    """None for a server's encoding that takes any text. SQL_ASCII does, by storing the bytes that it is sent."""
    if encoding in ("UTF8", "SQL_ASCII"):
        return None
    if encoding not in CODECS:
        raise DatabaseError(f"onceper cannot use a database in the encoding {encoding}: give it one in UTF8")
    return Escapes(CODECS[encoding])
