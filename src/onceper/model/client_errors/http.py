"""Reads the failure of an HTTP client, or of a bare socket."""

import errno
import re
from collections.abc import Iterator

from onceper.model.client_errors import libraries
from onceper.model.client_errors.chain import Failure, Link, Names, attribute, items
from onceper.model.client_errors.shown import (
    DISCONNECT,
    NOTHING_LEFT,
    TIMEOUT,
    Evidence,
    Shown,
    judge_status,
    seconds_to_wait,
)
from onceper.model.outcome import Cause

# No byte of a request is written until these functions return. They include the TLS handshake and a proxy's tunnel.
_CONNECTING: Names = {
    "socket": {"create_connection", "getaddrinfo"},
    "ssl": {"do_handshake", "wrap_socket"},
    "asyncio": {"create_connection", "getaddrinfo", "open_connection", "sock_connect", "start_tls"},
    "anyio": {"connect_tcp", "getaddrinfo"},
    "http.client": {"connect"},
    "urllib3": {"connect", "create_connection"},
    "httpcore": {"_connect", "connect_tcp", "start_tls", "wait_for_connection"},
    "aiohttp.connector": {"connect"},
}

# Outside those, these functions run only once some of the request has left.
_EXCHANGING: Names = {
    "socket": {"readinto"},
    "http.client": {"getresponse", "read", "read1", "readinto", "readline", "send"},
    "urllib3.response": {"json", "read", "read1", "read_chunked", "stream"},
    "requests.models": {"generate", "json"},
    "httpcore": {"_receive_response", "_receive_response_body", "_receive_response_headers"},
    "httpx._models": {"aiter_bytes", "aiter_raw", "iter_bytes", "iter_raw", "json"},
    "aiohttp.client_reqrep": {"json", "read", "start", "text"},
    "aiohttp.streams": {"read", "readany", "readchunk", "readexactly", "readuntil"},
}

_UNSENT: Names = {
    "builtins": {"ConnectionRefusedError"},
    "socket": {"gaierror", "herror"},
    "ssl": {"SSLCertVerificationError"},
    "urllib3": {"ConnectTimeoutError", "EmptyPoolError", "NewConnectionError"},
    "requests": {"ConnectTimeout"},
    "httpcore": {"ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError"},
    "httpx": {"ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError"},
    "aiohttp": {"ClientConnectorError", "ConnectionTimeoutError"},
}
_UNREACHABLE = (errno.EADDRNOTAVAIL, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH)

# Under TLS 1.3 a client may write its request before the server has judged its certificate. A server that answers
# with one of these alerts has ended the handshake, and has read none of that.
_CERTIFICATE_ALERT = re.compile(r"ALERT_(CERTIFICATE_\w+|BAD_CERTIFICATE|UNSUPPORTED_CERTIFICATE|UNKNOWN_CA)$")

_BROKEN: Names = {
    "builtins": {"BrokenPipeError", "ConnectionAbortedError", "ConnectionResetError"},
    "ssl": {"SSLEOFError", "SSLSyscallError", "SSLZeroReturnError"},
    "asyncio": {"IncompleteReadError"},
    "http.client": {"BadStatusLine", "IncompleteRead", "LineTooLong"},
    "urllib": {"ContentTooShortError"},
    "urllib3": {"DecodeError", "ProtocolError"},
    "requests": {"ChunkedEncodingError", "ContentDecodingError"},
    "httpcore": {"ReadError", "RemoteProtocolError", "WriteError"},
    "httpx": {"DecodingError", "ReadError", "RemoteProtocolError", "WriteError"},
    "aiohttp": {
        "ClientOSError",
        "ClientPayloadError",
        "ContentTypeError",
        "HttpProcessingError",  # It is the cause of the 400 that aiohttp makes up for a reply it cannot parse.
        "ServerDisconnectedError",
    },
}

# The names under which clients keep a request or a reply, in their frames and on their errors.
_MESSAGE_LOCALS = ("self", "request", "req", "response", "resp", "fp")
_MESSAGE_ATTRIBUTES = ("request", "request_info", "response", "fp")
_METHOD_LOCALS = ("method", "method_")

_SHOWN_BY_VERDICT = {
    Cause.OK: Shown.DOUBT,  # The request was accepted, and the client failed after that.
    Cause.RETRY: Shown.RETRY_STATUS,
    Cause.PERMANENT: Shown.FAILING_STATUS,
    Cause.DOUBT: Shown.DOUBT,
}


def findings(failure: Failure) -> Iterator[Evidence]:
    messages = _messages(failure)
    methods = _methods(failure, messages)
    only_reads = bool(methods) and methods <= {"GET", "HEAD"}
    if not only_reads:
        yield from _replies_on_the_way(failure, messages)
        yield from _statuses(failure)
    if nothing_left(failure):
        yield NOTHING_LEFT
    elif not only_reads:
        yield from _lost_answer(failure)


def nothing_left(failure: Failure) -> bool:
    """The frames come before the class, since a host can also become unreachable while its answer is awaited."""
    if failure.passed_through(_CONNECTING) or any(refuses_client_certificate(link.error) for link in failure.links):
        return True
    if failure.passed_through(_EXCHANGING):
        return False
    return failure.has(_UNSENT) or (_is_unreachable(failure.links[-1]) and not failure.has(_BROKEN))


