-- Gives jobs, schedules and apps identities of their own. model/job.py explains the columns.

-- SQLite gives a deleted row's number to a new row unless the table was made with AUTOINCREMENT, so it is made again.
-- Renaming a table would also rewrite, or trip over, the views that name it.
CREATE TABLE onceper_copy AS SELECT * FROM onceper_jobs;
DROP TABLE onceper_jobs;
CREATE TABLE onceper_jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT NOT NULL UNIQUE,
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
    history TEXT,
    schedule_id TEXT,
    occasion TEXT,
    kept_from REAL,
    result TEXT,
    repeats INTEGER NOT NULL DEFAULT 0,
    doubted INTEGER NOT NULL DEFAULT 0,
    fresh_keys INTEGER NOT NULL DEFAULT 0,
    only_asking INTEGER NOT NULL DEFAULT 0,
    depth INTEGER NOT NULL DEFAULT 0,
    carried TEXT,
    progress TEXT,
    expires REAL,
    debounce TEXT,
    debounce_until REAL,
    next_tick REAL,
    priority INTEGER NOT NULL DEFAULT 0,
    origin TEXT,
    held_by TEXT,
    release_at REAL,
    listed_by TEXT,
    listed_at REAL,
    gives_up_at REAL
);
INSERT INTO onceper_jobs (
    key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace,
    state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending,
    first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history
) SELECT * FROM onceper_copy;
DROP TABLE onceper_copy;

UPDATE onceper_jobs SET repeats = 1 WHERE again <> '';
UPDATE onceper_jobs SET doubted = 1 WHERE doubt_since IS NOT NULL;
UPDATE onceper_jobs SET lane = lane || ':later' WHERE state = 'queued' AND subject IS NOT NULL;
UPDATE onceper_jobs SET schedule_id = name, occasion = period WHERE kind = 'fan_out' AND key = name || ':' || period;

-- A live worker of the last version goes on with its runs although it can no longer record them, so the "no" of a
-- lookup would not be safe. Taken back without one, they end as unknown.
UPDATE onceper_jobs SET terms = json_remove(terms, '$.settle', '$.repeatable')
WHERE state = 'running' AND terms LIKE '%"settle"%' AND terms NOT LIKE '%"delivers"%'
  AND worker IN (SELECT id FROM onceper_workers WHERE seen_at + lease > (julianday('now') - 2440587.5) * 86400);

CREATE INDEX onceper_jobs_queued ON onceper_jobs (lane, run_at) WHERE state = 'queued';
CREATE INDEX onceper_jobs_running ON onceper_jobs (name) WHERE state = 'running';
CREATE UNIQUE INDEX onceper_jobs_no_overlap ON onceper_jobs (coalesce(schedule_id, name))
    WHERE state = 'running' AND kind = 'cron';
