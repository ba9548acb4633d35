"""Sorts an error's chain into failures.

Python chains errors in the same way whether one wraps the other, or merely happened while the other was handled.
The first kind is one failure, and the second is two: a refused fallback says nothing of the request before it.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from types import FrameType
from typing import NamedTuple

from onceper.model.client_errors import libraries

MAX_STEPS = 20_000  # errors and frames, in one chain
MAX_ITEMS = 100  # of an error's arguments, or of a client's history

_TIMEOUT_ENDINGS = ("Timeout", "TimeoutError", "TimeoutException", "TimeoutExpired", "TimedOut", "DeadlineExceeded")
_CLOSES = {"__aexit__", "aclose", "close"}
_STARTS_TASKS = {"TaskGroup", "create_task", "create_task_group", "ensure_future", "gather"}

# Names of classes or functions, by the module or package that holds them.
Names = Mapping[str, set[str]]


class ChainTooLong(Exception):
    pass


def attribute(value: object, *path: str) -> object:
    """Follow attributes of an object that is not ours. None if one is missing, or if reading it raises."""
    try:
        for name in path:
            value = getattr(value, name, None)
    except BaseException:
        return None
    return value


def items(value: object) -> list[object]:
    """The first items of a list or a tuple. Other iterables are left alone, since they may block or never end."""
    return list(islice(value, MAX_ITEMS)) if isinstance(value, list | tuple) else []


def _is_listed(module: str, name: str, names: Names) -> bool:
    package = module.partition(".")[0]
    return name in names.get(module, ()) or name in names.get(package, ())


class Frame(NamedTuple):
    module: str
    function: str
    raw: FrameType

    def local(self, name: str) -> object:
        return self.raw.f_locals.get(name)


class Link:
    """One error of a chain. Its frames run from the one that caught it to the one that raised it."""

    def __init__(self, error: BaseException) -> None:
        self.error = error
        self.classes = [(str(kind.__module__), kind.__name__) for kind in type(error).__mro__]
        self.frames = list(islice(_frames(error), MAX_STEPS))

    @property
    def message(self) -> str:
        arguments = items(attribute(self.error, "args"))
        return arguments[0] if arguments and isinstance(arguments[0], str) else ""

    def is_a(self, classes: Names) -> bool:
        return any(_is_listed(module, name, classes) for module, name in self.classes)

    def is_from(self, modules: libraries.Modules) -> bool:
        return any(module in modules for module, _ in self.classes)

    def passed_through(self, functions: Names) -> bool:
        return any(_is_listed(frame.module, frame.function, functions) for frame in self.frames)

    def reached_client_or_driver(self) -> bool:
        return any(libraries.is_client_or_driver(frame.module) for frame in self.frames)

    def was_only_closing(self) -> bool:
        """Whether it interrupted no call to a client or a driver, other than the closing of a client."""
        entered = next((frame for frame in self.frames if libraries.is_client_or_driver(frame.module)), None)
        return entered is None or (libraries.is_client(entered.module) and entered.function in _CLOSES)

    def is_timeout(self) -> bool:
        return any(name.endswith(_TIMEOUT_ENDINGS) for _, name in self.classes)

    def is_cancellation(self) -> bool:
        return self.is_a({"asyncio": {"CancelledError"}})

    def held(self) -> list[BaseException]:
        """The errors that this one was given on purpose."""
        # A property is not asked for the reason, because it could make a new error each time.
        fields = attribute(self.error, "__dict__")
        reason = fields.get("reason") if isinstance(fields, dict) else None
        return _errors([attribute(self.error, "__cause__"), reason, *items(attribute(self.error, "args"))])

    def context(self) -> list[BaseException]:
        return _errors([attribute(self.error, "__context__")])

    def members(self) -> list[BaseException]:
        return list(self.error.exceptions) if isinstance(self.error, BaseExceptionGroup) else []

    def earlier_tries(self) -> list[BaseException]:
        """urllib3 leaves the errors that it retried out of the chain, but keeps a history of them."""
        frames = [frame for frame in self.frames if frame.module == "urllib3.connectionpool"]
        tries = [one for frame in frames for one in items(attribute(frame.local("retries"), "history"))]
        return _errors([attribute(one, "error") for one in tries])


def _frames(error: BaseException) -> Iterator[Frame]:
    # The base class is asked, since a subclass can hide the attribute.
    entry = vars(BaseException)["__traceback__"].__get__(error)
    while entry is not None:
        frame = entry.tb_frame
        yield Frame(str(frame.f_globals.get("__name__")), frame.f_code.co_name, frame)
        entry = entry.tb_next


def _errors(values: list[object]) -> list[BaseException]:
    # `isinstance` would ask for `__class__`, which makes a lazy proxy do its work.
    return [value for value in values if issubclass(type(value), BaseException)]  # type: ignore[misc]


class Failure:
    """One thing that went wrong: an error, the error that it wraps, and so on inwards."""

    def __init__(self, outermost: Link) -> None:
        self.links: list[Link] = []
        self.frames: list[Frame] = []
        self._known_frames: set[Frame] = set()
        self.add(outermost)

    def add(self, link: Link) -> None:
        self.links.append(link)
        self.frames.extend(link.frames)
        self._known_frames.update(link.frames)

    def has(self, classes: Names) -> bool:
        return any(link.is_a(classes) for link in self.links)

    def passed_through(self, functions: Names) -> bool:
        return any(link.passed_through(functions) for link in self.links)

    def was_cancelled(self) -> bool:
        return any(link.is_cancellation() for link in self.links)

    def is_of_a_driver(self) -> bool:
        """Whether a database or cache driver raised it.

        A driver's frame further out does not count, because an ORM calls signal handlers and commit hooks.
        """
        owners = [frame.module for frame in self.frames if frame.module not in libraries.PLUMBING]
        classes = [module for link in self.links for module, _ in link.classes]
        if any(libraries.is_client(module) for module in owners + classes):
            return False
        return any(module in libraries.DRIVERS for module in owners[-1:] + classes)

    def cut_off_several_tasks(self) -> bool:
        """Whether the handler's own timer may have cancelled several tasks. The chain would show only one of them."""
        if not self.was_cancelled():
            return False
        timeouts = [link for link in self.links if link.is_timeout()]
        if all(timeout.reached_client_or_driver() for timeout in timeouts):
            return False
        own_frames = [frame for frame in self.frames if not _is_library(frame)]
        return any(_STARTS_TASKS.intersection(frame.raw.f_code.co_names) for frame in own_frames)

    def wraps(self, inner: Link, *, held: bool) -> bool:
        """Whether the innermost error so far is only another name for `inner`, which it holds or has as its context."""
        outer = self.links[-1]
        catcher = inner.frames[0] if inner.frames else None
        raiser = outer.frames[-1] if outer.frames else None
        if catcher and (libraries.is_client_or_driver(catcher.module) or catcher.module in libraries.TIMERS):
            # A library that catches an error and raises another is translating it.
            return held or catcher in self._known_frames
        if outer.is_cancellation():
            # anyio cancels again during the cleanup, and it is the first cancellation that shows the request.
            return inner.is_cancellation() and outer.was_only_closing()
        if raiser and raiser.module in libraries.TIMERS:
            return inner.is_cancellation() and outer.is_timeout()
        if raiser and _is_library(raiser):
            # An error that other code caught was over before this library was called.
            return held and catcher is None
        if type(outer.error).__module__ == "builtins":
            # A bare TimeoutError may come from a socket of the handler's own, whatever it is chained to.
            return False
        # What is left is the error of an SDK or of the application, raised where it caught the other.
        renames = outer.is_timeout() or attribute(outer.error, "__suppress_context__") is True
        return held or (renames and catcher is not None and catcher == raiser)


