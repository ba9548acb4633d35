"""Payloads to JSON text and back. The handler gets what was enqueued, or the payload is refused."""

from onceper.model.payloads.codec import MAX_PAYLOAD_BYTES, MAX_TEXT, Codec, Json
from onceper.model.payloads.notes import plain, plain_text
from onceper.model.payloads.refusals import MAX_DEPTH

__all__ = ["MAX_DEPTH", "MAX_PAYLOAD_BYTES", "MAX_TEXT", "Codec", "Json", "plain", "plain_text"]
