"""A copy of examples/django_shop, to run `manage.py` in."""

import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from django.db.backends.postgresql.features import DatabaseFeatures

from tests.support import sql

EXAMPLES = Path(__file__).parents[2] / "examples"


def _require_a_server_that_django_supports(database):
    [(version,)] = sql(database, "SHOW server_version_num")
    [lowest] = DatabaseFeatures.minimum_database_version
    if int(version) // 10000 < lowest:
        pytest.skip(f"this Django needs PostgreSQL {lowest}")


class Shop:
    def __init__(self, project, database):
        self.project = project
        shutil.copytree(
            EXAMPLES / "django_shop", project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.db*")
        )
        project.env = {name: value for name, value in project.env.items() if not name.startswith(("PG", "DJANGO"))}
        if "://" in database:
            _require_a_server_that_django_supports(database)
            url = urlsplit(database)
            project.env["PGDATABASE"] = url.path[1:]
            login = {"HOST": url.hostname, "PORT": url.port, "USER": url.username, "PASSWORD": url.password}
            self.set(f"POSTGRES |= {login}")

    def set(self, *lines):
        with (self.project.folder / "shop/settings.py").open("a") as settings:
            print(*lines, sep="\n", file=settings)

    def add(self, name, as_name):
        """Put a module of tests/orm/inside into the project."""
        shutil.copy(Path(__file__).parent / "inside" / name, self.project.folder / "shop" / as_name)

    def manage(self, *arguments, status=0):
        options = {"cwd": self.project.folder, "env": self.project.env, "text": True, "timeout": 120}
        done = subprocess.run([sys.executable, "manage.py", *arguments], capture_output=True, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr
