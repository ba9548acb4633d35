-- Instants are seconds since 1970 UTC. store/rows.py explains the columns.

CREATE TABLE onceper_schema (
    version INTEGER NOT NULL,
    oldest_code INTEGER NOT NULL  -- code written for an earlier version than this is refused
);
INSERT INTO onceper_schema VALUES (1, 1);

CREATE TABLE onceper_jobs (
    key TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    name TEXT COLLATE "C" NOT NULL,
    version INTEGER NOT NULL DEFAULT 1,
    kind TEXT COLLATE "C" NOT NULL,
    payload TEXT NOT NULL DEFAULT 'null',
    created_at DOUBLE PRECISION NOT NULL,
    tick DOUBLE PRECISION,
    period TEXT COLLATE "C",
    zone TEXT,
    subject TEXT,
    again TEXT COLLATE "C" NOT NULL DEFAULT '',
    rule_id TEXT COLLATE "C",
    max_attempts INTEGER,
    trace TEXT,
    state TEXT COLLATE "C" NOT NULL DEFAULT 'queued',
    revision INTEGER NOT NULL DEFAULT 0,
    lane TEXT COLLATE "C" NOT NULL,
    run_at DOUBLE PRECISION NOT NULL,
    attempt INTEGER NOT NULL DEFAULT 0,
    spent INTEGER NOT NULL DEFAULT 0,
    lost INTEGER NOT NULL DEFAULT 0,
    asked INTEGER NOT NULL DEFAULT 0,
    worker TEXT COLLATE "C",
    terms TEXT,
    started_at DOUBLE PRECISION,
    deadline DOUBLE PRECISION,
    sending INTEGER NOT NULL DEFAULT 0,
    first_sent_at DOUBLE PRECISION,
    destination TEXT,
    doubt_since DOUBLE PRECISION,
    failing_since DOUBLE PRECISION,
    cancelling INTEGER NOT NULL DEFAULT 0,
    finished_at DOUBLE PRECISION,
    error_class TEXT COLLATE "C",
    error TEXT,
    history TEXT
) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_cost_delay = 0);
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
    id TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    host TEXT NOT NULL,
    pid INTEGER NOT NULL,
    concurrency INTEGER NOT NULL,
    lease DOUBLE PRECISION NOT NULL,
    started_at DOUBLE PRECISION NOT NULL,
    seen_at DOUBLE PRECISION NOT NULL,
    beats BIGINT NOT NULL,
    leader INTEGER NOT NULL
);

-- The names in each worker's code. Version 0 stands for a name that it has but does not work on.
CREATE TABLE onceper_worker_names (
    name TEXT COLLATE "C" NOT NULL,
    version INTEGER NOT NULL,
    worker TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (name, version, worker)
);

-- For processes without the code. A cron's last run is noted here when its row is pruned.
CREATE TABLE onceper_names (
    name TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    version INTEGER NOT NULL,
    keep DOUBLE PRECISION,
    pruned_key TEXT COLLATE "C",
    pruned_state TEXT
);

CREATE TABLE onceper_schedules (
    name TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    kind TEXT COLLATE "C" NOT NULL,
    spec TEXT NOT NULL,
    zone TEXT NOT NULL,
    function TEXT NOT NULL,
    target TEXT COLLATE "C" NOT NULL,
    app TEXT NOT NULL,
    cursor DOUBLE PRECISION NOT NULL,
    next_at DOUBLE PRECISION,
    retired_at DOUBLE PRECISION
);

-- `writer` tells the transaction that advanced a rule that its jobs are its own to insert.
CREATE TABLE onceper_rules (
    id TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    name TEXT COLLATE "C" NOT NULL,
    key TEXT COLLATE "C",
    version INTEGER NOT NULL,
    payload TEXT NOT NULL,
    schedule TEXT NOT NULL,
    zone TEXT NOT NULL,
    catch_up TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    cursor DOUBLE PRECISION NOT NULL,
    next_at DOUBLE PRECISION,
    ends_at DOUBLE PRECISION,
    state TEXT COLLATE "C" NOT NULL,
    revision INTEGER NOT NULL,
    error TEXT,
    pruned_success TEXT COLLATE "C",
    writer TEXT
);
CREATE UNIQUE INDEX onceper_rules_by_key ON onceper_rules (key, name) WHERE key IS NOT NULL;
CREATE INDEX onceper_rules_by_name ON onceper_rules (name, id);
CREATE INDEX onceper_rules_due ON onceper_rules (next_at) WHERE state = 'active';
CREATE INDEX onceper_rules_broken ON onceper_rules (name) WHERE state = 'broken';

