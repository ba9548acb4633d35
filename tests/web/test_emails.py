"""Finding an e-mail in doubt in its server's log, from the command and from the job's page."""

import pytest

from onceper import Email
from onceper.testing import Mailbox, Reply, wait
from tests.smtp import letter
from tests.web.conftest import client_of


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_an_operator_is_shown_what_the_message_id_starts_with(app, database, project):
    with Mailbox(Reply(disconnect=True)) as mailbox:
        digest = app.delivery(lambda _: Email(letter(), server=mailbox.url), name="digest", allow_private=True)
        key = digest.enqueue(None).key
        wait(app)
    start = mailbox.messages[0]["Message-ID"].removeprefix("<").partition("@")[0]
    assert f"it starts with <code>{start}</code>" in client_of(app).get("/job", params={"key": key}).text
    assert start in project.command("show", key, ONCEPER_DATABASE_URL=database).stdout
