"""Which app and database a command acts on, and how its failures are shown."""

import importlib
import json
import logging
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, TypeVar

import click

from onceper.app import App
from onceper.errors import CronRunning, NotFound, OnceperError, Refused
from onceper.support.redact import describe, printable

F = TypeVar("F", bound=Callable[..., Any])


class Failure(click.ClickException):
    def __init__(self, message: str, exit_code: int = 2) -> None:
        super().__init__(printable(message, keep="\n"))
        self.exit_code = exit_code  # type: ignore[misc]


class Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        logger, silence = logging.getLogger("onceper"), logging.NullHandler()
        logger.addHandler(silence)  # a logger with no handler prints its errors, with their stacks
        ctx.call_on_close(lambda: logger.removeHandler(silence))
        try:
            return super().invoke(ctx)
        except (click.UsageError, click.Abort, click.exceptions.Exit, BrokenPipeError):
            raise
        except Failure as error:
            failure = error
        except (CronRunning, NotFound, Refused) as error:
            failure = Failure(str(error), 1)
        except OnceperError as error:
            failure = Failure(str(error))
        except Exception as error:
            failure = Failure(with_place(error))
        if ctx.meta.get("onceper.json"):
            problem = {"kind": "cannot_tell", "message": failure.message}
            verdict = {"healthy": False, "problems": [problem]} if ctx.invoked_subcommand == "status" else {}
            click.echo(json.dumps({"error": failure.message, **verdict}))
        raise failure


def with_place(error: BaseException) -> str:
    """One line: the error, and the innermost place in the user's code that it passed through."""
    libraries = (*map(sysconfig.get_path, ["stdlib", "purelib"]), str(Path(__file__).parents[1]), "<")
    frames = traceback.extract_tb(error.__traceback__)
    frames[:] = [frame for frame in frames if not frame.filename.startswith(libraries)] or frames
    text = " ".join(describe(error).split())
    return f"{text} (at {frames[-1].filename}:{frames[-1].lineno})" if frames else text


def remember(ctx: click.Context, option: click.Parameter, value: Any) -> None:
    """An option's callback, which keeps its value for `given`."""
    if value is not None and value is not False:
        ctx.meta[f"onceper.{option.name}"] = value


def target_options(command: F) -> F:
    """--app and --database, which may stand before the command's name or after it."""

    for flag, metavar, text in [
        ("--database", "URL", "A PostgreSQL URL or a SQLite path. Default: the app's, or $ONCEPER_DATABASE_URL."),
        ("--app", "MODULE:ATTR", "The app, as in jobs:app. Default: $ONCEPER_APP."),
    ]:
        command = click.option(flag, metavar=metavar, help=text, callback=remember, expose_value=False)(command)
    return command


def given(name: str) -> str | None:
    value: str | None = click.get_current_context().meta.get(f"onceper.{name}")
    return value


def open_app(*, needs_code: bool = False, migrate: bool = False) -> App:
    """The named app, or else an empty one on the database. Only with `migrate`, and an app, may it create anything."""
    name = _required_app_name() if needs_code else _app_name()
    app = _imported(name) if name else App()
    address = given("database") or app.ops.database_address()
    if not address and not needs_code:
        raise Failure("name the database: --database URL, --app module:attr, or $ONCEPER_DATABASE_URL")
    app.ops.use_database(address, migrate=migrate and bool(name))
    return app


def open_app_to_add_work() -> App:
    """This may be the database's first use, so it may create it.

    A relative path names another file in each directory, so that is created only from the app's own.
    """
    app, name = open_app(migrate=True), _app_name()
    if name and not _lives_here(name):
        app.ops.create_no_relative_file()
    return app


def _app_name() -> str | None:
    return given("app") or os.environ.get("ONCEPER_APP")


def _required_app_name() -> str:
    if not (name := _app_name()):
        raise Failure("this command runs your code, so name the app: --app module:attr, or $ONCEPER_APP")
    return name


def _folder_and_module(name: str) -> tuple[Path, str]:
    where = name.partition(":")[0]
    return (Path(where).parent, Path(where).stem) if where.endswith(".py") else (Path(), where)


def source_folders() -> list[Path]:
    """The working directory, and that of the app's module if it lies elsewhere. None of the user's code is imported."""
    folder, module = _folder_and_module(_required_app_name())
    here, top = Path.cwd(), module.partition(".")[0]
    spec = PathFinder.find_spec(top, [str(folder.resolve()), *sys.path]) if top != "onceper" else None
    there = Path(spec.origin).resolve().parent if spec and spec.origin else here
    return [here] if there.is_relative_to(here) else [here, there]


def _lives_here(name: str) -> bool:
    """Whether the app's module, or its package, lies in the working directory."""
    _, module = _folder_and_module(name)
    if not (file := getattr(sys.modules[module], "__file__", None)):
        return False
    top = module.partition(".")[0]
    return any(Path(file).resolve().is_relative_to(Path(one).resolve()) for one in (top, f"{top}.py"))


def _imported(name: str) -> App:
    folder, where = _folder_and_module(name)
    attribute = name.partition(":")[2] or "app"
    sys.path.insert(0, str(folder.resolve()))
    try:
        module = importlib.import_module(where)
    except Exception as error:
        # If the module itself is missing, there is no line of the user's to point at.
        absent = isinstance(error, ModuleNotFoundError) and f"{where}.".startswith(f"{error.name}.")
        raise Failure(f"cannot import {where}: {describe(error) if absent else with_place(error)}") from None
    app = getattr(module, attribute, None)
    if not isinstance(app, App):
        apps = [f"{where}:{key}" for key, value in vars(module).items() if isinstance(value, App)]
        hint = f"; did you mean {apps[0]}?" if apps else ""
        raise Failure(f"{where}:{attribute} is not an App{hint}")
    return app
