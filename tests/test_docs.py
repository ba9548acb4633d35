"""The manual builds, its tutorial can be followed, and the `python` blocks of each page run as one module."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from onceper.cli import main
from tests.support import until

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]


def page_named(name):
    """The manual's page with this file name, in whichever folder it is."""
    [page] = [page for page in MANUAL if page.stem == name]
    return page


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M))


def run_examples(page, project):
    """Returns what they print."""
    project.write(examples(page) + "\nif 'app' in dir() and hasattr(app, 'build'):\n    app.build()\n")
    done = subprocess.run(
        [sys.executable, "jobs.py"], cwd=project.folder, env=project.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_the_examples_run(page, project):
    run_examples(page, project)


def test_the_timeline_of_a_job_in_doubt_is_what_its_example_prints(project):
    page = page_named("doubt")
    rows = re.findall(r"^\| ([\d:]{8}) \| (\w+) \| `(\w+)` \| `(\w+)` \|", page.read_text(), re.M)
    assert rows
    assert run_examples(page, project).splitlines() == [" ".join(row) for row in rows]


def test_every_link_leads_to_a_file():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_index_lists_every_page():
    index = page_named("index")
    listed = {DOCS / link for link in re.findall(r"\]\(([\w/-]+\.md)\)", index.read_text())}
    assert set(MANUAL) - listed == {index}


def test_no_two_pages_have_the_same_file_name():
    assert len({page.name for page in MANUAL}) == len(MANUAL)


def commands(command, name):
    yield name, command
    for word, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{name}-{word}")


def test_the_manual_builds_with_every_command_and_public_name_and_loads_nothing_from_elsewhere(tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    reference = (tmp_path / "reference/commands.html").read_text()
    sections = dict(re.findall(r'<h\d id="([^"]+)"(.*?)(?=<h\d|</article)', reference, re.S))
    for name, command in commands(main, "onceper"):
        flags = [flag for option in command.params for flag in option.opts if flag.startswith("--")]
        assert command.hidden or [flag for flag in flags if flag not in sections[name]] == [], name

    anchors = set(re.findall(r'id="([^"]+)"', (tmp_path / "reference/api.html").read_text()))
    for module in ("onceper", "onceper.schedule", "onceper.testing", "onceper.web"):
        assert {f"{module}.{name}" for name in importlib.import_module(module).__all__} - anchors == set()

    pages = "".join(page.read_text() for page in tmp_path.rglob("*.html"))
    loaded = re.findall(r'<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)="([^"]+)"', pages)
    assert loaded
    assert {address for address in loaded if "//" in address} == set()


def shows(expected, output):
    """Whether the output has these lines, in any order. `...` stands for any text, and alone for further lines."""
    wanted, lines = ([" ".join(line.split()) for line in text.splitlines()] for text in (expected, output))
    for pattern in (".*".join(map(re.escape, line.split("..."))) for line in wanted if line != "..."):
        if (found := next((line for line in lines if re.fullmatch(pattern, line)), None)) is None:
            return False
        lines.remove(found)
    return not lines or "..." in wanted


def test_the_tutorial_can_be_followed(project):
    """All but its first block, which installs the package. test_install.py does that."""
    text = page_named("tutorial").read_text()
    for name, source in re.findall(r'^```python title="(.+?)"\n(.*?)^```', text, re.S | re.M):
        project.write(source, name)
    project.env["PATH"] = f"{Path(sys.executable).parent}:{project.env['PATH']}"
    # A reader's shell lacks this. With it, `print` writes a line in pieces, and a log line can land between them.
    project.env.pop("PYTHONUNBUFFERED", None)
    session = "".join(re.findall(r"^```console\n(.*?)^```", text, re.S | re.M))

    def follow(command, expected):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, shell=True, cwd=project.folder, env=project.env, **options)
        print("$", command, done.stdout, sep="\n")
        return shows(expected, done.stdout)

    for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session, re.M):
        if command.startswith("export "):
            project.env.update([command.removeprefix("export ").split("=")])
        elif command.endswith("&"):
            options = {"cwd": project.folder, "env": project.env, "start_new_session": True}
            project.processes.append(process := subprocess.Popen(command[:-1], shell=True, **options))
            process.output = str  # the tutorial sends it to a file
        elif command.startswith(("cat ", "grep ", "onceper jobs ")):  # a reader would look again
            until(lambda: follow(command, expected))  # noqa: B023
        else:
            assert follow(command, expected), command

    log = (project.folder / "workers.log").read_text().splitlines()
    effects = [line for line in log if line.startswith(("tick ", "receipt for "))]
    assert len(effects) == len(set(effects)) >= 3


def test_importing_onceper_loads_no_other_package_and_an_app_opens_nothing(project):
    project.write("""
        import sys
        before = set(sys.modules)
        from onceper import App
        App("jobs.db").job(lambda payload: None, name="work")
        loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
        assert "asyncio" not in loaded
        print(*sorted(name for name in loaded - sys.stdlib_module_names if not name.startswith("_sysconfigdata")))
    """)
    process = project.python("jobs.py")
    process.wait()
    assert process.output().split() == ["onceper"]
    assert not (project.folder / "jobs.db").exists()
