"""Names the jobs that someone was shown, each as it then was, in text short enough for a form or an API call."""

import base64
import itertools
import zlib
from collections.abc import Iterable

from onceper.errors import InvalidInput, Refused

MAX_CHARS = 1_500_000  # it must fit in a request's body
MAX_UNPACKED_BYTES = 64 << 20


def token(jobs: Iterable[tuple[int, int]]) -> str:
    """`jobs` has the id and the revision of each. Ids lie close together, so their gaps pack well."""
    pairs = itertools.pairwise([(0, 0), *sorted(jobs)])
    text = ",".join(f"{id - before},{revision}" for (before, _), (id, revision) in pairs)
    packed = base64.urlsafe_b64encode(zlib.compress(text.encode())).decode().rstrip("=")
    if len(packed) > MAX_CHARS or len(text) > MAX_UNPACKED_BYTES:
        raise Refused("that is too many jobs to ask about at once: narrow the filter")
    return packed


def revisions(seen: str) -> dict[int, int]:
    """The revision of each job in a token, by its id."""
    try:
        unpacker = zlib.decompressobj()
        text = unpacker.decompress(base64.urlsafe_b64decode(f"{seen}=="), MAX_UNPACKED_BYTES)
        if not unpacker.eof:
            raise ValueError
        numbers = list(map(int, text.split(b","))) if text else []
        return dict(zip(itertools.accumulate(numbers[::2]), numbers[1::2], strict=True))
    except (ValueError, zlib.error):
        raise InvalidInput("seen must be the text that a preview or a job's record gave, unchanged") from None
