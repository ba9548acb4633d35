"""Says in words why a connection failed. An error's own text is never used, since it may hold a URL or a reply."""

import os
import socket
import ssl
from collections.abc import Iterator

from onceper.model.client_errors import refuses_client_certificate

WANTS_CERTIFICATE = "it wants a client certificate that it trusts, which tls= can give"


def in_words(error: BaseException) -> str:
    """By the innermost error that is known, or else the class of the outermost."""
    return next(filter(None, map(_words, reversed(list(causes(error))))), type(error).__name__)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that it was raised from."""
    while error:
        yield error
        error = error.__cause__


def _words(error: BaseException) -> str | None:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate was not accepted: {getattr(error, 'verify_message', 'no reason is known')}"
    if isinstance(error, ssl.SSLError):
        reason = (getattr(error, "reason", None) or type(error).__name__).lower().replace("_", " ")
        if refuses_client_certificate(error):
            return f"{WANTS_CERTIFICATE} ({reason})"
        return f"TLS failed: {reason}"
    if isinstance(error, socket.gaierror):
        return "its name could not be resolved"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return None