def _is_library(frame: Frame) -> bool:
    return libraries.is_client_or_driver(frame.module) or frame.module in libraries.PLUMBING


def failures(error: BaseException) -> list[Failure]:
    """Every failure in an error's chain, the latest first. Raises `ChainTooLong` rather than read on for ever."""
    return _Walk(error).failures()


class _Walk:
    def __init__(self, error: BaseException) -> None:
        self._waiting = deque([error])
        self._placed: dict[int, BaseException] = {}  # The values keep each id from being used again.
        self._steps = 0

    def failures(self) -> list[Failure]:
        found = []
        while self._waiting:
            error = self._waiting.popleft()
            if id(error) not in self._placed:
                found.append(self._failure_from(self._link(error)))
        return found

    def _failure_from(self, outermost: Link) -> Failure:
        failure = Failure(outermost)
        self._place(outermost)
        while inner := self._wrapped_by(failure):
            failure.add(inner)
            self._place(inner)
        return failure

    def _wrapped_by(self, failure: Failure) -> Link | None:
        outer = failure.links[-1]
        for errors, held in (outer.held(), True), (outer.context(), False):
            for error in errors:
                if id(error) not in self._placed and failure.wraps(inner := self._link(error), held=held):
                    return inner
        return None

    def _place(self, link: Link) -> None:
        self._placed[id(link.error)] = link.error
        self._waiting.extend(link.held() + link.context() + link.members() + link.earlier_tries())

    def _link(self, error: BaseException) -> Link:
        link = Link(error)
        self._steps += 1 + len(link.frames)
        if self._steps > MAX_STEPS:
            raise ChainTooLong
        return link
