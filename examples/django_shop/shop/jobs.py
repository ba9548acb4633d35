from django.db import connection, transaction

from onceper import Run
from onceper.django import app

from .models import Invoice, Order


@app.job(if_unknown="retry")
def invoice(order_id: int, run: Run) -> None:
    with transaction.atomic():
        Invoice.objects.create(order_id=order_id)
        run.complete_in(connection)


@app.cron("@every 1m")
async def report() -> None:
    print(f"{await Order.objects.acount()} orders so far")
