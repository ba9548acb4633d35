"""A FastAPI app that runs its own jobs. From this folder: DASHBOARD_TOKEN=choose-one uvicorn shop:api"""

import os

from fastapi import FastAPI

from onceper import App, Run
from onceper.web import dashboard

app = App(os.environ.get("ONCEPER_DATABASE_URL", "jobs.db"))


@app.job
async def receipt(order: int) -> None:
    print(f"receipt for order {order}", flush=True)


@app.cron("@every 10s")
async def purge(run: Run) -> None:
    print(f"purged at {run.tick}", flush=True)


api = FastAPI(lifespan=app.lifespan)
api.mount("/jobs", dashboard(app, token=os.environ["DASHBOARD_TOKEN"]))


@api.post("/orders/{order}")
async def place(order: int) -> dict[str, bool]:
    queued = await receipt.aenqueue(order, key=f"order-{order}")
    return {"new": queued.created}
