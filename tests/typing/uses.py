"""Only type-checked. Each checker must reject the lines marked "wrong", and no other."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import assert_type

from fastapi import FastAPI
from starlette.applications import Starlette

from onceper import App, Call, Enqueued, Job, Period, Request, Response, Run, Subject

app = App()


@dataclass
class Order:
    id: int


@app.service
class Mailer: ...


@app.job(attempts=5, timeout="2m")
async def receipt(order: Order, mailer: Mailer) -> None: ...


@app.job
def bare(order: Order) -> None: ...


@app.delivery(timeout="30s")
def digest(customer: str, run: Run) -> Request | None: ...


@digest.on_response
def check(response: Response) -> None: ...


async def charge(cents: int) -> Order:
    return Order(cents)


@app.cron("@daily")
def purge(mailer: Mailer) -> int:
    return 0


@digest.after_period
def report(period: Period, counts: Mapping[str, int]) -> None: ...


@app.fan_out(digest, "0 8 * * MON", period="week", local=True, relist="30m")
def subscribers(period: Period) -> Iterable[Subject]:
    yield Subject("ada", zone="Asia/Tokyo", schedule="0 8 * * FRI")
    yield Subject("bob", zone=9)  # wrong


async def main() -> None:
    assert_type(receipt, Job[Order])
    assert_type(receipt.enqueue(Order(1), key="order-1"), Enqueued)
    assert_type(await receipt.aenqueue(Order(1)), Enqueued)
    assert_type(receipt.enqueue_many([Order(1)], key=lambda order: str(order.id)), int)
    key, created = receipt.enqueue(Order(1), debounce="order-1", expires="1h")
    assert_type((key, created), tuple[str, bool])
    assert_type(await app.jobs.areschedule(key, delay="1h"), int)
    await receipt.enqueue(Order(1)).aresult(timeout="5s")
    assert_type(purge(app.resolve(Mailer)), int)
    assert_type(Call(charge, cents=12), Call[Order])
    FastAPI(lifespan=app.lifespan)
    Starlette(lifespan=app.lifespan)

    receipt.enqueue("not an order")  # wrong
    await receipt.aenqueue("not an order")  # wrong
    receipt.enqueue_many(["not an order"])  # wrong
    receipt.enqueue()  # wrong
    bare.enqueue("not an order")  # wrong
    digest.enqueue(Order(1))  # wrong
    Call(charge, "twelve")  # wrong
    app.job(atempts=5)  # wrong
    app.job(isolate="yes")  # wrong
