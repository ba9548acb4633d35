BEGIN TRANSACTION;
CREATE TABLE onceper_events (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    data TEXT NOT NULL
);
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
INSERT INTO "onceper_jobs" VALUES('purge:2026-10-15T01:00:00Z','purge',1,'cron','null',1792026000.0,1792026000.0,NULL,NULL,NULL,'',NULL,NULL,NULL,'done',1,'purge:1',1792026000.0,1,0,0,0,'host-14624-720001c7',NULL,1792026000.0,NULL,0,NULL,NULL,NULL,NULL,0,1792026000.0,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES('readers:2026-10-15','readers',1,'fan_out','null',1792044000.0,1792044000.0,'2026-10-15','Europe/Paris',NULL,'',NULL,NULL,NULL,'done',2,'readers:1',1792044000.0,1,0,0,0,'host-14624-720001c7',NULL,1792044000.0,NULL,0,NULL,NULL,NULL,NULL,0,1792044000.0,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES('purge:2026-10-16T01:00:00Z','purge',1,'cron','null',1792112400.0,1792112400.0,NULL,NULL,NULL,'',NULL,NULL,NULL,'done',1,'purge:1',1792112400.0,1,0,0,0,'host-14624-720001c7',NULL,1792112400.0,NULL,0,NULL,NULL,NULL,NULL,0,1792112400.0,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES('readers:2026-10-16','readers',1,'fan_out','null',1792130400.0,1792130400.0,'2026-10-16','Europe/Paris',NULL,'',NULL,NULL,NULL,'done',2,'readers:1',1792130400.0,1,0,0,0,'host-14624-720001c7',NULL,1792130400.0,NULL,0,NULL,NULL,NULL,NULL,0,1792130400.0,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES('purge:2026-10-17T01:00:00Z','purge',1,'cron','null',1792198800.0,1792198800.0,NULL,NULL,NULL,'',NULL,NULL,NULL,'done',1,'purge:1',1792198800.0,1,0,0,0,'host-14624-720001c7',NULL,1792198800.0,NULL,0,NULL,NULL,NULL,NULL,0,1792198800.0,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES('readers:2026-10-17','readers',1,'fan_out','null',1792216800.0,1792216800.0,'2026-10-17','Europe/Paris',NULL,'',NULL,NULL,NULL,'done',2,'readers:1',1792216800.0,1,0,0,0,'host-14624-720001c7',NULL,1792216800.0,NULL,0,NULL,NULL,NULL,NULL,0,1792216800.0,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES('digest:ann:2026-10-17','digest',1,'subject','"ann"',1792216800.0,1792216800.0,'2026-10-17','Europe/Paris','ann','',NULL,NULL,NULL,'done',2,'digest:1',1792216800.0,1,0,0,0,'host-14624-720001c7',NULL,1792216800.0,NULL,0,NULL,NULL,NULL,NULL,0,1792216800.0,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES('digest:zoë:2026-10-17','digest',1,'subject','"zoë"',1792216800.0,1792216800.0,'2026-10-17','Europe/Paris','zoë','',NULL,NULL,NULL,'done',2,'digest:1',1792216800.0,1,0,0,0,'host-14624-720001c7',NULL,1792216800.0,NULL,0,NULL,NULL,NULL,NULL,0,1792216800.0,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES('purge:2026-10-18T01:00:00Z','purge',1,'cron','null',1792324800.0,1792285200.0,NULL,NULL,NULL,'',NULL,NULL,NULL,'skipped',0,'purge:1',1792285200.0,0,0,0,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,0,1792324800.0,'missed','no replica was scheduling at the time',NULL);
INSERT INTO "onceper_jobs" VALUES('readers:2026-10-18','readers',1,'fan_out','null',1792324800.0,1792303200.0,'2026-10-18','Europe/Paris',NULL,'',NULL,NULL,NULL,'done',2,'readers:1',1792303200.0,1,0,0,0,'host-14624-720001c7',NULL,1792324800.0,NULL,0,NULL,NULL,NULL,NULL,0,1792324800.0,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES('digest:ann:2026-10-18','digest',1,'subject','"ann"',1792324800.0,1792303200.0,'2026-10-18','Europe/Paris','ann','',NULL,NULL,NULL,'done',2,'digest:1',1792324800.0,1,0,0,0,'host-14624-720001c7',NULL,1792324800.0,NULL,0,NULL,NULL,NULL,NULL,0,1792324800.0,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES('digest:zoë:2026-10-18','digest',1,'subject','"zoë"',1792324800.0,1792303200.0,'2026-10-18','Europe/Paris','zoë','',NULL,NULL,NULL,'done',2,'digest:1',1792324800.0,1,0,0,0,'host-14624-720001c7',NULL,1792324800.0,NULL,0,NULL,NULL,NULL,NULL,0,1792324800.0,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES('report:paused','report',1,'keyed','"paused"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'queued',0,'report:1',1792324800.0,0,0,0,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES('mail:fine','mail',1,'keyed','"fine"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'done',2,'mail:1',1792324800.0,1,0,0,0,'host-14624-720001c7',NULL,1792324800.0,NULL,0,NULL,NULL,NULL,NULL,0,1792324800.0,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES('mail:refuses','mail',1,'keyed','"refuses"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'failed',2,'mail:1',1792324800.0,1,1,0,0,'host-14624-720001c7','{}',1792324800.0,NULL,0,NULL,NULL,NULL,NULL,0,1792324800.0,'permanent','Permanent: no such address','[{"at":1792324800.0,"state":"failed","what":"attempt","attempt":1,"started_at":1792324800.0,"worker":"host-14624-720001c7","outcome":"permanent","error":"Permanent: no such address"}]');
INSERT INTO "onceper_jobs" VALUES('mail:stumbles','mail',1,'keyed','"stumbles"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'queued',2,'mail:1',1.79232824187099504471e+09,1,1,0,0,'host-14624-720001c7','{}',1792324800.0,NULL,0,NULL,NULL,NULL,1792324800.0,0,NULL,'error','ConnectionError','[{"at":1792324800.0,"state":"queued","what":"attempt","attempt":1,"started_at":1792324800.0,"worker":"host-14624-720001c7","outcome":"error","error":"ConnectionError"}]');
INSERT INTO "onceper_jobs" VALUES('mail:doubts','mail',1,'keyed','"doubts"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'unknown',2,'mail:1',1792324800.0,1,1,0,0,'host-14624-720001c7','{}',1792324800.0,NULL,0,NULL,NULL,1792324800.0,NULL,0,1792324800.0,'unknown','Unknown','[{"at":1792324800.0,"state":"unknown","what":"attempt","attempt":1,"started_at":1792324800.0,"worker":"host-14624-720001c7","outcome":"unknown","error":"Unknown"}]');
INSERT INTO "onceper_jobs" VALUES('mail:later','mail',1,'keyed','"later"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'queued',0,'mail:1',1792332000.0,0,0,0,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES('mail:unwanted','mail',1,'keyed','"unwanted"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'cancelled',1,'mail:1',1792332000.0,0,0,0,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,1,1792324800.0,NULL,NULL,'[{"at":1792324800.0,"state":"cancelled","what":"cancel","by":"operator"}]');
INSERT INTO "onceper_jobs" VALUES('hook:doubts','hook',1,'keyed','"doubts"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'unknown',3,'hook:1',1792324800.0,1,1,0,0,'host-14624-720001c7','{"delivers":true}',1792324800.0,1792325400.0,0,1792324800.0,'9972970701b1a59636ce30fa',1792324800.0,NULL,0,1792324800.0,'http_500','the receiver answered 500','[{"at":1792324800.0,"state":"unknown","what":"attempt","attempt":1,"started_at":1792324800.0,"worker":"host-14624-720001c7","outcome":"http_500","error":"the receiver answered 500","host":"127.0.0.1:38467"}]');
INSERT INTO "onceper_jobs" VALUES('charge:doubts','charge',1,'keyed','"doubts"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'queued',3,'charge:1',1792326000.0,1,1,0,0,'host-14624-720001c7','{"delivers":true,"settle":600.0}',1792324800.0,1792325400.0,0,1792324800.0,'9972970701b1a59636ce30fa',1792324800.0,1792324800.0,0,NULL,'http_500','the receiver answered 500','[{"at":1792324800.0,"state":"queued","what":"attempt","attempt":1,"started_at":1792324800.0,"worker":"host-14624-720001c7","outcome":"http_500","error":"the receiver answered 500","host":"127.0.0.1:38467"}]');
INSERT INTO "onceper_jobs" VALUES('mail:hangs','mail',1,'keyed','"hangs"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'running',1,'mail:1',1792324800.0,1,0,0,0,'host-14624-720001c7','{}',1792324800.0,NULL,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES('index:hangs','index',1,'keyed','"hangs"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'running',1,'index:1',1792324800.0,1,0,0,0,'host-14624-720001c7','{"repeatable":true}',1792324800.0,NULL,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES('hook:hangs','hook',1,'keyed','"hangs"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'running',1,'hook:1',1792324800.0,1,0,0,0,'host-14624-720001c7','{"delivers":true}',1792324800.0,1792325400.0,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES('hook:unanswered','hook',1,'keyed','"unanswered"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'running',2,'hook:1',1792324800.0,1,0,0,0,'host-14624-720001c7','{"delivers":true}',1792324800.0,1792325400.0,1,1792324800.0,'c774c4e94d0c4384e16d42b1',NULL,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES('charge:unanswered','charge',1,'keyed','"unanswered"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'running',2,'charge:1',1792324800.0,1,0,0,0,'host-14624-720001c7','{"delivers":true,"settle":600.0}',1792324800.0,1792325400.0,1,1792324800.0,'c774c4e94d0c4384e16d42b1',NULL,NULL,0,NULL,NULL,NULL,NULL);
CREATE TABLE onceper_limits (
    name TEXT NOT NULL PRIMARY KEY,
    next_at REAL NOT NULL
);
INSERT INTO "onceper_limits" VALUES('purge',0.0);
CREATE TABLE onceper_minutes (
    minute BIGINT NOT NULL PRIMARY KEY,
    started BIGINT NOT NULL,
    waited_ms BIGINT NOT NULL,
    done BIGINT NOT NULL,
    retried BIGINT NOT NULL,
    failed BIGINT NOT NULL
);
CREATE TABLE onceper_names (
    name TEXT NOT NULL PRIMARY KEY,
    version INTEGER NOT NULL,
    keep REAL,
    pruned_key TEXT,
    pruned_state TEXT
);
INSERT INTO "onceper_names" VALUES('charge',1,NULL,NULL,NULL);
INSERT INTO "onceper_names" VALUES('digest',1,86400.0,NULL,NULL);
INSERT INTO "onceper_names" VALUES('hook',1,NULL,NULL,NULL);
INSERT INTO "onceper_names" VALUES('index',1,NULL,NULL,NULL);
INSERT INTO "onceper_names" VALUES('mail',1,NULL,NULL,NULL);
INSERT INTO "onceper_names" VALUES('purge',1,NULL,NULL,NULL);
INSERT INTO "onceper_names" VALUES('readers',1,NULL,NULL,NULL);
INSERT INTO "onceper_names" VALUES('report',1,NULL,NULL,NULL);
CREATE TABLE onceper_pauses (
    name TEXT NOT NULL,
    activity TEXT NOT NULL,
    paused_at REAL NOT NULL,
    paused_by TEXT NOT NULL,
    PRIMARY KEY (name, activity)
);
INSERT INTO "onceper_pauses" VALUES('report','scheduling',1792324800.0,'operator');
INSERT INTO "onceper_pauses" VALUES('report','working',1792324800.0,'operator');
CREATE TABLE onceper_periods (
    name TEXT NOT NULL,
    period TEXT NOT NULL,
    again TEXT NOT NULL,
    sealed INTEGER NOT NULL,
    PRIMARY KEY (name, period, again)
);
INSERT INTO "onceper_periods" VALUES('digest','2026-10-15','',1);
INSERT INTO "onceper_periods" VALUES('digest','2026-10-16','',1);
INSERT INTO "onceper_periods" VALUES('digest','2026-10-17','',0);
INSERT INTO "onceper_periods" VALUES('digest','2026-10-18','',0);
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
INSERT INTO "onceper_rules" VALUES('063d8cb53121481734dd160eabf0eddc','mail','weekly',1,'"weekly"','CRON_TZ=Europe/Paris 0 9 * * MON','Europe/Paris','latest',1,1792022400.0,1792022400.0,1792393200.0,NULL,'active',0,NULL,NULL,NULL);
INSERT INTO "onceper_rules" VALUES('063d8cb53136cfc0e378a9bf21e120de','mail','dormant',1,'"dormant"','CRON_TZ=Europe/Paris 0 9 * * *','Europe/Paris','latest',1,1792022400.0,1792022400.0,NULL,NULL,'paused',1,NULL,NULL,NULL);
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
INSERT INTO "onceper_schedules" VALUES('purge','cron','CRON_TZ=Europe/Paris 0 3 * * *','Europe/Paris','tests.stored.shop.purge','purge','stored/shop',1792324800.0,1792371600.0,NULL);
INSERT INTO "onceper_schedules" VALUES('readers','fan_out','CRON_TZ=Europe/Paris 0 8 * * *','Europe/Paris','tests.stored.shop.<lambda>','digest','stored/shop',1792324800.0,1792389600.0,NULL);
CREATE TABLE onceper_schema (
    version INTEGER NOT NULL,
    oldest_code INTEGER NOT NULL  -- code written for an earlier version than this is refused
);
INSERT INTO "onceper_schema" VALUES(1,1);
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
INSERT INTO "onceper_totals" VALUES('charge','keyed','','','queued','',1,0);
INSERT INTO "onceper_totals" VALUES('charge','keyed','','','queued','http_500',1,0);
INSERT INTO "onceper_totals" VALUES('digest','subject','2026-10-15','','done','',0,2);
INSERT INTO "onceper_totals" VALUES('digest','subject','2026-10-16','','done','',0,2);
INSERT INTO "onceper_totals" VALUES('digest','subject','2026-10-17','','done','',2,0);
INSERT INTO "onceper_totals" VALUES('digest','subject','2026-10-18','','done','',2,0);
INSERT INTO "onceper_totals" VALUES('hook','keyed','','','queued','',2,0);
INSERT INTO "onceper_totals" VALUES('hook','keyed','','','unknown','http_500',1,0);
INSERT INTO "onceper_totals" VALUES('index','keyed','','','queued','',1,0);
INSERT INTO "onceper_totals" VALUES('mail','keyed','','','cancelled','',1,0);
INSERT INTO "onceper_totals" VALUES('mail','keyed','','','done','',1,0);
INSERT INTO "onceper_totals" VALUES('mail','keyed','','','failed','permanent',1,0);
INSERT INTO "onceper_totals" VALUES('mail','keyed','','','queued','',2,0);
INSERT INTO "onceper_totals" VALUES('mail','keyed','','','queued','error',1,0);
INSERT INTO "onceper_totals" VALUES('mail','keyed','','','unknown','unknown',1,0);
INSERT INTO "onceper_totals" VALUES('purge','cron','','','done','',3,0);
INSERT INTO "onceper_totals" VALUES('purge','cron','','','skipped','missed',1,0);
INSERT INTO "onceper_totals" VALUES('readers','fan_out','2026-10-15','','done','',1,0);
INSERT INTO "onceper_totals" VALUES('readers','fan_out','2026-10-16','','done','',1,0);
INSERT INTO "onceper_totals" VALUES('readers','fan_out','2026-10-17','','done','',1,0);
INSERT INTO "onceper_totals" VALUES('readers','fan_out','2026-10-18','','done','',1,0);
INSERT INTO "onceper_totals" VALUES('report','keyed','','','queued','',1,0);
CREATE TABLE onceper_worker_names (
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    worker TEXT NOT NULL,
    PRIMARY KEY (name, version, worker)
);
INSERT INTO "onceper_worker_names" VALUES('mail',1,'host-14624-720001c7');
INSERT INTO "onceper_worker_names" VALUES('index',1,'host-14624-720001c7');
INSERT INTO "onceper_worker_names" VALUES('report',1,'host-14624-720001c7');
INSERT INTO "onceper_worker_names" VALUES('digest',1,'host-14624-720001c7');
INSERT INTO "onceper_worker_names" VALUES('hook',1,'host-14624-720001c7');
INSERT INTO "onceper_worker_names" VALUES('charge',1,'host-14624-720001c7');
INSERT INTO "onceper_worker_names" VALUES('readers',1,'host-14624-720001c7');
INSERT INTO "onceper_worker_names" VALUES('purge',1,'host-14624-720001c7');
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
INSERT INTO "onceper_workers" VALUES('host-14624-720001c7','host',14624,20,1.0,1792022400.0,1792324800.0,2,2);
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
CREATE UNIQUE INDEX onceper_rules_by_key ON onceper_rules (key, name) WHERE key IS NOT NULL;
CREATE INDEX onceper_rules_by_name ON onceper_rules (name, id);
CREATE INDEX onceper_rules_due ON onceper_rules (next_at) WHERE state = 'active';
CREATE INDEX onceper_rules_broken ON onceper_rules (name) WHERE state = 'broken';
CREATE VIEW onceper_counts AS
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
COMMIT;
