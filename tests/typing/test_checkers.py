"""What mypy and pyright make of a user's code."""

import re
import sys
from pathlib import Path

import pytest

from tests.test_docs import ROOT, examples

USES = Path(__file__).with_name("uses.py").read_text()
CHECKERS = {
    "mypy": ["--strict", "--cache-dir", str(ROOT / ".mypy_cache")],
    "pyright": ["--pythonpath", sys.executable],
}


@pytest.mark.parametrize("checker", CHECKERS)
def test_it_accepts_the_readme_and_rejects_each_wrong_call(project, checker):
    project.write(examples(ROOT / "README.md"), "readme.py")
    project.write(USES, "uses.py")
    arguments = ["-m", checker, *CHECKERS[checker], "readme.py", "uses.py"]
    process = project.python(*arguments, PYRIGHT_PYTHON_IGNORE_WARNINGS="1")  # or it asks PyPI for a newer version
    process.wait()
    rejected = set(re.findall(r"(\w+)\.py:(\d+):(?:\d+ -)? error", process.output()))
    wrong = {("uses", str(number)) for number, line in enumerate(USES.splitlines(), 1) if line.endswith("# wrong")}
    assert rejected == wrong, process.output()
