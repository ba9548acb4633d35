"""A Flask app whose gunicorn workers run its jobs. From this folder: gunicorn --workers 4 shop:site"""

import os

from flask import Flask

from onceper import App, Run

app = App(os.environ.get("ONCEPER_DATABASE_URL", "jobs.db"))
site = Flask(__name__)


@app.job
def receipt(order: int) -> None:
    with site.app_context():  # for current_app, and extensions such as Flask-SQLAlchemy
        print(f"receipt for order {order}", flush=True)


@app.cron("@every 10s")
def purge(run: Run) -> None:
    print(f"purged at {run.tick}", flush=True)


@site.post("/orders/<int:order>")
def place(order: int) -> dict[str, bool]:
    return {"new": receipt.enqueue(order, key=f"order-{order}").created}
