"""The app that the stored databases belong to."""

from onceper import App, Permanent, Request, Run, Unknown


class Shop:
    """`effects` has the key of each run of a plain handler. Deliveries go to `url`."""

    def __init__(self, database, clock, url, held=lambda: None):
        self.app = app = App(database, zone="Europe/Paris", clock=clock, lease="1s")
        self.effects = []

        def work(payload: str, run: Run):
            if payload == "refuses" and run.attempt == 1:
                raise Permanent("no such address")
            if payload == "stumbles" and run.attempt == 1:
                raise ConnectionError
            if payload == "doubts":
                raise Unknown
            if payload == "hangs":
                held()
            self.effects.append(run.key)

        def send(payload: str):
            if payload == "hangs":
                held()
            return Request(f"{url}/{payload}", json=payload)

        self.mail = app.job(work, name="mail", backoff="1h")
        self.index = app.job(work, name="index", if_unknown="retry")
        self.report = app.job(work, name="report")
        self.digest = app.job(work, name="digest", keep="1d")
        self.hook = app.delivery(send, name="hook", timeout="10m", allow_private=True)
        self.charge = app.delivery(send, name="charge", timeout="10m", allow_private=True)
        self.charge.lookup(lambda: True)
        app.fan_out(self.digest, "0 8 * * *", period="day", name="readers")(lambda period: ["ann", "zoë"])

        @app.cron("0 3 * * *")
        def purge(run: Run):
            self.effects.append(run.key)
