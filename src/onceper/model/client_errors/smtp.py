"""Reads the failure of smtplib or aiosmtplib. Their errors seldom name the step, so the frames do."""

from onceper.model.client_errors import libraries
from onceper.model.client_errors.chain import Failure, Link, Names, attribute, items
from onceper.model.client_errors.shown import DISCONNECT, NOTHING_KNOWN, NOTHING_LEFT, TIMEOUT, Evidence, Shown


def _in_both(*names: str) -> Names:
    return {"smtplib": set(names), "aiosmtplib": set(names)}


_BEFORE_THE_MESSAGE = _in_both("connect", "ehlo", "helo", "starttls", "login", "auth", "mail", "rcpt")
_GOODBYE = _in_both("quit", "__exit__")

# An error that is raised in these has a code that the client made up, such as 500 for a line that is too long.
_PARSING = _in_both("getreply", "data_received")

_RAISED_BEFORE_THE_MESSAGE = _in_both(
    "SMTPAuthenticationError",
    "SMTPConnectError",
    "SMTPHeloError",
    "SMTPNotSupported",
    "SMTPNotSupportedError",
    "SMTPRecipientRefused",
    "SMTPRecipientsRefused",
    "SMTPSenderRefused",
)


def is_involved(failure: Failure) -> bool:
    in_frames = any(frame.module in libraries.SMTP_CLIENTS for frame in failure.frames)
    return in_frames or any(link.is_from(libraries.SMTP_CLIENTS) for link in failure.links)


def finding(failure: Failure) -> Evidence:
    if _quit_after_a_break(failure):
        return NOTHING_KNOWN
    if refusal := _refusal(failure):
        return refusal
    if failure.passed_through(_BEFORE_THE_MESSAGE) or failure.has(_RAISED_BEFORE_THE_MESSAGE):
        return NOTHING_LEFT
    if any(link.is_timeout() for link in failure.links):
        return TIMEOUT
    if failure.was_cancelled() or any(_is_of_the_connection(link) for link in failure.links):
        return DISCONNECT
    return NOTHING_KNOWN


def _is_of_the_connection(link: Link) -> bool:
    return isinstance(link.error, OSError) or link.is_from(libraries.SMTP_CLIENTS)


def _quit_after_a_break(failure: Failure) -> bool:
    """`finally: client.quit()` fails once an earlier error has closed the connection. That error tells the step."""
    innermost = failure.links[-1]
    was_closed = innermost.message == "please run connect() first"
    follows_a_break = any(Link(earlier).is_from(libraries.SMTP_CLIENTS) for earlier in innermost.context())
    return was_closed and follows_a_break and failure.passed_through(_GOODBYE)


def _refusal(failure: Failure) -> Evidence | None:
    """The server's refusal of the message. A bad answer to QUIT is none, since the message has gone by then."""
    if failure.passed_through(_GOODBYE) or failure.passed_through(_PARSING):
        return None
    codes = [code for link in failure.links if link.is_from(libraries.SMTP_CLIENTS) for code in _codes(link.error)]
    refusals = [code for code in codes if isinstance(code, int) and 400 <= code < 600]
    if not refusals or len(refusals) < len(codes):
        return None
    # If one recipient was only deferred, a later try may work.
    code = min(refusals)
    return Evidence(Shown.RETRY_STATUS if code < 500 else Shown.FAILING_STATUS, f"smtp_{code:d}")


def _codes(error: BaseException) -> list[object]:
    """The reply code that an error carries, or one for each refused recipient."""
    recipients = attribute(error, "recipients")
    if isinstance(recipients, dict):
        return [code for reply in recipients.values() for code in items(reply)[:1]]
    if isinstance(recipients, list):
        return [attribute(refused, "code") for refused in recipients]
    code = attribute(error, "smtp_code") or attribute(error, "code")
    return [] if code is None else [code]
