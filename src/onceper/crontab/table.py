"""A crontab's text, read as cron reads it."""

import codecs
import os
import pwd
import re
import shutil
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from onceper.crontab.names import name_of
from onceper.crontab.paths import not_found
from onceper.errors import InvalidInput
from onceper.model import keys
from onceper.schedule import Schedule, SpecError, get_zone, parse, seconds
from onceper.schedule.cron import NeverFires, Pattern
from onceper.schedule.errors import quoted
from onceper.schedule.fields import FIELDS
from onceper.support.redact import printable, redact

MAX_FILE_BYTES = 1024 * 1024
MAX_LINE_BYTES = 64 * 1024
MAX_COMMANDS = 10_000
MAX_VARIABLES = 1000
MAX_SCHEDULE_CHARS = 900

SHELL, PATH = "/bin/sh", "/usr/bin:/bin"

_VARIABLE = re.compile(r"""(["']?)([^\s="']+)\1\s*=(.*)""", re.S)
_OPTIONS = re.compile(r"#\s*onceper\s*:(\s*\w+\s*=.*)", re.I | re.S)
_COMMENTED_OUT = re.compile(r"[# \t]*[0-9*@]")
_NO_MAIL = "no mail is sent; the output is kept with each run, and `onceper status` reports failures"
_NOT_OBEYED = {
    **dict.fromkeys(["MAILTO", "MAILFROM", "CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING"], _NO_MAIL),
    "RANDOM_DELAY": "there is no delay, and commands start at their tick",
    "TZ": "it reaches the commands and does not move their schedules, as in cron; CRON_TZ does that",
}


@dataclass
class Line:
    """A line with a command."""

    number: int
    name: str
    when: str  # as written, in one case and spacing
    schedule: Schedule | None  # None for @reboot, and for a line that can never fire
    command: str
    input: str
    variables: Mapping[str, str]
    timeout: float | None = None

    @property
    def at_start(self) -> bool:
        return self.when == "@reboot"


class Remark(NamedTuple):
    number: int
    text: str


@dataclass
class Table:
    lines: list[Line] = field(default_factory=list)
    notes: list[Remark] = field(default_factory=list)
    refusals: list[Remark] = field(default_factory=list)  # while there is one, nothing may run


def account() -> tuple[str, str]:
    """The name and the home of the user that commands run as. In a container it may have neither."""
    try:
        user = pwd.getpwuid(os.geteuid())
    except KeyError:
        return str(os.geteuid()), "/"
    return user.pw_name, user.pw_dir if os.path.isdir(user.pw_dir) else "/"


def read(data: bytes, *, system: bool = False, zone: str | None = None) -> Table:
    """With `system`, each line has a user column. Lines under no CRON_TZ are in `zone`, or else in the process's."""
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInput(f"a crontab may have {MAX_FILE_BYTES:,} bytes at most")
    if b"\0" in data:
        raise InvalidInput("the file holds NUL bytes, so it is UTF-16 or not text: save it as UTF-8")
    lines = data.removeprefix(codecs.BOM_UTF8).splitlines()
    texts = (line.decode(errors="surrogateescape").lstrip() for line in lines)
    entries = [text for text in texts if text and not text.startswith("#")]
    variables = sum(1 for text in entries if _VARIABLE.fullmatch(text))
    if len(entries) - variables > MAX_COMMANDS or variables > MAX_VARIABLES:
        raise InvalidInput(f"a crontab may have {MAX_COMMANDS:,} commands and {MAX_VARIABLES:,} variables at most")
    reader = _Reader(system, zone and get_zone(zone).key)
    for line in lines:
        reader.feed(line)
    return reader.finish(ended=data.endswith((b"\n", b"\r")))