CREATE INDEX onceper_jobs_doubted ON onceper_jobs (name, doubt_since) WHERE doubt_since IS NOT NULL;
CREATE INDEX onceper_jobs_failing ON onceper_jobs (name, failing_since) WHERE failing_since IS NOT NULL;
CREATE INDEX onceper_jobs_finished ON onceper_jobs (name, state, kind, finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX onceper_jobs_by_period ON onceper_jobs (name, period, state, finished_at)
    WHERE period IS NOT NULL AND finished_at IS NOT NULL;
CREATE INDEX onceper_jobs_by_class ON onceper_jobs (name, error_class, state, finished_at)
    WHERE error_class IS NOT NULL AND finished_at IS NOT NULL;
CREATE UNIQUE INDEX onceper_jobs_by_occasion ON onceper_jobs (schedule_id, occasion) WHERE occasion IS NOT NULL;
CREATE INDEX onceper_jobs_copies ON onceper_jobs (subject, period, name)
    WHERE subject IS NOT NULL AND period IS NOT NULL;
CREATE INDEX onceper_jobs_going_by_subject ON onceper_jobs (subject, name, id)
    WHERE subject IS NOT NULL AND finished_at IS NULL;
CREATE INDEX onceper_jobs_finished_by_subject ON onceper_jobs (subject, name, state, finished_at)
    WHERE subject IS NOT NULL AND finished_at IS NOT NULL;
-- The concatenation keeps the statements for this index, and for the next ones, off `onceper_jobs_queued`.
CREATE INDEX onceper_jobs_turns
    ON onceper_jobs (lane, coalesce(held_by, ''), coalesce(subject, ''), (run_at - priority * 4e9))
    WHERE state || '' = 'queued' AND (subject IS NOT NULL OR held_by IS NOT NULL);
CREATE INDEX onceper_jobs_expiring ON onceper_jobs ((run_at + expires))
    WHERE expires > 0 AND state || '' = 'queued' AND attempt = 0;
-- It finds a label's jobs that have not ended. Those that absorb later calls all have 0, so there can be only one.
CREATE UNIQUE INDEX onceper_jobs_debounced
    ON onceper_jobs (name, debounce, (CASE WHEN state = 'queued' AND debounce_until IS NOT NULL THEN 0 ELSE id END))
    WHERE debounce IS NOT NULL AND finished_at IS NULL;
CREATE INDEX onceper_jobs_resting ON onceper_jobs (lane, release_at)
    WHERE state || '' = 'queued' AND release_at IS NOT NULL;
CREATE INDEX onceper_jobs_listed ON onceper_jobs (listed_by, period, id)
    WHERE listed_by IS NOT NULL AND state IN ('queued', 'failed');
CREATE INDEX onceper_jobs_going_by_rule ON onceper_jobs (rule_id) WHERE rule_id IS NOT NULL AND finished_at IS NULL;

CREATE TRIGGER onceper_count_insert AFTER INSERT ON onceper_jobs BEGIN
    INSERT INTO onceper_totals
    VALUES (new.name, new.kind, coalesce(new.period, ''), new.again,
            iif(new.state = 'running', 'queued', new.state), coalesce(new.error_class, ''), 1, 0)
    ON CONFLICT DO UPDATE SET jobs = jobs + 1;
END;

CREATE TRIGGER onceper_count_update AFTER UPDATE OF state, error_class, name, kind, period ON onceper_jobs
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

-- A subject that has only a second send gets an original that holds the key, so that no listing makes one.
INSERT INTO onceper_jobs (
    key, name, version, kind, payload, created_at, tick, period, zone, subject, lane, run_at, finished_at, state,
    error_class
)
SELECT name || ':' || replace(replace(subject, '%', '%25'), ':', '%3A') || ':' || period, name, version, kind, payload,
    created_at, tick, period, zone, subject, lane, created_at, created_at, 'skipped', 'second_send_first'
FROM onceper_jobs j WHERE again <> '' AND NOT EXISTS (
    SELECT 1 FROM onceper_periods p WHERE p.name = j.name AND p.period = j.period AND p.again = '' AND sealed = 1
) ON CONFLICT DO NOTHING;

ALTER TABLE onceper_workers ADD COLUMN trouble TEXT;
ALTER TABLE onceper_worker_names ADD COLUMN spec TEXT;
ALTER TABLE onceper_names ADD COLUMN earlier_keeps TEXT;
ALTER TABLE onceper_names ADD COLUMN unscheduled_since REAL;
ALTER TABLE onceper_names ADD COLUMN settle REAL;
ALTER TABLE onceper_names ADD COLUMN drained_by TEXT;
ALTER TABLE onceper_names ADD COLUMN drained_versions TEXT;
ALTER TABLE onceper_periods ADD COLUMN listed INTEGER NOT NULL DEFAULT 0;
ALTER TABLE onceper_periods ADD COLUMN stage INTEGER NOT NULL DEFAULT 0;
CREATE INDEX onceper_periods_ending ON onceper_periods (period, name) WHERE stage = 1;

-- What a job's run has last reported. The attempt and the start tell that run from the job's others.
CREATE TABLE onceper_progress (
    key TEXT NOT NULL PRIMARY KEY,
    started_at REAL NOT NULL,
    attempt INTEGER NOT NULL,
    progress TEXT NOT NULL
);

-- When the last whole listing of each period began, by the id of its fan-out.
CREATE TABLE onceper_listings (
    fan_out TEXT NOT NULL,
    period TEXT NOT NULL,
    began_at REAL NOT NULL,
    PRIMARY KEY (fan_out, period)
);

ALTER TABLE onceper_schedules ADD COLUMN id TEXT NOT NULL DEFAULT '';
ALTER TABLE onceper_schedules ADD COLUMN position INTEGER NOT NULL DEFAULT 0;
ALTER TABLE onceper_schedules ADD COLUMN unit TEXT;
ALTER TABLE onceper_schedules ADD COLUMN carried TEXT;
ALTER TABLE onceper_schedules ADD COLUMN ran_for TEXT;
ALTER TABLE onceper_schedules ADD COLUMN not_before REAL;
ALTER TABLE onceper_schedules ADD COLUMN drained INTEGER NOT NULL DEFAULT 0;
ALTER TABLE onceper_schedules ADD COLUMN local INTEGER NOT NULL DEFAULT 0;
ALTER TABLE onceper_schedules ADD COLUMN since REAL NOT NULL DEFAULT 0;
UPDATE onceper_schedules SET id = name, since = cursor;

ALTER TABLE onceper_rules ADD COLUMN overlap INTEGER NOT NULL DEFAULT 1;
ALTER TABLE onceper_rules ADD COLUMN missed TEXT;
ALTER TABLE onceper_rules ADD COLUMN subject TEXT;
ALTER TABLE onceper_rules ADD COLUMN priority INTEGER NOT NULL DEFAULT 0;
CREATE INDEX onceper_rules_missed ON onceper_rules (missed) WHERE missed IS NOT NULL;
CREATE INDEX onceper_rules_by_subject ON onceper_rules (subject, id) WHERE subject IS NOT NULL;

CREATE TABLE onceper_apps (
    id TEXT NOT NULL PRIMARY KEY,
    name TEXT,
    module TEXT NOT NULL,
    path TEXT,
    host TEXT,
    contents TEXT,
    revision INTEGER NOT NULL DEFAULT 1
);
INSERT INTO onceper_apps (id, module) SELECT DISTINCT app, app FROM onceper_schedules;

-- Two names that one fan-out's job has had. Each pair is stored both ways round.
CREATE TABLE onceper_renames (
    name TEXT NOT NULL,
    other TEXT NOT NULL,
    until REAL,
    PRIMARY KEY (name, other)
);

-- The name '*' pauses a subject under every name.
CREATE TABLE onceper_subject_pauses (
    name TEXT NOT NULL,
    subject TEXT NOT NULL,
    paused_at REAL NOT NULL,
    paused_by TEXT NOT NULL,
    PRIMARY KEY (subject, name)
);

-- The last pause of each name that has ended, to tell why ticks were missed.
CREATE TABLE onceper_past_pauses (
    name TEXT NOT NULL,
    activity TEXT NOT NULL,
    paused_at REAL NOT NULL,
    resumed_at REAL NOT NULL,
    PRIMARY KEY (name, activity)
);

-- model/rests.py explains the columns.
CREATE TABLE onceper_rests (
    name TEXT NOT NULL,
    target TEXT NOT NULL,
    failures INTEGER NOT NULL,
    span TEXT NOT NULL,
    origins TEXT NOT NULL,
    destination TEXT NOT NULL,
    error_class TEXT,
    tried_at REAL NOT NULL,
    since REAL,
    probe_at REAL NOT NULL,
    probe_wait REAL NOT NULL,
    probed TEXT NOT NULL,
    quiet_until REAL NOT NULL,
    revision INTEGER NOT NULL,
    PRIMARY KEY (name, target)
);
CREATE INDEX onceper_rests_on ON onceper_rests (name, since) WHERE since IS NOT NULL;

-- The answers to forms and API calls that may be sent again.
CREATE TABLE onceper_replies (
    key TEXT NOT NULL PRIMARY KEY,
    request TEXT NOT NULL,
    created_at REAL NOT NULL,
    reply TEXT
);
CREATE INDEX onceper_replies_by_age ON onceper_replies (created_at);

-- The charts count a job's end in the transaction that records it, so a worker that is killed loses none.
-- With IN, SQLite would build a table of the three states for each job, which takes longer than all the rest.
CREATE TRIGGER onceper_count_end AFTER UPDATE OF state ON onceper_jobs
WHEN new.finished_at IS NOT NULL AND new.state <> old.state
    AND (new.state = 'done' OR new.state = 'failed' OR new.state = 'unknown') BEGIN
    INSERT INTO onceper_minutes
    VALUES (CAST(new.finished_at / 60 AS integer), 0, 0, new.state = 'done', 0, new.state <> 'done')
    ON CONFLICT DO UPDATE SET done = done + excluded.done, failed = failed + excluded.failed;
END;
CREATE VIEW IF NOT EXISTS onceper_activity AS SELECT * FROM onceper_minutes;

UPDATE onceper_schema SET version = 2, oldest_code = 2;
