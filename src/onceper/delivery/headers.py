"""The headers that sign a request, and Retry-After."""

import base64
import hmac
import time
from collections.abc import Sequence
from datetime import UTC
from email.utils import parsedate_to_datetime

from onceper.model.client_errors.shown import MAX_RETRY_AFTER, seconds_to_wait

Secret = str | bytes | Sequence[str | bytes]

SIGNATURE_HEADERS = ("webhook-id", "webhook-timestamp", "webhook-signature")


def signing_keys(secret: Secret) -> tuple[bytes, ...]:
    """Decode one Standard Webhooks secret, or several during a rotation. Bytes are the key itself."""
    secrets = secret if isinstance(secret, list | tuple) else [secret]
    keys = tuple(_signing_key(one) for one in secrets)
    if not keys or not all(keys):
        raise ValueError("secret is empty; pass None to send without a signature")
    return keys


def _signing_key(secret: object) -> bytes:
    if isinstance(secret, bytes):
        return secret
    if not isinstance(secret, str):
        raise TypeError(f"secret must be text, bytes or a list of them, not {type(secret).__name__}")
    text = secret.strip().removeprefix("whsec_").rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise ValueError('secret must be "whsec_" followed by base64; pass bytes to use a raw key') from None


def signature_headers(keys: Sequence[bytes], key: str, body: bytes) -> dict[str, str]:
    """Sign a body under its wire key, as Standard Webhooks specifies."""
    message_id = key.replace(".", "%2E")  # dots separate the signed parts
    timestamp = str(int(time.time()))  # the receiver checks it against its own clock, so never the app's
    signed = f"{message_id}.{timestamp}.".encode() + body
    signatures = " ".join("v1," + base64.b64encode(hmac.digest(one, signed, "sha256")).decode() for one in keys)
    return dict(zip(SIGNATURE_HEADERS, (message_id, timestamp, signatures), strict=True))


def retry_after(value: str | None, now: float) -> float | None:
    """Read a Retry-After header as seconds from `now`, a Unix time. None if it is missing or junk."""
    if value is None:
        return None
    if (wait := seconds_to_wait(value)) is not None:
        return wait
    try:
        when = parsedate_to_datetime(value.strip())
    except (ValueError, OverflowError):
        return None
    seconds = when.replace(tzinfo=when.tzinfo or UTC).timestamp() - now
    return min(max(seconds, 0.0), MAX_RETRY_AFTER)
