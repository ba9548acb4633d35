"""Turns an `EmailMessage` into its envelope and the bytes to send."""

import copy
import io
import re
from email.errors import InvalidHeaderDefect, MessageError
from email.generator import BytesGenerator
from email.header import Header
from email.headerregistry import Address, AddressHeader, Group, UnstructuredHeader
from email.message import EmailMessage
from email.policy import EmailPolicy
from email.utils import formataddr
from typing import Any

from onceper.delivery import urls
from onceper.errors import BadMessage

MAX_LINE = 998  # RFC 5322

_BAD_IN_HEADER = re.compile("[\0-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")
_HEADER_NAME = re.compile(r"[!-9;-~]+")
_TOO_LONG_A_WORD = re.compile(rf"\S{{{MAX_LINE - 100}}}")


def envelope(message: EmailMessage) -> tuple[str, tuple[str, ...]]:
    """The sender, and each recipient once, in the order of To, Cc and Bcc."""
    if not isinstance(message, EmailMessage) or not isinstance(message.policy, EmailPolicy):
        raise TypeError(
            f"message must be an email.message.EmailMessage in its own policy, not {type(message).__name__}"
        )
    _check_headers(message)
    prefix = "Resent-" if "Resent-Date" in message else ""
    senders = _addresses(message, f"{prefix}Sender") or _addresses(message, f"{prefix}From")
    recipients = [address for name in ("To", "Cc", "Bcc") for address in _addresses(message, prefix + name)]
    if not senders:
        raise BadMessage("the message has no From address")
    if not recipients:
        raise BadMessage("the message has no address in To, Cc or Bcc")
    return senders[0], tuple(dict.fromkeys(recipients))


def flattened(message: EmailMessage) -> bytes:
    """Without Bcc, and with its text encoded in seven bits, which every server carries unchanged."""
    written = io.BytesIO()
    try:
        BytesGenerator(written, policy=_ON_THE_WIRE).flatten(_without_bcc(message))
    except (UnicodeError, MessageError) as error:
        raise BadMessage(f"the message cannot be encoded ({type(error).__name__}): use set_content for it") from None
    return re.sub(rb"\r\n?|\n", b"\r\n", written.getvalue()).removesuffix(b"\r\n") + b"\r\n"


def _without_bcc(part: Any) -> Any:
    """A copy. A message that is attached to it loses its Bcc too."""
    bare = copy.copy(part)
    del bare["Bcc"], bare["Resent-Bcc"]
    if bare.is_multipart():
        bare.set_payload([_without_bcc(inner) for inner in bare.get_payload()])
    return bare


def _check_headers(message: EmailMessage) -> None:
    """`EmailMessage` itself lets through a line break that ends a value, or is hidden in an encoded word."""
    for part in message.walk():
        for name, value in part.items():
            if not _HEADER_NAME.fullmatch(name):
                raise BadMessage("a header's name must be ASCII text with no space or colon")
            if _BAD_IN_HEADER.search(value):
                raise BadMessage(f"the {name} header holds a line break or another character that cannot be sent")


def _addresses(message: EmailMessage, name: str) -> list[str]:
    headers: list[Any] = message.get_all(name, [])
    if any(isinstance(defect, InvalidHeaderDefect) for header in headers for defect in header.defects):
        raise _malformed(name)
    return [_spelled(address, name) for header in headers for address in header.addresses]


def _spelled(address: Address, header: str) -> str:
    """With its domain in ASCII, so that only a local part that is not ASCII needs the server's SMTPUTF8."""
    if not address.username or not address.domain:
        raise _malformed(header)
    if address.domain.isascii():
        return address.addr_spec
    try:
        return Address(username=address.username, domain=urls.host_name(address.domain)).addr_spec
    except (ValueError, OSError):
        raise _malformed(header) from None


def _malformed(header: str) -> BadMessage:
    return BadMessage(f"the {header} header holds a malformed address; a name with a comma or an @ must be quoted")


class _Wire(EmailPolicy):
    """Folds text and addresses with the older encoder of the standard library.

    The newer one drops or adds spaces in a long subject, leaves a comma in an encoded name unquoted, and encodes a
    long URL, which makes a List-Unsubscribe header useless.
    """

    def fold_binary(self, name: str, value: Any) -> bytes:
        if isinstance(value, AddressHeader):
            text = ",\r\n ".join(_group(group, name) for group in value.groups)
        elif isinstance(value, UnstructuredHeader):
            text = _encoded(str(value), name)
        elif name.lower() == "message-id":
            text = value
        else:
            return super().fold_binary(name, value)
        return f"{name}: {text}\r\n".encode()


def _encoded(text: str, name: str) -> str:
    is_plain = text.isascii() and "=?" not in text and not _TOO_LONG_A_WORD.search(text)
    if is_plain and (len(name) + len(text) < 76 or " " not in text):
        return text
    return Header(text, "us-ascii" if is_plain else "utf-8", header_name=name).encode(linesep="\r\n")


def _group(group: Group, header: str) -> str:
    members = ",\r\n ".join(_named(one.display_name, _spelled(one, header)) for one in group.addresses)
    return members if group.display_name is None else f"{_phrase(group.display_name)} : {members};"


def _named(name: str, address: str) -> str:
    return f"{_phrase(name)} <{address}>" if name else address


def _phrase(name: str) -> str:
    """A display name, quoted or encoded as it needs."""
    return formataddr((name, "")).removesuffix(" <>")


_ON_THE_WIRE = _Wire(linesep="\r\n", cte_type="7bit", refold_source="none")
