"""Tells a whole HTML page from every other response, and adds the toolbar's script to it."""

import re

Headers = list[tuple[str, str]]

MAX_PAGE_BYTES = 8 << 20
BLOCK_BYTES = 4096  # frameworks cut a finished body into blocks of this size or more; a shorter piece means a stream

_DOCUMENT = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype\s+html|html[\s>])", re.I)
# The last two are dropped since a browser that has them would go on using its copy of the page, with our script in it.
_OUTDATED = ("content-length", "etag", "last-modified")


class Page:
    """A response that is held back for as long as it may turn out to be a whole page."""

    def __init__(self, status: int, headers: Headers) -> None:
        self.headers = headers
        self.body = bytearray()
        named = {name.lower(): value.strip().lower() for name, value in headers}
        length = named.get("content-length", "")
        self.length = int(length) if length.isdecimal() else None
        self.is_html = (
            named.get("content-type", "").partition(";")[0].strip() == "text/html"
            and status not in (204, 206, 304)
            and not named.keys() & {"content-encoding", "transfer-encoding"}
            and not named.get("content-disposition", "").startswith("attachment")
            and (self.length or 0) <= MAX_PAGE_BYTES
        )

    def take(self, chunk: bytes) -> bool:
        """Add a piece of the body. Returns whether to wait for the next."""
        self.body += chunk
        return len(chunk) >= BLOCK_BYTES and len(self.body) < (self.length or 0)

    def release(self, tag: bytes, *, ended: bool) -> tuple[Headers, bytes]:
        """The headers, and what there is of the body."""
        body = bytes(self.body)
        if not (ended or len(body) == self.length):
            return self.headers, body
        at = body.lower().rfind(b"</body>")
        if at < 0 and not _DOCUMENT.match(body):  # a fragment
            return self.headers, body
        body = body + tag if at < 0 else body[:at] + tag + body[at:]
        kept = [header for header in self.headers if header[0].lower() not in _OUTDATED]
        return [*kept, ("content-length", str(len(body)))], body