CREATE TABLE onceper_events (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    xid XID8 NOT NULL DEFAULT pg_current_xact_id(),
    name TEXT NOT NULL,
    data TEXT NOT NULL
);
CREATE INDEX onceper_events_by_xid ON onceper_events (xid);

-- The name '*' pauses everything.
CREATE TABLE onceper_pauses (
    name TEXT COLLATE "C" NOT NULL,
    activity TEXT COLLATE "C" NOT NULL,
    paused_at DOUBLE PRECISION NOT NULL,
    paused_by TEXT NOT NULL,
    PRIMARY KEY (name, activity)
);

-- A sealed period has lost rows to pruning, so its keys no longer stop a second send.
CREATE TABLE onceper_periods (
    name TEXT COLLATE "C" NOT NULL,
    period TEXT COLLATE "C" NOT NULL,
    again TEXT COLLATE "C" NOT NULL,
    sealed INTEGER NOT NULL,
    PRIMARY KEY (name, period, again)
);

-- Workers take turns on a name's row here to claim under a limit that holds across replicas.
CREATE TABLE onceper_limits (
    name TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    next_at DOUBLE PRECISION NOT NULL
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
    name TEXT COLLATE "C" NOT NULL,
    kind TEXT COLLATE "C" NOT NULL,
    period TEXT COLLATE "C" NOT NULL,
    again TEXT COLLATE "C" NOT NULL,
    state TEXT COLLATE "C" NOT NULL,
    error_class TEXT COLLATE "C" NOT NULL,
    jobs BIGINT NOT NULL,
    pruned BIGINT NOT NULL,
    PRIMARY KEY (name, kind, period, again, state, error_class)
);

-- Each statement appends its net effect here, so that no two transactions wait for one row of totals.
-- The upkeep folds these rows into onceper_totals.
CREATE TABLE onceper_total_changes (LIKE onceper_totals) WITH (autovacuum_vacuum_cost_delay = 0);

CREATE VIEW onceper_counts AS SELECT * FROM onceper_totals UNION ALL SELECT * FROM onceper_total_changes;

CREATE OR REPLACE FUNCTION onceper_count() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        INSERT INTO onceper_total_changes
        SELECT name, kind, coalesce(period, ''), again, state, coalesce(error_class, ''), count(*), 0
        FROM new_jobs GROUP BY name, kind, period, again, state, error_class;
    ELSIF TG_OP = 'UPDATE' THEN
        INSERT INTO onceper_total_changes
        SELECT name, kind, coalesce(period, ''), again, state, coalesce(error_class, ''), sum(change), 0
        FROM (
            SELECT name, kind, period, again, state, error_class, 1 AS change FROM new_jobs
            UNION ALL
            SELECT name, kind, period, again, state, error_class, -1 FROM old_jobs
        ) AS changes
        GROUP BY name, kind, period, again, state, error_class HAVING sum(change) <> 0;
    ELSE
        INSERT INTO onceper_total_changes
        SELECT name, kind, coalesce(period, ''), again, state, coalesce(error_class, ''), -count(*), count(period)
        FROM old_jobs GROUP BY name, kind, period, again, state, error_class;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER onceper_count_insert AFTER INSERT ON onceper_jobs
    REFERENCING NEW TABLE AS new_jobs FOR EACH STATEMENT EXECUTE FUNCTION onceper_count();
CREATE TRIGGER onceper_count_update AFTER UPDATE ON onceper_jobs
    REFERENCING OLD TABLE AS old_jobs NEW TABLE AS new_jobs FOR EACH STATEMENT EXECUTE FUNCTION onceper_count();
CREATE TRIGGER onceper_count_delete AFTER DELETE ON onceper_jobs
    REFERENCING OLD TABLE AS old_jobs FOR EACH STATEMENT EXECUTE FUNCTION onceper_count();
