"""The manual's examples run: the `python` blocks of each page, in order, as one module."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_the_examples_run(page, project):
    project.write(examples(page) + "\nif 'app' in dir() and hasattr(app, 'build'):\n    app.build()\n")
    done = subprocess.run(
        [sys.executable, "jobs.py"], cwd=project.folder, env=project.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_every_link_leads_to_a_file():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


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
