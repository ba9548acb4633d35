import pytest

from tests.servers import PASSWORD, free_port

APP = "from onceper import App\napp = App()\n"


def one_line(result):
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    [line] = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("command", "source", "name", "cause"),
    [
        ("run", APP, "absent:app", "No module named 'absent'"),
        ("status", APP, "jobs:ap", "did you mean jobs:app?"),
        ("run", "def broken(:\n", "jobs:app", "SyntaxError"),
        ("status", "\nraise KeyError('TOKEN')\n", "jobs:app", "jobs.py:2"),
        ("run", "raise ValueError('first\\nsecond')\n", "jobs:app", "second"),
        ("run", APP, "jobs:app", "no database is named"),
    ],
    ids=["no_module", "no_attribute", "syntax", "raises", "raises_two_lines", "no_database"],
)
def test_a_bad_app_gives_one_line(project, command, source, name, cause):
    project.write(source)
    assert cause in one_line(project.command("--app", name, command))


@pytest.mark.parametrize("command", ["run", "status"])
@pytest.mark.parametrize("path", ["absent/jobs.db", "notes.txt"])
def test_a_bad_sqlite_file_gives_one_line_that_names_it(project, command, path):
    project.write(APP)
    project.write("not a database\n" * 100, "notes.txt")
    assert path in one_line(project.command("--app", "jobs:app", "--database", path, command))
    assert (project.folder / "notes.txt").read_text() == "not a database\n" * 100


@pytest.mark.parametrize("command", ["run", "status"])
def test_a_bad_postgres_gives_one_line_that_names_it_without_the_password(project, postgres, command):
    project.write(APP)
    for port, cause in [(postgres.port, "does not exist"), (free_port(), "refused")]:
        url = f"postgresql://onceper:{PASSWORD}@127.0.0.1:{port}/absent"
        line = one_line(project.command("--app", "jobs:app", "--database", url, command))
        assert f"127.0.0.1:{port}/absent" in line
        assert cause in line
        assert PASSWORD not in line
