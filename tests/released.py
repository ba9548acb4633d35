"""The code of the last release, taken from the repository's history."""

import io
import subprocess
import tarfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
COMMIT = "d7c1108"  # it wrote format 1


def in_history():
    """A shallow clone, or a copy of the files, does not have it."""
    return subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=ROOT, capture_output=True).returncode == 0


def unpack(folder):
    """Returns the value for PYTHONPATH that makes a process run it."""
    archive = subprocess.run(["git", "archive", COMMIT, "src"], cwd=ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return str(folder / "src")
