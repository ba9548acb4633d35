"""Which app and database a command acts on, and how its failures are shown."""

import importlib
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from onceper.app import App
from onceper.engine.runtime import Runtime
from onceper.errors import CronRunning, NotFound, OnceperError, Refused
from onceper.redact import describe, printable
from onceper.schedule import SpecError

F = TypeVar("F", bound=Callable[..., Any])


class Failure(click.ClickException):
    def __init__(self, message: str, exit_code: int = 2) -> None:
        super().__init__(printable(message, keep="\n"))
        self.exit_code = exit_code  # type: ignore[misc]


class Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (CronRunning, NotFound, Refused) as error:
            raise Failure(str(error), 1) from None
        except (OnceperError, SpecError) as error:
            raise Failure(str(error)) from None


def target_options(command: F) -> F:
    """--app and --database, which may stand before the command's name or after it."""

    def keep(ctx: click.Context, option: click.Parameter, value: str | None) -> None:
        if value is not None:
            ctx.meta[f"onceper.{option.name}"] = value

    for flag, metavar, text in [
        ("--database", "URL", "A PostgreSQL URL or a SQLite path. Default: the app's, or $ONCEPER_DATABASE_URL."),
        ("--app", "MODULE:ATTR", "The app, as in jobs:app. Default: $ONCEPER_APP."),
    ]:
        command = click.option(flag, metavar=metavar, help=text, callback=keep, expose_value=False)(command)
    return command


def given(name: str) -> str | None:
    value: str | None = click.get_current_context().meta.get(f"onceper.{name}")
    return value


def open_app(*, needs_code: bool = False, migrate: bool = False) -> App:
    """The named app, or else an empty one on the database. Only with `migrate` may it create anything."""
    name = given("app") or os.environ.get("ONCEPER_APP")
    if needs_code and not name:
        raise Failure("this command runs your code, so name the app: --app module:attr, or $ONCEPER_APP")
    app = _imported(name) if name else App()
    old = app.registry.runtime
    address = given("database") or old.named
    if not address and not needs_code:
        raise Failure("name the database: --database URL, --app module:attr, or $ONCEPER_DATABASE_URL")
    app.registry.runtime = Runtime(address, old.clock, migrate=migrate and old.migrate)
    return app


def _imported(name: str) -> App:
    where, _, attribute = name.partition(":")
    folder = Path(where).parent if where.endswith(".py") else Path()
    where = Path(where).stem if where.endswith(".py") else where
    sys.path.insert(0, str(folder.resolve()))
    try:
        module = importlib.import_module(where)
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        at = f" (at {frames[-1].filename}:{frames[-1].lineno})" if frames else ""
        raise Failure(f"cannot import {where}: {' '.join(describe(error).split())}{at}") from None
    app = getattr(module, attribute or "app", None)
    if not isinstance(app, App):
        apps = [f"{where}:{key}" for key, value in vars(module).items() if isinstance(value, App)]
        raise Failure(f"{where}:{attribute or 'app'} is not an App" + (f"; did you mean {apps[0]}?" if apps else ""))
    return app
