"""What the receiver counted, beside what the database says."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rich import box
from rich.table import Table

from onceper import JobRecord, State
from onceper.demo.trouble import BAD_ADDRESS, Trouble


@dataclass(frozen=True)
class Tally:
    customers: int
    once: int
    refused: int
    duplicated: int
    lost: int
    states: Counter[State]
    disputed: int  # customers whose job is not in the state that the receiver's count calls for

    @classmethod
    def of(cls, trouble: Trouble, week: str, records: Sequence[JobRecord]) -> "Tally":
        copies = {customer: trouble.accepted[week, customer] for customer in trouble.customers}
        states = {record.subject: record.state for record in records}
        return cls(
            customers=len(copies),
            once=sum(count == 1 for count in copies.values()),
            refused=sum((week, customer) in trouble.refused for customer in copies),
            duplicated=sum(count > 1 for count in copies.values()),
            lost=sum(not count and customer != BAD_ADDRESS for customer, count in copies.items()),
            states=Counter(record.state for record in records),
            disputed=sum(states.get(c) != (State.DONE if count else State.FAILED) for c, count in copies.items()),
        )

    @property
    def passed(self) -> bool:
        return not (self.duplicated or self.lost or self.disputed)

    @property
    def verdict(self) -> str:
        if self.passed:
            return f"PASS: every reachable customer got exactly one digest ({self.once:,} of {self.once:,})."
        return (
            f"FAIL: {self.duplicated:,} duplicated, {self.lost:,} lost, "
            f"{self.disputed:,} on which the database and the receiver disagree."
        )

    def table(self) -> Table:
        done, failed = self.states[State.DONE], self.states[State.FAILED]
        table = Table("Customers", box=box.SIMPLE_HEAD)
        table.add_column("The receiver counted", justify="right")
        table.add_column("The database says", justify="right")
        table.add_row("Got exactly one", f"{self.once:,}", f"{done:,} done")
        table.add_row("Refused: bad address", f"{self.refused:,}", f"{failed:,} failed")
        table.add_row("Got more than one", f"{self.duplicated:,}", "-", style="red" if self.duplicated else None)
        rest = self.customers - done - failed
        table.add_row("Lost", f"{self.lost:,}", f"{rest:,} unsettled", style="red" if self.lost else None)
        return table
