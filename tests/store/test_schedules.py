"""What both databases must do alike with crons and fan-outs."""

from onceper.model.ticks import ScheduleRow
from onceper.store.workers import WorkerRow

PURGE = ScheduleRow(
    **dict.fromkeys(ScheduleRow._fields)
    | ScheduleRow._field_defaults
    | {"name": "purge", "id": "purge", "target": "purge", "kind": "cron", "spec": "@hourly", "zone": "UTC"}
    | {"function": "jobs.purge", "app": "shop", "cursor": 10.5, "next_at": 3600, "position": 0, "drained": 0}
)


def test_of_two_replicas_that_register_one_spec_the_earlier_cursor_stands(store):
    for cursor in (20, 10.5, 30):
        store.schedules.put([PURGE._replace(cursor=cursor)])
    assert store.schedules.get() == {"purge": PURGE}
    store.schedules.put([edited := PURGE._replace(spec="@daily", cursor=30)])
    assert store.schedules.get(["purge", "other"]) == {"purge": edited}


def test_a_cursor_moves_only_forward_and_only_under_its_own_spec(store):
    store.schedules.put([PURGE])
    for moved in (PURGE._replace(cursor=20), PURGE._replace(cursor=15), PURGE._replace(spec="@daily", cursor=99)):
        store.schedules.advance([moved], [])
    assert store.schedules.get()["purge"].cursor == 20


def test_an_app_retires_only_its_own_schedules_that_no_worker_has(store):
    store.schedules.put([PURGE, PURGE._replace(name="sync"), PURGE._replace(name="export", app="crm")])
    store.workers.add(WorkerRow("c", "host", 1, 20, 30, 0, 0), [("sync", 1, "@hourly||purge")])
    store.schedules.retire("shop", 50)
    assert {row.name: row.retired_at for row in store.schedules.get().values()} == {
        "export": None,
        "purge": 50,
        "sync": None,
    }
