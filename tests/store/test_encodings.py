"""No text is refused by a database, whatever its encoding, so none can hold up the jobs that share its batch."""

from collections.abc import Iterable
from contextlib import closing

import psycopg
import pytest

from onceper import App, Permanent, Run
from onceper.errors import DatabaseError
from onceper.store.drivers.encoding import CODECS, Escapes
from onceper.testing import run_until, wait
from tests.support import connect, sql

TEXT = "é € Ж 😀 \x7f20ac; \\u20ac"


def create(server, encoding):
    name = f"db{next(server.numbers)}"
    with psycopg.connect(server.url(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
    return server.url(name)


@pytest.fixture(params=["LATIN1", "WIN1251", "SQL_ASCII", "UTF8", "sqlite"])
def database(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "jobs.db")
    return create(request.getfixturevalue("postgres"), request.param)


def test_an_error_with_any_characters_is_recorded_beside_the_other_outcomes(app):
    errors = [TEXT, "nul \0", "half \ud83d"]

    @app.job
    def charge(number: int) -> None:
        if number < len(errors):
            raise Permanent(errors[number])

    charge.enqueue_many(range(10), key=str)
    wait(app)
    assert app.jobs.counts() == {"done": 7, "failed": 3}
    assert TEXT in app.jobs.get("charge:0").error


def test_names_keys_payloads_and_subjects_come_back_as_they_were_given(app, database):
    seen = []

    @app.job(name="grüße€")
    def greet(text: str, run: Run) -> None:
        seen.append((run.key, text))

    @app.fan_out(greet, "@daily", period="day")
    def customers() -> Iterable[str]:
        return ["Жанна", "Zoë"]

    assert [greet.enqueue(TEXT, key=key).created for key in ("€", "₽", "€")] == [True, True, False]
    options = {"client_encoding": "utf8"} if "://" in database else {}
    with closing(connect(database, **options)) as connection:
        assert [greet.enqueue("€", key=key, connection=connection).created for key in ("€", "😀")] == [False, True]
        connection.commit()
    run_until(app, "2026-10-19T00:01+02:00")
    assert sorted(seen) == [
        ("grüße€:Zoë:2026-10-19", "Zoë"),
        ("grüße€:Жанна:2026-10-19", "Жанна"),
        ("grüße€:€", TEXT),
        ("grüße€:₽", TEXT),
        ("grüße€:😀", "€"),
    ]


def test_a_search_by_prefix_finds_what_follows_it_in_any_script(app):
    keys = {"a-z", "a-é", "a-ÿ", "a-я", "a-€"}
    for key in [*keys, "b"]:
        app.rules.create("task", 1, "@daily", key=key)
    assert {rule.key for rule in app.rules.list(key_prefix="a-")} == keys


def test_what_the_encoding_has_is_stored_as_itself(postgres):
    app = App(database := create(postgres, "LATIN1"))
    app.job(lambda payload: None, name="job").enqueue(1, key="café")
    app.stop()
    assert sql(database, "SELECT key FROM onceper_jobs") == [("job:café",)]


def test_the_server_takes_each_character_that_we_leave_unescaped(postgres):
    with psycopg.connect(postgres.url()) as connection:
        for encoding, codec in CODECS.items():
            characters = Escapes(codec).characters
            [(stored,)] = connection.execute("SELECT convert_to(%s, %s)", [characters, encoding])
            assert stored == characters.encode(codec), encoding


def test_an_encoding_of_several_bytes_is_refused_by_name(postgres):
    with pytest.raises(DatabaseError, match="encoding EUC_JP"):
        App(create(postgres, "EUC_JP")).jobs.counts()
