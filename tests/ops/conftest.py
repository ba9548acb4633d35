import pytest

from onceper import Permanent, Run, Unknown


class Shop:
    """A weekly digest whose handler does to each customer what its name says."""

    def __init__(self, app, **options):
        self.customers = ["ann", "bob"]
        self.sent = []

        @app.job(**options)
        def digest(customer: str, run: Run) -> None:
            if error := {"refuses": Permanent, "doubtful": Unknown, "flaky": OSError}.get(customer):
                raise error(customer)
            self.sent.append((customer, str(run.period)))

        self.app, self.digest = app, digest
        app.fan_out(digest, "0 8 * * MON", period="week", name="customers")(lambda period: list(self.customers))


@pytest.fixture
def shop(app):
    return Shop(app)