class _Reader:
    def __init__(self, system: bool, zone: str | None) -> None:
        self._table = Table()
        self._has_user_column = system
        self._default_zone = zone
        self._user, self._home = account()
        self._number = 0  # of the line that is being read
        self._zone: str | None = None  # the last CRON_TZ
        self._variables: dict[str, str] = {}
        self._options: Remark | None = None  # a comment that waits for its command
        self._chosen: dict[str, int] = {}  # the names that comments gave, and their lines

    def feed(self, raw: bytes) -> None:
        self._number += 1
        text = raw.decode(errors="surrogateescape").lstrip()  # Other encodings reach the shell byte for byte.
        try:
            if len(raw) > MAX_LINE_BYTES:
                raise InvalidInput(f"it has {len(raw):,} bytes; the limit is {MAX_LINE_BYTES:,}")
            if options := _OPTIONS.fullmatch(text):
                self._refuse_stray_options()
                self._options = Remark(self._number, options[1])
            elif not text or text.startswith("#"):
                if _COMMENTED_OUT.match(text):  # The options above it were meant for it, not for the next command.
                    self._options = None
            elif variable := _VARIABLE.fullmatch(text):
                self._set(variable[2], variable[3].strip(" \t"))
            else:
                self._add(text)
        except InvalidInput as error:
            self._table.refusals.append(Remark(self._number, redact(getattr(error, "reason", str(error)))))

    def finish(self, *, ended: bool) -> Table:
        table = self._table
        self._refuse_stray_options()
        if not ended and table.lines and table.lines[-1].number == self._number:
            self._note("it does not end with a newline, so cron may never have run it; here it runs")
        _number_twins(table.lines)
        table.refusals.sort()
        return table

    def _note(self, text: str) -> None:
        self._table.notes.append(Remark(self._number, text))

    def _refuse_stray_options(self) -> None:
        if self._options:
            self._table.refusals.append(Remark(self._options.number, "no command follows these options"))

    def _set(self, name: str, value: str) -> None:
        shown = printable(name[:100])
        if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
            value = value[1:-1]
        elif value.startswith(("'", '"')):
            raise InvalidInput(f"the value of {quoted(name)} opens a quote that does not close at the line's end")
        elif re.search(r"\s#", value):
            self._note(f"{shown}: what follows # is part of the value, as in cron")
        if name in ("CRON_TZ", "TZ") and re.search(r"\s[0-9*@]", value):
            raise InvalidInput(f"{name} must be on a line of its own, above the schedule")
        if name == "CRON_TZ":
            self._zone = get_zone(value).key if value else None
        elif name.upper() == "CRON_TZ":
            raise InvalidInput(f"{name} would be a plain variable, and move no schedule: write CRON_TZ")
        elif name == "SHELL" and not (os.path.isabs(value) and shutil.which(value)):
            raise InvalidInput(f"SHELL: {quoted(value)} is not the full path of a program on this host")
        elif name == "HOME" and not os.path.isdir(value):
            self._note("HOME: there is no such folder on this host, and the commands below fail until there is")
        elif name == "LOGNAME":
            self._note("LOGNAME: it cannot be changed, as in cron")
            return
        elif name in _NOT_OBEYED and value:
            self._note(f"{name}: {_NOT_OBEYED[name]}")
        elif re.search(r"(^|[:/])\$[{A-Z]", value):
            self._note(f"{shown}: a $ in a value is not expanded, as in cron")
        self._variables = {**self._variables, name: value}  # The lines above keep the variables that they had.

    def _add(self, text: str) -> None:
        options, self._options = self._options, None
        if text.startswith("-"):
            text = text[1:]
            self._note("the leading - asks cron not to log it; here its runs are recorded like any other")
        if not re.match(r"[0-9*?@~,]", text):
            raise InvalidInput("expected a schedule and a command, NAME=value, or a comment; a command has one line")
        count = _words_in_schedule(text)
        before_command = count + 1 if self._has_user_column else count
        words = text.split(maxsplit=before_command)
        if len(words) <= before_command:
            wanted = "five fields" if count == 5 else "a schedule"
            if self._has_user_column:
                wanted += ", a user"
            raise InvalidInput(f"expected {wanted} and a command, but the line ends after {len(words)} words")
        when = " ".join(words[:count])
        when = when.upper() if count == 5 else when.lower()
        schedule = None if when == "@reboot" else self._schedule(when)
        command, given = self._split(words[-1])
        identity = when if when.startswith(("@every", "@reboot")) else f"{self._zone or ''} {when}"
        name = name_of(identity, words[-1], command)
        line = Line(self._number, name, when, schedule, command, given, self._variables)
        self._table.lines.append(line)
        if options:
            try:
                self._apply(options, line)
            except ValueError as error:
                self._table.refusals.append(Remark(options.number, str(error)))
        self._check(line, words[count] if self._has_user_column else None)

    def _check(self, line: Line, user: str | None) -> None:
        if not line.command.strip():
            raise InvalidInput("there is no command before the %")
        first = line.command.split()[0]
        if re.fullmatch(r"[*?][/0-9]*|[0-9][0-9,/-]*[smhd]?", first):
            raise InvalidInput(f"the command would begin with {quoted(first)}: the schedule has a field too many")
        if first.startswith("-"):
            raise InvalidInput("BSD cron's flags before the command, such as -n, are not supported: leave them out")
        if user is not None and user != self._user and (line.schedule or line.at_start):
            raise InvalidInput(f"it runs as {quoted(user)}, and onceper, which runs as {self._user!r}, cannot switch")
        is_account = user is None and first in ("root", self._user)
        if is_account and not shutil.which(first, path=line.variables.get("PATH", PATH)):
            raise InvalidInput(f"{first!r} is a user, not a program: for a file with a user column, pass --system")
        if lack := not_found(line.command, line.variables.get("HOME", self._home), line.variables.get("PATH", PATH)):
            self._note(lack)

    def _schedule(self, when: str) -> Schedule | None:
        zone = self._zone or self._default_zone
        if when.startswith("@"):
            return parse(when, zone)
        if len(when) > MAX_SCHEDULE_CHARS:
            raise InvalidInput(f"the schedule has {len(when):,} characters; the limit is {MAX_SCHEDULE_CHARS}")
        fields = when.split()
        for index, kind in enumerate(FIELDS):
            if "?" in fields[index]:
                self._question_mark(kind.name, is_a_day=index in (2, 4))
            for step in re.findall(r"/([0-9]+)", fields[index]):
                if int(step) > kind.size:
                    fields[index] = re.sub(rf"/{step}\b", f"/{kind.size}", fields[index])
                    self._note(f"{kind.name}: step {step} is longer than the field, so only its first value counts")
        try:
            Pattern(fields, crontab=True)
        except NeverFires:
            return None
        except SpecError:
            pass  # `parse` raises it again, with advice.
        return parse(f"crontab {' '.join(fields)}", zone)

    def _question_mark(self, field_name: str, *, is_a_day: bool) -> None:
        """Crons that follow Quartz write ? for any day. In the other fields it can only be BSD's."""
        if not is_a_day:
            raise InvalidInput(f"{field_name}: under BSD cron, ? picks one value at random: write a number, or *")
        self._note(f"{field_name}: ? is read as *; under BSD cron it picks one day at random")

    def _split(self, text: str) -> tuple[str, str]:
        """The command and its standard input: each % ends a line, unless a backslash escapes it."""
        lines = re.sub(r"\\.|%", lambda found: {"%": "\n", r"\%": "%"}.get(found[0], found[0]), text)
        command, cut, given = lines.partition("\n")
        if cut:
            self._note("the command ends at the first %, and the rest is its input; \\% is a percent sign")
        if "\\\\" in command:
            self._note("\\\\ reaches the shell as written, as under cronie; Debian's cron makes one backslash of it")
        if given and not given.endswith("\n"):
            given += "\n"
        return command, given

    def _apply(self, options: Remark, line: Line) -> None:
        text = "=".join(part.strip() for part in options.text.split("="))  # Spaces may stand around each =.
        for word in text.split():
            option, _, value = word.partition("=")
            if option.lower() == "timeout":
                line.timeout = seconds(value, "timeout")
                if line.timeout <= 0:
                    raise InvalidInput("timeout must be longer than zero")
            elif option.lower() == "name":
                keys.checked_name(keys.checked(value, "name", 100))
                if (first := self._chosen.setdefault(value, line.number)) != line.number:
                    raise InvalidInput(f"the name {value!r} is taken by line {first}")
                line.name = value
            else:
                raise InvalidInput(f"there is no option {quoted(option)}; the options are name= and timeout=")


def _words_in_schedule(text: str) -> int:
    if text.lower().startswith("@every"):
        return 2
    return 1 if text.startswith("@") else 5


def _number_twins(lines: list[Line]) -> None:
    """Give lines with the same text different names. Their variables decide the order, so a move swaps no names."""
    counts = Counter(line.name for line in lines)
    twins = [line for line in lines if counts[line.name] > 1]
    # Many lines share one mapping of variables, so each is sorted only once.
    mappings = {id(line.variables): line.variables for line in twins}
    order = {identity: sorted(variables.items()) for identity, variables in mappings.items()}
    seen = Counter[str]()
    for line in sorted(twins, key=lambda line: (order[id(line.variables)], line.timeout or 0)):
        seen[line.name] += 1
        if seen[line.name] > 1:
            line.name += f"-{seen[line.name]}"
