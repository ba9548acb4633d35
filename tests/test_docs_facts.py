"""What the manual says of limits, options, problems and source files is what the code has."""

import re
from typing import get_type_hints

import pytest

from onceper import InvalidInput, events
from onceper.cli import run as run_command
from onceper.crons import CronOptions
from onceper.crontab import process, table
from onceper.definition import whole
from onceper.delivery import response, sender, smtp
from onceper.delivery.job import DeliveryOptions
from onceper.engine import log
from onceper.engine.capture import runs
from onceper.fanouts import FanOutOptions
from onceper.model import carried, history, keys, progress, seen, ticks
from onceper.model.client_errors import shown
from onceper.model.job import Row
from onceper.model.payloads import codec, refusals
from onceper.ops import replay
from onceper.ops.status import Thresholds
from onceper.schedule import calendars, durations, specs
from onceper.schedule.rrule import recurrence, text
from onceper.store import events as stored_events
from onceper.support.redact import MAX_ERROR_CHARS, MAX_STACK_CHARS
from onceper.web import api, guard, schemas, toolbar_page
from onceper.web.pages import view
from tests.test_docs import ROOT, page_named

SOURCE = ROOT / "src/onceper"
UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "h": 3600, "years": 365.25 * 86400}


def numbers_in(cell):
    found = re.findall(rf"(\d+(?:[,.]\d+)*)(?: ({'|'.join(UNITS)})\b)?", cell)
    return [float(digits.replace(",", "")) * UNITS.get(unit, 1) for digits, unit in found]


def limit_named_by(message):
    return numbers_in(message.rpartition("; ")[2].partition(", not ")[0])[-1]


def largest_whole_number():
    with pytest.raises(InvalidInput) as refusal:
        whole(10**12, "attempts")
    return limit_named_by(str(refusal.value))


def crontab_limit(too_long):
    [refusal] = table.read(too_long.encode(), zone="UTC").refusals
    return limit_named_by(refusal.text)


def upper_bound(field):
    [bound] = [rule.le for rule in field.metadata if hasattr(rule, "le")]
    return bound


def history_entries_kept():
    """How many of the first, and how many of the last."""
    row = Row(**dict.fromkeys(Row._fields))
    for moment in range(2 * history.MAX_ENTRIES):
        row = history.noted(row, moment)
    kept = [entry["at"] for entry in history.entries(row)]
    first = sum(moment == position for position, moment in enumerate(kept))
    return [first, len(kept) - first]


def characters_logged_of_an_error():
    """To the nearest hundred, since the error's type and the note of the cut take a few."""
    return round(len(log._record(0, "", (), ValueError("x " * 100_000), {}, 0).exc_text), -2)


