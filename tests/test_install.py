"""The package as a user gets it: in an environment of its own, with no extra and no checkout."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]


def run(*command, cwd, fails=False):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "ONCEPER_", "GIT_"))}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert bool(result.returncode) == fails, result.stdout + result.stderr
    return result.stderr if fails else result.stdout


@pytest.mark.long
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_passes_when_installed_outside_the_checkout(tmp_path, source):
    """Both come from the last commit, so a file that was never added is missed here as a user would miss it."""
    clone, python = tmp_path / "clone", tmp_path / "env/bin/python"
    # A new repository, since the checkout may be shallow, and pip's filtered clone of such a one forks without end.
    run("git", "archive", "--prefix=clone/", "--output", tmp_path / "head.tar", "HEAD", cwd=ROOT)
    run("tar", "-xf", "head.tar", cwd=tmp_path)
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "--message=Copy"]):
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *step, cwd=clone)
    requirement = f"git+{clone.as_uri()}"
    if source == "wheel":
        run(*PIP, "wheel", "--no-deps", clone, cwd=tmp_path)
        [requirement] = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", symlinks=True)
    run(*PIP, "--python", python, "install", "--no-compile", requirement, cwd=tmp_path)
    shutil.rmtree(clone)

    [package] = tmp_path.glob("env/lib/*/site-packages/onceper")
    assert (package / "py.typed").exists()
    assert list(package.glob("store/migrations/postgres/*.sql"))
    assert not list(package.parent.glob("psycopg*"))
    output = run(python.with_name("onceper"), "demo", "--customers", "100", cwd=tmp_path)
    assert "PASS: every reachable customer got exactly one digest (99 of 99)" in output
    assert str(package / "demo/digest.py") in output
    if source == "wheel":
        check_extras(python, tmp_path)


def check_extras(python, folder):
    """The core works without any, and each feature that needs one names it."""
    (folder / "jobs.py").write_text(
        "from onceper import App, gunicorn, testing\n"
        "app = App('jobs.db', zone='UTC')\n"
        "app.cron('@hourly', lambda: print('it ran'), name='hourly')\n"
    )
    onceper = [python.with_name("onceper"), "--app", "jobs"]
    assert run(*onceper, "run", "--drain", "--processes", "2", cwd=folder) == "it ran\n"
    assert list(folder.glob("env/lib/*/site-packages/pytest_onceper/__init__.py"))
    for extra, command in [
        ("postgres", [*onceper, "--database", "postgresql://127.0.0.1:1/shop", "run"]),
        ("web", [*onceper, "run", "--web"]),
        ("web", [*onceper, "web"]),
        ("web", [python, "-c", "import jobs, onceper.web; onceper.web.dashboard(jobs.app, token='t')"]),
        ("web", [python, "-c", "import onceper.web; onceper.web.toolbar(print, onceper.App('jobs.db', dev=True))"]),
        ("redis", [python, "-c", "from onceper.redis import RedisCronLock; RedisCronLock('redis://127.0.0.1:1')"]),
    ]:
        assert f"install onceper[{extra}]" in run(*command, cwd=folder, fails=True).splitlines()[-1]


def test_importing_the_package_loads_nothing_that_only_a_worker_needs(tmp_path):
    """A web process or a command that only enqueues should not pay for them."""
    loaded = run(sys.executable, "-c", "import sys, onceper; onceper.App(); print(*sys.modules)", cwd=tmp_path).split()
    assert {"asyncio", "aiohttp", "pydantic", "psycopg", "onceper.engine.engine"}.isdisjoint(loaded)
