BEGIN TRANSACTION;
CREATE TABLE onceper_apps (
    id TEXT NOT NULL PRIMARY KEY,
    name TEXT,
    module TEXT NOT NULL,
    path TEXT,
    host TEXT,
    contents TEXT,
    revision INTEGER NOT NULL DEFAULT 1
);
INSERT INTO "onceper_apps" VALUES('stored/shop',NULL,'stored/shop','/tmp/w1/tests/stored/shop.py','host','{"jobs":["charge","digest","hook","index","mail","report"],"schedules":{"readers":["readers","fan_out","CRON_TZ=Europe/Paris 0 8 * * *","digest"],"purge":["purge","cron","CRON_TZ=Europe/Paris 0 3 * * *",""]}}',1);
CREATE TABLE onceper_events (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    data TEXT NOT NULL
);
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
INSERT INTO "onceper_jobs" VALUES(1,'purge:2026-10-15T01:00:00Z','purge',1,'cron','null',1792026000.0,1792026000.0,NULL,NULL,NULL,'',NULL,NULL,NULL,'done',1,'purge:1',1792026000.0,1,0,0,0,'host-24788-3387e33e',NULL,1792026000.0,NULL,0,NULL,NULL,NULL,NULL,0,1792026000.0,NULL,NULL,NULL,'purge','2026-10-15',NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,1792112400.0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(2,'readers:2026-10-15','readers',1,'fan_out','null',1792044000.0,1792044000.0,'2026-10-15','Europe/Paris',NULL,'',NULL,NULL,NULL,'done',2,'readers:1',1792044000.0,1,0,0,0,'host-24788-3387e33e',NULL,1792044000.0,NULL,0,NULL,NULL,NULL,NULL,0,1792044000.0,NULL,NULL,NULL,'readers','2026-10-15',NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,1792130400.0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(5,'purge:2026-10-16T01:00:00Z','purge',1,'cron','null',1792112400.0,1792112400.0,NULL,NULL,NULL,'',NULL,NULL,NULL,'done',1,'purge:1',1792112400.0,1,0,0,0,'host-24788-3387e33e',NULL,1792112400.0,NULL,0,NULL,NULL,NULL,NULL,0,1792112400.0,NULL,NULL,NULL,'purge','2026-10-16',NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,1792198800.0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(6,'readers:2026-10-16','readers',1,'fan_out','null',1792130400.0,1792130400.0,'2026-10-16','Europe/Paris',NULL,'',NULL,NULL,NULL,'done',2,'readers:1',1792130400.0,1,0,0,0,'host-24788-3387e33e',NULL,1792130400.0,NULL,0,NULL,NULL,NULL,NULL,0,1792130400.0,NULL,NULL,NULL,'readers','2026-10-16',NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,1792216800.0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(9,'purge:2026-10-17T01:00:00Z','purge',1,'cron','null',1792198800.0,1792198800.0,NULL,NULL,NULL,'',NULL,NULL,NULL,'done',1,'purge:1',1792198800.0,1,0,0,0,'host-24788-3387e33e',NULL,1792198800.0,NULL,0,NULL,NULL,NULL,NULL,0,1792198800.0,NULL,NULL,NULL,'purge','2026-10-17',NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,1792285200.0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(10,'readers:2026-10-17','readers',1,'fan_out','null',1792216800.0,1792216800.0,'2026-10-17','Europe/Paris',NULL,'',NULL,NULL,NULL,'done',2,'readers:1',1792216800.0,1,0,0,0,'host-24788-3387e33e',NULL,1792216800.0,NULL,0,NULL,NULL,NULL,NULL,0,1792216800.0,NULL,NULL,NULL,'readers','2026-10-17',NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,1792303200.0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(11,'digest:ann:2026-10-17','digest',1,'subject','"ann"',1792216800.0,1792216800.0,'2026-10-17','Europe/Paris','ann','',NULL,NULL,NULL,'done',2,'digest:1:turns',1792216800.0,1,0,0,0,'host-24788-3387e33e',NULL,1792216800.0,NULL,0,NULL,NULL,NULL,NULL,0,1792216800.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(12,'digest:zoë:2026-10-17','digest',1,'subject','"zoë"',1792216800.0,1792216800.0,'2026-10-17','Europe/Paris','zoë','',NULL,NULL,NULL,'done',2,'digest:1:turns',1792216800.0,1,0,0,0,'host-24788-3387e33e',NULL,1792216800.0,NULL,0,NULL,NULL,NULL,NULL,0,1792216800.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(13,'purge:2026-10-18T01:00:00Z','purge',1,'cron','null',1792324800.0,1792285200.0,NULL,NULL,NULL,'',NULL,NULL,NULL,'skipped',0,'purge:1',1792285200.0,0,0,0,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,0,1792324800.0,'missed','no replica was scheduling at the time',NULL,'purge','2026-10-18T01:00:00Z',NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,1792371600.0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(14,'readers:2026-10-18','readers',1,'fan_out','null',1792324800.0,1792303200.0,'2026-10-18','Europe/Paris',NULL,'',NULL,NULL,NULL,'done',2,'readers:1',1792303200.0,1,0,0,0,'host-24788-3387e33e',NULL,1792324800.0,NULL,0,NULL,NULL,NULL,NULL,0,1792324800.0,NULL,NULL,NULL,'readers','2026-10-18',NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,1792389600.0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(15,'digest:ann:2026-10-18','digest',1,'subject','"ann"',1792324800.0,1792303200.0,'2026-10-18','Europe/Paris','ann','',NULL,NULL,NULL,'done',2,'digest:1:turns',1792324800.0,1,0,0,0,'host-24788-3387e33e',NULL,1792324800.0,NULL,0,NULL,NULL,NULL,NULL,0,1792324800.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(16,'digest:zoë:2026-10-18','digest',1,'subject','"zoë"',1792324800.0,1792303200.0,'2026-10-18','Europe/Paris','zoë','',NULL,NULL,NULL,'done',2,'digest:1:turns',1792324800.0,1,0,0,0,'host-24788-3387e33e',NULL,1792324800.0,NULL,0,NULL,NULL,NULL,NULL,0,1792324800.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(17,'report:paused','report',1,'keyed','"paused"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'queued',0,'report:1',1792324800.0,0,0,0,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(18,'mail:fine','mail',1,'keyed','"fine"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'done',2,'mail:1',1792324800.0,1,0,0,0,'host-24788-3387e33e',NULL,1792324800.0,NULL,0,NULL,NULL,NULL,NULL,0,1792324800.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(19,'mail:refuses','mail',1,'keyed','"refuses"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'failed',2,'mail:1',1792324800.0,1,1,0,0,'host-24788-3387e33e','{}',1792324800.0,NULL,0,1792324800.0,NULL,NULL,NULL,0,1792324800.0,'permanent','Permanent: no such address','[{"at":1792324800.0,"state":"failed","what":"attempt","attempt":1,"started_at":1792324800.0,"worker":"host-24788-3387e33e","outcome":"permanent","error":"Permanent: no such address"}]',NULL,NULL,NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(20,'mail:stumbles','mail',1,'keyed','"stumbles"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'queued',2,'mail:1',1.79232824187099504471e+09,1,1,0,0,'host-24788-3387e33e','{}',1792324800.0,NULL,0,1792324800.0,NULL,NULL,1792324800.0,0,NULL,'error','ConnectionError','[{"at":1792324800.0,"state":"queued","what":"attempt","attempt":1,"started_at":1792324800.0,"worker":"host-24788-3387e33e","outcome":"error","error":"ConnectionError"}]',NULL,NULL,NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(21,'mail:doubts','mail',1,'keyed','"doubts"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'unknown',2,'mail:1',1792324800.0,1,1,0,0,'host-24788-3387e33e','{}',1792324800.0,NULL,0,1792324800.0,NULL,1792324800.0,NULL,0,1792324800.0,'unknown','Unknown','[{"at":1792324800.0,"state":"unknown","what":"attempt","attempt":1,"started_at":1792324800.0,"worker":"host-24788-3387e33e","outcome":"unknown","error":"Unknown"}]',NULL,NULL,NULL,NULL,0,1,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(22,'mail:later','mail',1,'keyed','"later"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'queued',0,'mail:1',1792332000.0,0,0,0,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(23,'mail:unwanted','mail',1,'keyed','"unwanted"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'cancelled',1,'mail:1',1792332000.0,0,0,0,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,1,1792324800.0,NULL,NULL,'[{"at":1792324800.0,"state":"cancelled","what":"cancel","by":"operator"}]',NULL,NULL,NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(24,'hook:doubts','hook',1,'keyed','"doubts"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'unknown',3,'hook:1',1792324800.0,1,1,0,0,'host-24788-3387e33e','{"delivers":true}',1792324800.0,1792325400.0,0,1792324800.0,'cdbaabef915a929cd8e4d81e',1792324800.0,NULL,0,1792324800.0,'http_500','the receiver answered 500','[{"at":1792324800.0,"state":"unknown","what":"attempt","attempt":1,"started_at":1792324800.0,"worker":"host-24788-3387e33e","outcome":"http_500","error":"the receiver answered 500","host":"127.0.0.1:34209"}]',NULL,NULL,NULL,NULL,0,1,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,'http://127.0.0.1:34209',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(25,'charge:doubts','charge',1,'keyed','"doubts"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'queued',3,'charge:1',1792326000.0,1,1,0,0,'host-24788-3387e33e','{"delivers":true,"settle":600.0}',1792324800.0,1792325400.0,0,1792324800.0,'cdbaabef915a929cd8e4d81e',1792324800.0,1792324800.0,0,NULL,'http_500','the receiver answered 500','[{"at":1792324800.0,"state":"queued","what":"attempt","attempt":1,"started_at":1792324800.0,"worker":"host-24788-3387e33e","outcome":"http_500","error":"the receiver answered 500","host":"127.0.0.1:34209"}]',NULL,NULL,NULL,NULL,0,1,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,'http://127.0.0.1:34209',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(26,'mail:hangs','mail',1,'keyed','"hangs"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'running',1,'mail:1',1792324800.0,1,0,0,0,'host-24788-3387e33e','{}',1792324800.0,NULL,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(27,'index:hangs','index',1,'keyed','"hangs"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'running',1,'index:1',1792324800.0,1,0,0,0,'host-24788-3387e33e','{"repeatable":true}',1792324800.0,NULL,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(28,'hook:hangs','hook',1,'keyed','"hangs"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'running',1,'hook:1',1792324800.0,1,0,0,0,'host-24788-3387e33e','{"delivers":true}',1792324800.0,1792325400.0,0,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(29,'hook:unanswered','hook',1,'keyed','"unanswered"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'running',2,'hook:1',1792324800.0,1,0,0,0,'host-24788-3387e33e','{"delivers":true}',1792324800.0,1792325400.0,1,1792324800.0,'1a0294e9b5630db7af2146de',NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,'http://127.0.0.1:34209',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_jobs" VALUES(30,'charge:unanswered','charge',1,'keyed','"unanswered"',1792324800.0,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,'running',2,'charge:1',1792324800.0,1,0,0,0,'host-24788-3387e33e','{"delivers":true,"settle":600.0}',1792324800.0,1792325400.0,1,1792324800.0,'1a0294e9b5630db7af2146de',NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,'http://127.0.0.1:34209',NULL,NULL,NULL,NULL,NULL);
CREATE TABLE onceper_limits (
    name TEXT NOT NULL PRIMARY KEY,
    next_at REAL NOT NULL
);
CREATE TABLE onceper_listings (
    fan_out TEXT NOT NULL,
    period TEXT NOT NULL,
    began_at REAL NOT NULL,
    PRIMARY KEY (fan_out, period)
);
INSERT INTO "onceper_listings" VALUES('readers','2026-10-15',1792044000.0);
INSERT INTO "onceper_listings" VALUES('readers','2026-10-16',1792130400.0);
INSERT INTO "onceper_listings" VALUES('readers','2026-10-17',1792216800.0);
INSERT INTO "onceper_listings" VALUES('readers','2026-10-18',1792324800.0);
CREATE TABLE onceper_minutes (
    minute BIGINT NOT NULL PRIMARY KEY,
    started BIGINT NOT NULL,
    waited_ms BIGINT NOT NULL,
    done BIGINT NOT NULL,
    retried BIGINT NOT NULL,
    failed BIGINT NOT NULL
);
INSERT INTO "onceper_minutes" VALUES(29867100,0,0,1,0,0);
INSERT INTO "onceper_minutes" VALUES(29867400,3,0,3,0,0);
INSERT INTO "onceper_minutes" VALUES(29868540,0,0,1,0,0);
INSERT INTO "onceper_minutes" VALUES(29868840,3,0,3,0,0);
INSERT INTO "onceper_minutes" VALUES(29869980,0,0,1,0,0);
INSERT INTO "onceper_minutes" VALUES(29870280,3,0,3,0,0);
INSERT INTO "onceper_minutes" VALUES(29872080,9,0,4,2,3);
CREATE TABLE onceper_names (
    name TEXT NOT NULL PRIMARY KEY,
    version INTEGER NOT NULL,
    keep REAL,
    pruned_key TEXT,
    pruned_state TEXT
, earlier_keeps TEXT, unscheduled_since REAL, settle REAL, drained_by TEXT, drained_versions TEXT);
INSERT INTO "onceper_names" VALUES('charge',1,NULL,NULL,NULL,NULL,NULL,600.0,NULL,NULL);
INSERT INTO "onceper_names" VALUES('digest',1,86400.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_names" VALUES('hook',1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_names" VALUES('index',1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_names" VALUES('mail',1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_names" VALUES('purge',1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_names" VALUES('readers',1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "onceper_names" VALUES('report',1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE onceper_past_pauses (
    name TEXT NOT NULL,
    activity TEXT NOT NULL,
    paused_at REAL NOT NULL,
    resumed_at REAL NOT NULL,
    PRIMARY KEY (name, activity)
);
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
    sealed INTEGER NOT NULL, listed INTEGER NOT NULL DEFAULT 0, stage INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (name, period, again)
);
INSERT INTO "onceper_periods" VALUES('digest','2026-10-15','',1,0,2);
INSERT INTO "onceper_periods" VALUES('digest','2026-10-16','',1,0,2);
INSERT INTO "onceper_periods" VALUES('digest','2026-10-17','',0,0,2);
INSERT INTO "onceper_periods" VALUES('digest','2026-10-18','',0,0,2);
CREATE TABLE onceper_progress (
    key TEXT NOT NULL PRIMARY KEY,
    started_at REAL NOT NULL,
    attempt INTEGER NOT NULL,
    progress TEXT NOT NULL
);
CREATE TABLE onceper_renames (
    name TEXT NOT NULL,
    other TEXT NOT NULL,
    until REAL,
    PRIMARY KEY (name, other)
);
CREATE TABLE onceper_replies (
    key TEXT NOT NULL PRIMARY KEY,
    request TEXT NOT NULL,
    created_at REAL NOT NULL,
    reply TEXT
);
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
INSERT INTO "onceper_rests" VALUES('hook','origin:http://127.0.0.1:34209',1,'hook:doubts','http://127.0.0.1:34209','cdbaabef915a929cd8e4d81e','http_500',1792324800.0,NULL,0.0,5.0,'',0.0,1);
INSERT INTO "onceper_rests" VALUES('charge','origin:http://127.0.0.1:34209',1,'charge:doubts','http://127.0.0.1:34209','cdbaabef915a929cd8e4d81e','http_500',1792324800.0,NULL,0.0,5.0,'',0.0,1);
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
, overlap INTEGER NOT NULL DEFAULT 1, missed TEXT, subject TEXT, priority INTEGER NOT NULL DEFAULT 0);
INSERT INTO "onceper_rules" VALUES('063d9d38122ac9cd318a082f24ae07a8','mail','weekly',1,'"weekly"','CRON_TZ=Europe/Paris 0 9 * * MON','Europe/Paris','latest',0,1792022400.0,1792022400.0,1792393200.0,NULL,'active',0,NULL,NULL,NULL,1,NULL,NULL,0);
INSERT INTO "onceper_rules" VALUES('063d9d38124f0c9a4458fcb3a884977c','mail','dormant',1,'"dormant"','CRON_TZ=Europe/Paris 0 9 * * *','Europe/Paris','latest',0,1792022400.0,1792022400.0,NULL,NULL,'paused',1,NULL,NULL,NULL,1,NULL,NULL,0);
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
, id TEXT NOT NULL DEFAULT '', position INTEGER NOT NULL DEFAULT 0, unit TEXT, carried TEXT, ran_for TEXT, not_before REAL, drained INTEGER NOT NULL DEFAULT 0, local INTEGER NOT NULL DEFAULT 0, since REAL NOT NULL DEFAULT 0);
INSERT INTO "onceper_schedules" VALUES('purge','cron','CRON_TZ=Europe/Paris 0 3 * * *','Europe/Paris','tests.stored.shop.purge','purge','stored/shop',1792324800.0,1792371600.0,NULL,'purge',1,NULL,NULL,'2026-10-15 2026-10-16 2026-10-17',NULL,0,0,1792022400.0);
INSERT INTO "onceper_schedules" VALUES('readers','fan_out','CRON_TZ=Europe/Paris 0 8 * * *','Europe/Paris','tests.stored.shop.<lambda>','digest','stored/shop',1792324800.0,1792389600.0,NULL,'readers',0,'day',NULL,'2026-10-15 2026-10-16 2026-10-17 2026-10-18',NULL,0,0,1792022400.0);
CREATE TABLE onceper_schema (
    version INTEGER NOT NULL,
    oldest_code INTEGER NOT NULL  -- code written for an earlier version than this is refused
);
INSERT INTO "onceper_schema" VALUES(2,2);
CREATE TABLE onceper_subject_pauses (
    name TEXT NOT NULL,
    subject TEXT NOT NULL,
    paused_at REAL NOT NULL,
    paused_by TEXT NOT NULL,
    PRIMARY KEY (subject, name)
);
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
    worker TEXT NOT NULL, spec TEXT,
    PRIMARY KEY (name, version, worker)
);
INSERT INTO "onceper_worker_names" VALUES('mail',1,'host-24788-3387e33e',NULL);
INSERT INTO "onceper_worker_names" VALUES('index',1,'host-24788-3387e33e',NULL);
INSERT INTO "onceper_worker_names" VALUES('report',1,'host-24788-3387e33e',NULL);
INSERT INTO "onceper_worker_names" VALUES('digest',1,'host-24788-3387e33e',NULL);
INSERT INTO "onceper_worker_names" VALUES('hook',1,'host-24788-3387e33e',NULL);
INSERT INTO "onceper_worker_names" VALUES('charge',1,'host-24788-3387e33e',NULL);
INSERT INTO "onceper_worker_names" VALUES('readers',1,'host-24788-3387e33e','CRON_TZ=Europe/Paris 0 8 * * *|day|digest');
INSERT INTO "onceper_worker_names" VALUES('purge',1,'host-24788-3387e33e','CRON_TZ=Europe/Paris 0 3 * * *||purge');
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
, trouble TEXT);
INSERT INTO "onceper_workers" VALUES('host-24788-3387e33e','host',24788,20,1.0,1792022400.0,1792324800.0,13,2,NULL);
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
CREATE INDEX onceper_jobs_turns
    ON onceper_jobs (lane, coalesce(held_by, ''), coalesce(subject, ''), (run_at - priority * 4e9))
    WHERE state || '' = 'queued' AND (subject IS NOT NULL OR held_by IS NOT NULL);
CREATE INDEX onceper_jobs_expiring ON onceper_jobs ((run_at + expires))
    WHERE expires > 0 AND state || '' = 'queued' AND attempt = 0;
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
CREATE INDEX onceper_periods_ending ON onceper_periods (period, name) WHERE stage = 1;
CREATE INDEX onceper_rules_missed ON onceper_rules (missed) WHERE missed IS NOT NULL;
CREATE INDEX onceper_rules_by_subject ON onceper_rules (subject, id) WHERE subject IS NOT NULL;
CREATE INDEX onceper_rests_on ON onceper_rests (name, since) WHERE since IS NOT NULL;
CREATE INDEX onceper_replies_by_age ON onceper_replies (created_at);
CREATE TRIGGER onceper_count_end AFTER UPDATE OF state ON onceper_jobs
WHEN new.finished_at IS NOT NULL AND new.state <> old.state
    AND (new.state = 'done' OR new.state = 'failed' OR new.state = 'unknown') BEGIN
    INSERT INTO onceper_minutes
    VALUES (CAST(new.finished_at / 60 AS integer), 0, 0, new.state = 'done', 0, new.state <> 'done')
    ON CONFLICT DO UPDATE SET done = done + excluded.done, failed = failed + excluded.failed;
END;
CREATE VIEW onceper_activity AS SELECT * FROM onceper_minutes;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('onceper_jobs',30);
COMMIT;
