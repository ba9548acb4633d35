"""The `tls=` of a request or an e-mail."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ssl import SSLContext


def checked_context(tls: object) -> SSLContext | None:
    if tls is None:
        return None
    import ssl

    if not isinstance(tls, ssl.SSLContext):
        raise TypeError(
            f"tls must be an ssl.SSLContext, as from ssl.create_default_context(), not {type(tls).__name__}"
        )
    if tls.protocol == ssl.PROTOCOL_TLS_SERVER:
        raise ValueError("tls is a context for servers: make it with ssl.create_default_context(), with no purpose")
    return tls
