-- Instants are seconds since 1970 UTC. store/rows.py explains the columns.

CREATE TABLE onceper_schema (
    version INTEGER NOT NULL,
    oldest_code INTEGER NOT NULL  -- code written for an earlier version than this is refused
);
INSERT INTO onceper_schema VALUES (1, 1);

CREATE TABLE onceper_jobs (
    key TEXT NOT NULL PRIMARY KEY,
    name TEXT NOT NULL,
    version INTEGER NOT NULL DEFAULT 1,
    kind TEXT NOT NULL,
    payload TEXT NOT NULL DEFAULT 'null',
    created_at REAL NOT NULL,
    tick REAL,
    period TEXT,
    zone TEXT,
    subject TEXT,
    again TEXT NOT NULL DEFAULT '',
    rule_id TEXT,
    max_attempts INTEGER,
    trace TEXT,
    state TEXT NOT NULL DEFAULT 'queued',
    revision INTEGER NOT NULL DEFAULT 0,
    lane TEXT NOT NULL,
    run_at REAL NOT NULL,
    attempt INTEGER NOT NULL DEFAULT 0,
    spent INTEGER NOT NULL DEFAULT 0,
    lost INTEGER NOT NULL DEFAULT 0,
    asked INTEGER NOT NULL DEFAULT 0,
    worker TEXT,
    terms TEXT,
    started_at REAL,
    deadline REAL,
    sending INTEGER NOT NULL DEFAULT 0,
    first_sent_at REAL,
    destination TEXT,
    doubt_since REAL,
    failing_since REAL,
    cancelling INTEGER NOT NULL DEFAULT 0,
    finished_at REAL,
    error_class TEXT,
    error TEXT,
    history TEXT
);
CREATE INDEX onceper_jobs_queued ON onceper_jobs (lane, run_at) WHERE state = 'queued';
CREATE INDEX onceper_jobs_running ON onceper_jobs (name) WHERE state = 'running';
CREATE UNIQUE INDEX onceper_jobs_no_overlap ON onceper_jobs (name) WHERE state = 'running' AND kind = 'cron';
CREATE INDEX onceper_jobs_doubted ON onceper_jobs (name, doubt_since) WHERE doubt_since IS NOT NULL;
CREATE INDEX onceper_jobs_failing ON onceper_jobs (name, failing_since) WHERE failing_since IS NOT NULL;
CREATE INDEX onceper_jobs_finished ON onceper_jobs (name, state, kind, finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX onceper_jobs_by_period ON onceper_jobs (name, period, state, finished_at)
    WHERE period IS NOT NULL AND finished_at IS NOT NULL;
CREATE INDEX onceper_jobs_by_class ON onceper_jobs (name, error_class, state, finished_at)
    WHERE error_class IS NOT NULL AND finished_at IS NOT NULL;

CREATE TABLE onceper_workers (
    id TEXT NOT NULL PRIMARY KEY,
    host TEXT NOT NULL,
    pid INTEGER NOT NULL,
    concurrency INTEGER NOT NULL,
    lease REAL NOT NULL,
    started_at REAL NOT NULL,
    seen_at REAL NOT NULL,
    beats BIGINT NOT NULL,
    leader INTEGER NOT NULL
);

-- The names in each worker's code. Version 0 stands for a name that it has but does not work on.
CREATE TABLE onceper_worker_names (
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    worker TEXT NOT NULL,
    PRIMARY KEY (name, version, worker)
);

-- For processes without the code. A cron's last run is noted here when its row is pruned.
CREATE TABLE onceper_names (
    name TEXT NOT NULL PRIMARY KEY,
    version INTEGER NOT NULL,
    keep REAL,
    pruned_key TEXT,
    pruned_state TEXT
);

CREATE TABLE onceper_schedules (
    name TEXT NOT NULL PRIMARY KEY,
    kind TEXT NOT NULL,
    spec TEXT NOT NULL,
    zone TEXT NOT NULL,
    function TEXT NOT NULL,
    target TEXT NOT NULL,
    app TEXT NOT NULL,
    cursor REAL NOT NULL,
    next_at REAL,
    retired_at REAL
);

-- `writer` tells the transaction that advanced a rule that its jobs are its own to insert.
CREATE TABLE onceper_rules (
    id TEXT NOT NULL PRIMARY KEY,
    name TEXT NOT NULL,
    key TEXT,
    version INTEGER NOT NULL,
    payload TEXT NOT NULL,
    schedule TEXT NOT NULL,
    zone TEXT NOT NULL,
    catch_up TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    created_at REAL NOT NULL,
    cursor REAL NOT NULL,
    next_at REAL,
    ends_at REAL,
    state TEXT NOT NULL,
    revision INTEGER NOT NULL,
    error TEXT,
    pruned_success TEXT,
    writer TEXT
);
CREATE UNIQUE INDEX onceper_rules_by_key ON onceper_rules (key, name) WHERE key IS NOT NULL;
CREATE INDEX onceper_rules_by_name ON onceper_rules (name, id);
CREATE INDEX onceper_rules_due ON onceper_rules (next_at) WHERE state = 'active';
CREATE INDEX onceper_rules_broken ON onceper_rules (name) WHERE state = 'broken';

CREATE TABLE onceper_events (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    data TEXT NOT NULL
);

-- The name '*' pauses everything.
CREATE TABLE onceper_pauses (
    name TEXT NOT NULL,
    activity TEXT NOT NULL,
    paused_at REAL NOT NULL,
    paused_by TEXT NOT NULL,
    PRIMARY KEY (name, activity)
);

-- A sealed period has lost rows to pruning, so its keys no longer stop a second send.
CREATE TABLE onceper_periods (
    name TEXT NOT NULL,
    period TEXT NOT NULL,
    again TEXT NOT NULL,
    sealed INTEGER NOT NULL,
    PRIMARY KEY (name, period, again)
);

-- Workers take turns on a name's row here to claim under a limit that holds across replicas.
CREATE TABLE onceper_limits (
    name TEXT NOT NULL PRIMARY KEY,
    next_at REAL NOT NULL
);

CREATE TABLE onceper_minutes (
    minute BIGINT NOT NULL PRIMARY KEY,
    started BIGINT NOT NULL,
    waited_ms BIGINT NOT NULL,
    done BIGINT NOT NULL,
    retried BIGINT NOT NULL,
    failed BIGINT NOT NULL
);

-- Kept by triggers, so that counting never scans the jobs.
CREATE TABLE onceper_totals (
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    period TEXT NOT NULL,
    again TEXT NOT NULL,
    state TEXT NOT NULL,
    error_class TEXT NOT NULL,
    jobs BIGINT NOT NULL,
    pruned BIGINT NOT NULL,
    PRIMARY KEY (name, kind, period, again, state, error_class)
) WITHOUT ROWID;

-- The totals count a running job as queued, which spares each claim a write.
CREATE VIEW IF NOT EXISTS onceper_counts AS
    SELECT * FROM onceper_totals
    UNION ALL
    SELECT name, kind, coalesce(period, ''), again, state, coalesce(error_class, ''), 1, 0
    FROM onceper_jobs WHERE state = 'running'
    UNION ALL
    SELECT name, kind, coalesce(period, ''), again, 'queued', coalesce(error_class, ''), -1, 0
    FROM onceper_jobs WHERE state = 'running';

CREATE TRIGGER onceper_count_insert AFTER INSERT ON onceper_jobs BEGIN
    INSERT INTO onceper_totals
    VALUES (new.name, new.kind, coalesce(new.period, ''), new.again,
            iif(new.state = 'running', 'queued', new.state), coalesce(new.error_class, ''), 1, 0)
    ON CONFLICT DO UPDATE SET jobs = jobs + 1;
END;

CREATE TRIGGER onceper_count_update AFTER UPDATE OF state, error_class ON onceper_jobs
WHEN new.state <> 'running' OR old.state <> 'queued' OR new.error_class IS NOT old.error_class BEGIN
    UPDATE onceper_totals SET jobs = jobs - 1
    WHERE (name, kind, period, again, state, error_class)
        = (old.name, old.kind, coalesce(old.period, ''), old.again,
            iif(old.state = 'running', 'queued', old.state), coalesce(old.error_class, ''));
    INSERT INTO onceper_totals
    VALUES (new.name, new.kind, coalesce(new.period, ''), new.again,
            iif(new.state = 'running', 'queued', new.state), coalesce(new.error_class, ''), 1, 0)
    ON CONFLICT DO UPDATE SET jobs = jobs + 1;
END;

CREATE TRIGGER onceper_count_delete AFTER DELETE ON onceper_jobs BEGIN
    UPDATE onceper_totals SET jobs = jobs - 1, pruned = pruned + (old.period IS NOT NULL)
    WHERE (name, kind, period, again, state, error_class)
        = (old.name, old.kind, coalesce(old.period, ''), old.again,
            iif(old.state = 'running', 'queued', old.state), coalesce(old.error_class, ''));
END;
