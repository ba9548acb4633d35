"""import-linter keeps the command and the web from importing the inside. This keeps them from reaching it."""

import ast
from pathlib import Path

import pytest

import onceper

INSIDE = {"registry", "_registry", "engine", "_engine", "runtime", "store"}


@pytest.mark.parametrize("package", ["cli", "web"])
def test_no_command_or_page_reaches_through_the_app(package):
    files = sorted((Path(onceper.__file__).parent / package).rglob("*.py"))
    assert files
    reaches = [
        f"{file.name}:{node.lineno}: {ast.unparse(node)}"
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and node.attr in INSIDE
    ]
    assert reaches == []
