"""The toolbar's own requests: who may make them, and what they get. It knows no web framework."""

import ipaddress
import re
from collections.abc import Mapping
from concurrent.futures import wait
from contextlib import suppress
from importlib.resources import files
from typing import NamedTuple
from urllib.parse import parse_qs, quote

from jinja2 import Environment, PackageLoader

from onceper.app import App
from onceper.dev import records
from onceper.errors import CronRunning, NotFound, OnceperError
from onceper.support.redact import describe, storable
from onceper.support.threads import in_thread

PREFIX = "/_onceper/"

_FILES = {"toolbar.js": "text/javascript", "toolbar.css": "text/css", "run_record.css": "text/css"}
_HOST = re.compile(r"(?:\[(.+)\]|([\w.-]+?)\.?)(?::\d+)?")
_RELAYED = re.compile(r"forwarded|via|x-forwarded-.*|x-real-ip|.*-(client|connecting)-ip")
_templates = Environment(loader=PackageLoader("onceper.web"), autoescape=True)


class Visit(NamedTuple):
    method: str
    root: str  # where the host is mounted
    path: str  # below that
    query: str
    client: str
    headers: Mapping[str, str]  # names in lower case

    @property
    def is_local(self) -> bool:
        """A proxy connects from loopback for anyone, and another site can point its own name at 127.0.0.1."""
        host = _HOST.fullmatch(self.headers.get("host", "").lower())
        if not host or not _loopback(self.client) or any(map(_RELAYED.fullmatch, self.headers)):
            return False
        name = host[1] or host[2]
        return name.rpartition(".")[2] == "localhost" or _loopback(name)

    @property
    def is_from_elsewhere(self) -> bool:
        """Reads are checked too, since the host's CORS settings could let another site see the reply."""
        site, origin = self.headers.get("sec-fetch-site", "none"), self.headers.get("origin")
        foreign = origin is not None and origin.partition("://")[2] != self.headers["host"]
        return foreign or site not in ("same-origin", "none")

    @property
    def script_tag(self) -> bytes:
        return f'<script src="{quote(self.root.rstrip("/"))}{PREFIX}toolbar.js" defer></script>'.encode()


def _loopback(text: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(text.removeprefix("::ffff:")).is_loopback
    return False


class Reply(NamedTuple):
    status: int
    text: str
    kind: str = "text/plain"

    def encoded(self) -> tuple[list[tuple[str, str]], bytes]:
        body = storable(self.text).encode()
        return [
            ("content-type", f"{self.kind}; charset=utf-8"),
            ("content-length", str(len(body))),
            ("cache-control", "no-store"),
            ("x-content-type-options", "nosniff"),
            ("content-security-policy", "default-src 'none'"),
        ], body


class Panel:
    """For an app in development."""

    def __init__(self, app: App) -> None:
        remembered = records(app)
        assert remembered
        self._app = app
        self._records = remembered

    def answer(self, visit: Visit) -> Reply:
        """It may wait on the database."""
        name, query = visit.path.removeprefix(PREFIX), parse_qs(visit.query)
        if visit.is_from_elsewhere or (visit.method == "POST" and "x-onceper-toolbar" not in visit.headers):
            return Reply(403, "another site may have sent this request")
        try:
            match visit.method, name:
                case "GET", _ if name in _FILES:
                    return Reply(200, (files("onceper.web") / "static" / name).read_text("utf-8"), _FILES[name])
                case "GET", "panel":
                    return Reply(200, self._panel(query.get("run", [""])[0]), "text/html")
                case "POST", "run":
                    return Reply(200, self._run_now(query.get("cron", [""])[0]))
        except NotFound as error:
            return Reply(404, str(error))
        except CronRunning as error:
            return Reply(409, str(error))
        except OnceperError as error:
            return Reply(503, str(error))
        return Reply(404, "the toolbar has no such page")

    def _panel(self, chosen: str) -> str:
        runs = self._records.cron_runs()
        return _templates.get_template("toolbar.html").render(
            crons=self._app.ops.crons_in_code(),
            started=self._app.started,
            runs=runs,
            chosen=next((run for run in runs if run.id == chosen), None),
            gone=bool(chosen),
        )

    def _run_now(self, name: str) -> str:
        """Start it in this process. Returns the record's id as soon as there is one."""
        earlier = {run.id for run in self._records.cron_runs()}
        call = in_thread(lambda: self._app.run_cron(name, by="toolbar"))
        while True:
            over = wait([call], 0.03).done
            for run in self._records.cron_runs():
                if run.name == name and run.by_hand and run.id not in earlier:
                    return run.id
            if over:
                error = call.exception() or OnceperError(f"{name} left no record")
                raise error if isinstance(error, OnceperError) else OnceperError(describe(error))