def test_the_table_of_limits_has_the_numbers_of_the_code():
    [page_number] = get_type_hints(view._View, include_extras=True)["page"].__metadata__
    in_code = {
        "payload, result": [codec.MAX_PAYLOAD_BYTES, refusals.MAX_DEPTH, codec.MAX_TEXT],
        "key, subject, debounce label": [keys.MAX_KEY_BYTES],
        "name": [keys.MAX_NAME_BYTES],
        "`again` label": [replay.MAX_LABEL_BYTES],
        "a job's carried values": [carried.MAX_CARRIED_BYTES],
        "event": [events.MAX_EVENT_BYTES],
        "`attempts`, `concurrency`, `version`": [largest_whole_number()],
        "duration": [durations._LONGEST, durations._MAX_CHARS],
        "spec": [specs._LONGEST],
        "`every=` of `daily`, `weekly`, `monthly`": [calendars._LARGEST_EVERY],
        "RFC 5545 rule": [
            text._LONGEST,
            text._MOST_DATES,
            text._LARGEST_COUNT,
            text._LARGEST_INTERVAL,
            round(recurrence._HORIZON / 365.25) * UNITS["years"],
        ],
        "crontab": [table.MAX_FILE_BYTES, table.MAX_COMMANDS, table.MAX_VARIABLES],
        "a crontab's line": [
            table.MAX_LINE_BYTES,
            crontab_limit(f"{'1,' * 5000}1 * * * * true\n"),
            crontab_limit(f"# onceper: name={'n' * 5000}\n* * * * * true\n"),
        ],
        "`run --processes`": [run_command.MAX_PROCESSES],
        "HTTP API request": [
            guard.MAX_BODY_BYTES,
            schemas.MAX_PAGE,
            upper_bound(schemas.Paging.model_fields["offset"]),
        ],
        "`seen`, which names the jobs that a bulk repair counted": [seen.MAX_CHARS],
        "dashboard list": [upper_bound(page_number), view.PAGE_SIZE],
        "a job's history": history_entries_kept(),
        "a note of progress": [progress.MAX_NOTE_CHARS],
        "traceback of an isolated run or a Django task": [MAX_STACK_CHARS],
        "error": [MAX_ERROR_CHARS, characters_logged_of_an_error()],
        "a receiver's reply": [sender.BODY_BYTES, sender.BODY_SECONDS],
        "the same, with `on_response`": [response.MAX_BODY_BYTES],
        "recipients that an e-mail left out": [smtp.MAX_LISTED],
        "`Retry-After`": [shown.MAX_RETRY_AFTER],
        '`catch_up="all"`': [ticks.MAX_CATCH_UP],
        "missed ticks": [ticks.MAX_MISSED],
        "events": [stored_events.KEPT],
        "a crontab command's output": [process.TAIL_BYTES],
        "dry run in the HTTP API": [api.MAX_LISTED],
        "development records": [runs.MAX_RUNS],
        "one development record": [runs.MAX_ENTRIES, runs.MAX_ENTRY_CHARS, runs.MAX_CHARS, runs.MAX_STACK_CHARS],
        "page that gets the toolbar": [toolbar_page.MAX_PAGE_BYTES],
    }
    rows = re.findall(r"^\| (?!what )(.+) \| (.+) \|$", page_named("limits").read_text(), re.M)
    assert {what: numbers_in(limit) for what, limit in rows} == in_code


def first_column(page):
    """The names in the first column of a page's tables."""
    cells = re.findall(r"^\| (.+?) \|", page_named(page).read_text(), re.M)
    return {name for cell in cells for name in re.findall(r"`(\w+)`", cell)}


@pytest.mark.parametrize(
    ("page", "options"), [("job-options", DeliveryOptions), ("crons", CronOptions), ("fan-outs", FanOutOptions)]
)
def test_every_option_has_a_row(page, options):
    assert options.__optional_keys__ - first_column(page) == set()


def test_the_status_page_has_every_kind_of_problem_and_every_threshold():
    source = "".join(file.read_text() for file in SOURCE.glob("ops/*.py"))
    assert first_column("status") == set(re.findall(r'(?:[Pp]roblem\(|_ended\(\s*line,)\s*"(\w+)"', source))

    listed = re.findall(r"`--([\w-]+) (\w+)`", page_named("status").read_text())
    defaults = {(name.replace("_", "-"), str(value)) for name, value in vars(Thresholds()).items() if name != "names"}
    assert set(listed) == defaults


def test_the_architecture_names_every_routine_of_the_engine():
    source = "".join(file.read_text() for file in [*SOURCE.glob("engine/**/*.py"), SOURCE / "events.py"])
    routines = set(re.findall(r'Routine\("([^"]+)"', source))
    cells = re.findall(r"^\| (.+?) \|", page_named("architecture").read_text(), re.M)
    assert routines
    assert routines - {name for cell in cells for name in re.findall(r"`([^`]+)`", cell)} == set()


@pytest.mark.parametrize("page", ["architecture", "one-job"])
def test_the_files_and_names_that_a_page_mentions_exist(page):
    mentions = re.findall(r"(?:`@?([\w.]+)`\s+in\s+)?`([\w/]+(?:\.py|/))`", page_named(page).read_text())
    assert mentions
    for name, path in mentions:
        file = ROOT / path if path.startswith(("src/", "tests/")) else SOURCE / path
        assert file.exists(), path
        if name:
            word = name.rpartition(".")[2]
            assert re.search(rf"(def|class) {word}\b|^{word} = ", file.read_text(), re.M), f"{name} in {path}"
