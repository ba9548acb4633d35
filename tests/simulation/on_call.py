"""Someone on call who does only what `status` says."""

import shlex
from contextlib import suppress

from onceper import CronRunning, Refused
from onceper.ops.crons import queue_run


def follow_all(world, *, lets_go=False):
    """Where a problem offers two steps, `lets_go` chooses the one that runs nothing."""
    for problem in world.app.status().problems:
        # An earlier step may still be under way, or the listing's cause may not be fixed yet.
        with suppress(Refused, CronRunning, OSError):
            if "`onceper resume`" in problem.advice:
                world.resume()
            elif not (lets_go and _let_go(world.app, problem)):
                _follow(world, problem)
    world.check()


def _words(problem):
    return shlex.split(problem.command or "")[1:]


def _listed(app, problem):
    """The jobs that the problem's command shows."""
    match _words(problem):
        case ["jobs", "--name", name, "--state", state]:
            return app.jobs.list(name=name, state=state)
        case ["show", key]:
            return [app.jobs.get(key)]
    return []


def _let_go(app, problem):
    """Returns whether the problem offers that."""
    if "onceper dismiss" in problem.advice:
        name = "everyone" if problem.kind == "missed_period" else problem.name
        app.jobs.dismiss(name=name, state="skipped", error_class="missed")
        return True
    jobs = _listed(app, problem) if problem.kind in ("failed", "cron_failed") else []
    for job in jobs:
        app.jobs.cancel(job.key)
    return bool(jobs)


def _follow(world, problem):
    app, jobs = world.app, _listed(world.app, problem)
    match problem.kind, _words(problem):
        case (_, ["run-now", _]) | ("cron_failed", _):
            _run_now(world, problem.name)
        case _, ["rules", "run-now", id]:
            app.rules.run_now(id)
        case _, ["replay", job, period]:
            app.replay(job, period)
        case "in_doubt", _:
            for job in jobs:
                _find_out(world, job)
        case "failed" | "retrying" | "failing", _:
            for job in jobs:
                with suppress(Refused):
                    app.jobs.retry(job.key)
        case "stuck", _:
            for job in jobs:
                app.jobs.cancel(job.key)
        case "cron_skipped", _:
            app.jobs.cancel(name=problem.name, state="running")
            _run_now(world, problem.name)
        case "slow_fan_out", _:
            for index, replica in enumerate(world.replicas):
                if replica.lease.id in {job.worker for job in jobs}:
                    world.restart(index)
        case "overdue" | "no_worker" | "past_lease" | "late_rule" | "missed_tick" | "unscheduled", _:
            world.start_workers()
        case _:
            raise AssertionError(f"each problem has a step: {problem}")


def _run_now(world, name):
    try:
        queue_run(world.app.registry, name)
    except Refused:  # it says that no live worker has the cron
        world.start_workers()


def _find_out(world, job):
    if any(row.key == job.key for row, _ in world.holders):  # nobody can tell until its frozen worker has gone on
        world.start_workers()
    elif job.in_doubt_since:
        world.app.jobs.resolve(job.key, happened=world.has_happened(job.key))
