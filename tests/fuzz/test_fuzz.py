"""A short search of each parser. `make fuzz` goes on for longer."""

import re

import pytest

from tests.fuzz import search
from tests.fuzz.parsers import PARSERS
from tests.fuzz.search import Parser, Search


def searched(parser, steps):
    found = Search(parser, seed=1)
    for _ in range(steps):
        found.step()
    return found


@pytest.mark.parametrize("name", PARSERS)
def test_any_input_gives_a_sound_value_or_our_own_error(name):
    found = searched(PARSERS[name], 1500)
    assert found.faults == {}
    assert found.read > 100 and found.refused > 100


def test_the_search_finds_a_foreign_error_and_a_pattern_that_backtracks(monkeypatch):
    monkeypatch.setattr(search, "CPU_SECONDS", 0.01)
    careless = Parser(["1,2"], lambda text: str(re.fullmatch("([0-9]+,?)+;", text) or int(text[:1])), ["x"])
    assert {kind for kind, _ in searched(careless, 100).faults} == {"ValueError", "TooSlow"}
