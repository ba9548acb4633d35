"""`make matrix`: the tests on the oldest and on the newest of everything that the project declares.

Python and PostgreSQL come from conda-forge, through micromamba. This file needs only the standard library.
"""

import argparse
import itertools
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]


class End(NamedTuple):
    python: str
    postgres: str
    pins_libraries: bool


ENDS = {
    "oldest": End(python="3.11", postgres="13", pins_libraries=True),
    "newest": End(python="3.14", postgres="18", pins_libraries=False),
}


def lowest_versions():
    """By name, the lowest version of each dependency for which pyproject.toml gives one."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = itertools.chain(project["dependencies"], *project["optional-dependencies"].values())
    bounds = (re.fullmatch(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement) for requirement in requirements)
    return {bound[1]: bound[2] for bound in bounds if bound}


def run(*command, **options):
    return subprocess.run(command, cwd=ROOT, check=True, **options)


def from_conda_forge(prefix, *packages):
    """The folder of these packages' programs. They are installed at the first call."""
    if not (prefix / "bin").exists():
        channel = ["--override-channels", "--channel", "conda-forge"]
        run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, *packages)
    return prefix / "bin"


def build_python(folder, end):
    python = from_conda_forge(folder / f"python-{end.python}", f"python={end.python}", "pip") / "python"
    pins = [f"{name}=={version}" for name, version in lowest_versions().items()]
    versions = pins if end.pins_libraries else ["--upgrade", "--upgrade-strategy", "eager"]
    run(python, "-m", "pip", "install", "--quiet", "--editable", ".[dev]", *versions)
    return python


def build_postgres(folder, end):
    if given := os.environ.get("POSTGRES_BIN"):
        return Path(given)
    try:
        return from_conda_forge(folder / f"postgres-{end.postgres}", f"postgresql={end.postgres}")
    except subprocess.CalledProcessError:
        sys.exit(f"PostgreSQL {end.postgres} could not be installed. Name a folder of its programs in POSTGRES_BIN.")


def show_versions(python, postgres):
    """What really runs, which with POSTGRES_BIN may differ from the table above."""
    run(python, "--version")
    run(postgres / "postgres", "--version")
    run(python, "-c", "import sqlite3; print('SQLite', sqlite3.sqlite_version)")
    installed = run(python, "-m", "pip", "list", "--format", "freeze", capture_output=True, text=True).stdout.split()
    declared = lowest_versions()
    print(*(one for one in installed if one.partition("==")[0].lower() in declared), flush=True)


def passes(folder, end, tests):
    postgres = build_postgres(folder, end)
    python = build_python(folder, end)
    env = os.environ | {"POSTGRES_BIN": str(postgres)}
    run(python, "-m", "tests.programs", env=env)
    show_versions(python, postgres)
    return subprocess.run([python, "-m", "pytest", "-q", *tests], cwd=ROOT, env=env).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ends", nargs="+", choices=ENDS)
    parser.add_argument("--folder", type=Path, required=True, help="where the environments are kept")
    parser.add_argument("--tests", nargs=argparse.REMAINDER, default=[], help="pytest's arguments")
    options = parser.parse_args()
    if not shutil.which("micromamba"):
        sys.exit("This needs micromamba, which installs Python and PostgreSQL from conda-forge.")
    results = {name: passes(options.folder.resolve() / name, ENDS[name], options.tests) for name in options.ends}
    for name, has_passed in results.items():
        print(f"{name}: {'passed' if has_passed else 'FAILED'}")
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main()