def refuses_client_certificate(error: BaseException) -> bool:
    reason = attribute(error, "reason") if type(error).__module__ == "ssl" else None
    return isinstance(reason, str) and bool(_CERTIFICATE_ALERT.search(reason))


def _is_unreachable(link: Link) -> bool:
    return isinstance(link.error, OSError) and attribute(link.error, "errno") in _UNREACHABLE


def _lost_answer(failure: Failure) -> Iterator[Evidence]:
    in_client = any(frame.module in libraries.HTTP_CLIENTS for frame in failure.frames)
    if any(_timed_out(link) for link in failure.links):
        yield TIMEOUT
    elif failure.has(_BROKEN) or failure.passed_through(_EXCHANGING) or (in_client and failure.was_cancelled()):
        yield DISCONNECT


def _timed_out(link: Link) -> bool:
    """A class such as RequestTimeout may be no more than the name of a status."""
    if isinstance(link.error, TimeoutError):
        return True
    return link.is_timeout() and not link.is_from(libraries.WEB_FRAMEWORKS) and _status(link.error) is None


def _errors_of_requests(failure: Failure) -> list[Link]:
    return [link for link in failure.links if not link.is_from(libraries.WEB_FRAMEWORKS)]


def _statuses(failure: Failure) -> Iterator[Evidence]:
    for link in _errors_of_requests(failure):
        # A status that came while connecting is a proxy's refusal to open a tunnel.
        if not link.passed_through(_CONNECTING) and (answer := _answer(link.error)):
            yield answer


def _replies_on_the_way(failure: Failure, messages: list[object]) -> Iterator[Evidence]:
    """Replies that the client dealt with by itself. A POST that got a 303 is in doubt, whatever its follow-up met."""
    gave_up_on_statuses = failure.has({"urllib3": {"ResponseError"}})
    for message in messages:
        status = _status(message)
        if status is None or status < 300:
            continue
        answer = _judge(status, message)
        if answer.shown is Shown.DOUBT or gave_up_on_statuses:
            yield answer


def _messages(failure: Failure) -> list[object]:
    """Whatever may be a request or a reply of the call that failed, those before a redirect included."""
    found: list[object] = []
    for link in _errors_of_requests(failure):
        if not link.passed_through(_CONNECTING):
            found += [attribute(link.error, name) for name in _MESSAGE_ATTRIBUTES]
    for frame in failure.frames:
        # The replies that aiohttp's connector holds are a proxy's.
        if frame.module in libraries.HTTP_CLIENTS and frame.module != "aiohttp.connector":
            found += [frame.local(name) for name in _MESSAGE_LOCALS]
            found += items(frame.local("history"))
    # A Retry has a history too, but without the headers that say whether a 503 was a refusal.
    replies = [message for message in found if _status(message) is not None]
    found += [earlier for reply in replies for earlier in items(attribute(reply, "history"))]
    return list({id(message): message for message in found if message is not None}.values())


def _methods(failure: Failure, messages: list[object]) -> set[str]:
    frames = [frame for frame in failure.frames if frame.module in libraries.HTTP_CLIENTS]
    found = [frame.local(name) for frame in frames for name in _METHOD_LOCALS]
    for message in messages:
        found += [attribute(message, "method"), attribute(message, "_method"), attribute(message, "request", "method")]
    return {method.upper() for method in found if isinstance(method, str)} - {"CONNECT"}


def _answer(error: BaseException) -> Evidence | None:
    response = attribute(error, "response")
    status = _status(error) or _status(response)
    return None if status is None else _judge(status, response, error)


def _judge(status: int, *carriers: object) -> Evidence:
    waits = (_retry_after(carrier) for carrier in carriers)
    after = next((wait for wait in waits if wait is not None), None)
    cause = judge_status(status, has_retry_after=after is not None)
    return Evidence(_SHOWN_BY_VERDICT[cause], f"http_{status}", after)


def _status(carrier: object) -> int | None:
    """The HTTP status of a reply or of an error."""
    candidates = (
        (attribute(carrier, "status_code"), 100),
        (attribute(carrier, "http_status"), 100),
        (_entry(carrier, "ResponseMetadata", "HTTPStatusCode"), 100),
        (attribute(carrier, "status"), 300),  # A lower number under this name may be a process's exit status.
    )
    return next((int(value) for value, lowest in candidates if isinstance(value, int) and lowest <= value < 1000), None)


def _retry_after(carrier: object) -> float | None:
    """A Retry-After that is given in seconds."""
    for headers in attribute(carrier, "headers"), _entry(carrier, "ResponseMetadata", "HTTPHeaders"):
        value = _header(headers, "Retry-After") or _header(headers, "retry-after")
        if isinstance(value, str) and (wait := seconds_to_wait(value)) is not None:
            return wait
    return None


def _header(headers: object, name: str) -> object:
    get = attribute(headers, "get")
    try:
        return get(name) if callable(get) else None
    except Exception:
        return None


def _entry(value: object, *keys: str) -> object:
    """Follow keys through nested dictionaries, which is how botocore keeps a reply."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
