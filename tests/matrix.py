"""Prints pip constraints that pin each dependency to the oldest version that pyproject.toml allows."""

import itertools
import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [requirements for name, requirements in project["optional-dependencies"].items() if name != "dev"]
for requirement in itertools.chain(project["dependencies"], *extras):
    if bound := re.fullmatch(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement):
        print(f"{bound[1]}=={bound[2]}")
