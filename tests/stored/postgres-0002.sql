SELECT pg_catalog.set_config('search_path', '', false);
CREATE FUNCTION public.onceper_count() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION public.onceper_count_changes() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO onceper_total_changes
    SELECT name, kind, coalesce(period, ''), again, state, coalesce(error_class, ''), sum(change), 0, minute
    FROM (
        SELECT name, kind, period, again, state, error_class, floor(finished_at / 60) AS minute, 1 AS change
        FROM new_jobs
        UNION ALL
        SELECT name, kind, period, again, state, error_class, floor(finished_at / 60), -1 FROM old_jobs
    ) AS changes
    GROUP BY name, kind, period, again, state, error_class, minute HAVING sum(change) <> 0;
    RETURN NULL;
END $$;
CREATE TABLE public.onceper_minutes (
    minute bigint NOT NULL,
    started bigint NOT NULL,
    waited_ms bigint NOT NULL,
    done bigint NOT NULL,
    retried bigint NOT NULL,
    failed bigint NOT NULL
);
CREATE TABLE public.onceper_total_changes (
    name text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    period text NOT NULL COLLATE pg_catalog."C",
    again text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    error_class text NOT NULL COLLATE pg_catalog."C",
    jobs bigint NOT NULL,
    pruned bigint NOT NULL,
    minute bigint
)
WITH (autovacuum_vacuum_cost_delay='0');
ALTER TABLE ONLY public.onceper_total_changes REPLICA IDENTITY FULL;
CREATE VIEW public.onceper_activity AS
 SELECT onceper_minutes.minute,
    onceper_minutes.started,
    onceper_minutes.waited_ms,
    onceper_minutes.done,
    onceper_minutes.retried,
    onceper_minutes.failed
   FROM public.onceper_minutes
UNION ALL
 SELECT onceper_total_changes.minute,
    0 AS started,
    0 AS waited_ms,
    (onceper_total_changes.jobs * ((onceper_total_changes.state = 'done'::text))::integer) AS done,
    0 AS retried,
    (onceper_total_changes.jobs * ((onceper_total_changes.state <> 'done'::text))::integer) AS failed
   FROM public.onceper_total_changes
  WHERE ((onceper_total_changes.minute IS NOT NULL) AND (onceper_total_changes.jobs > 0) AND (onceper_total_changes.state = ANY (ARRAY['done'::text, 'failed'::text, 'unknown'::text])));
CREATE TABLE public.onceper_apps (
    id text NOT NULL COLLATE pg_catalog."C",
    name text,
    module text NOT NULL,
    path text,
    host text,
    contents text,
    revision integer DEFAULT 1 NOT NULL
);
CREATE TABLE public.onceper_totals (
    name text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    period text NOT NULL COLLATE pg_catalog."C",
    again text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    error_class text NOT NULL COLLATE pg_catalog."C",
    jobs bigint NOT NULL,
    pruned bigint NOT NULL
);
CREATE VIEW public.onceper_counts AS
 SELECT onceper_totals.name,
    onceper_totals.kind,
    onceper_totals.period,
    onceper_totals.again,
    onceper_totals.state,
    onceper_totals.error_class,
    onceper_totals.jobs,
    onceper_totals.pruned
   FROM public.onceper_totals
UNION ALL
 SELECT onceper_total_changes.name,
    onceper_total_changes.kind,
    onceper_total_changes.period,
    onceper_total_changes.again,
    onceper_total_changes.state,
    onceper_total_changes.error_class,
    onceper_total_changes.jobs,
    onceper_total_changes.pruned
   FROM public.onceper_total_changes;
CREATE TABLE public.onceper_events (
    id bigint NOT NULL,
    xid xid8 DEFAULT pg_current_xact_id() NOT NULL,
    name text NOT NULL,
    data text NOT NULL
);
ALTER TABLE public.onceper_events ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.onceper_events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.onceper_jobs (
    key text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    version integer DEFAULT 1 NOT NULL,
    kind text NOT NULL COLLATE pg_catalog."C",
    payload text DEFAULT 'null'::text NOT NULL,
    created_at double precision NOT NULL,
    tick double precision,
    period text COLLATE pg_catalog."C",
    zone text,
    subject text,
    again text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    rule_id text COLLATE pg_catalog."C",
    max_attempts integer,
    trace text,
    state text DEFAULT 'queued'::text NOT NULL COLLATE pg_catalog."C",
    revision integer DEFAULT 0 NOT NULL,
    lane text NOT NULL COLLATE pg_catalog."C",
    run_at double precision NOT NULL,
    attempt integer DEFAULT 0 NOT NULL,
    spent integer DEFAULT 0 NOT NULL,
    lost integer DEFAULT 0 NOT NULL,
    asked integer DEFAULT 0 NOT NULL,
    worker text COLLATE pg_catalog."C",
    terms text,
    started_at double precision,
    deadline double precision,
    sending integer DEFAULT 0 NOT NULL,
    first_sent_at double precision,
    destination text,
    doubt_since double precision,
    failing_since double precision,
    cancelling integer DEFAULT 0 NOT NULL,
    finished_at double precision,
    error_class text COLLATE pg_catalog."C",
    error text,
    history text,
    id bigint NOT NULL,
    schedule_id text COLLATE pg_catalog."C",
    occasion text COLLATE pg_catalog."C",
    kept_from double precision,
    result text,
    repeats integer DEFAULT 0 NOT NULL,
    doubted integer DEFAULT 0 NOT NULL,
    fresh_keys integer DEFAULT 0 NOT NULL,
    only_asking integer DEFAULT 0 NOT NULL,
    depth integer DEFAULT 0 NOT NULL,
    carried text,
    progress text,
    expires double precision,
    debounce text COLLATE pg_catalog."C",
    debounce_until double precision,
    next_tick double precision,
    priority integer DEFAULT 0 NOT NULL,
    origin text,
    held_by text COLLATE pg_catalog."C",
    release_at double precision,
    listed_by text COLLATE pg_catalog."C",
    listed_at double precision,
    gives_up_at double precision
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='5000', autovacuum_vacuum_cost_delay='0');
ALTER TABLE public.onceper_jobs ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME public.onceper_jobs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.onceper_limits (
    name text NOT NULL COLLATE pg_catalog."C",
    next_at double precision NOT NULL
);
CREATE TABLE public.onceper_listings (
    fan_out text NOT NULL COLLATE pg_catalog."C",
    period text NOT NULL COLLATE pg_catalog."C",
    began_at double precision NOT NULL
);
CREATE TABLE public.onceper_names (
    name text NOT NULL COLLATE pg_catalog."C",
    version integer NOT NULL,
    keep double precision,
    pruned_key text COLLATE pg_catalog."C",
    pruned_state text,
    earlier_keeps text,
    unscheduled_since double precision,
    settle double precision,
    drained_by text,
    drained_versions text
);
CREATE TABLE public.onceper_past_pauses (
    name text NOT NULL COLLATE pg_catalog."C",
    activity text NOT NULL COLLATE pg_catalog."C",
    paused_at double precision NOT NULL,
    resumed_at double precision NOT NULL
);
CREATE TABLE public.onceper_pauses (
    name text NOT NULL COLLATE pg_catalog."C",
    activity text NOT NULL COLLATE pg_catalog."C",
    paused_at double precision NOT NULL,
    paused_by text NOT NULL
);
CREATE TABLE public.onceper_periods (
    name text NOT NULL COLLATE pg_catalog."C",
    period text NOT NULL COLLATE pg_catalog."C",
    again text NOT NULL COLLATE pg_catalog."C",
    sealed integer NOT NULL,
    listed integer DEFAULT 0 NOT NULL,
    stage integer DEFAULT 0 NOT NULL
);
CREATE TABLE public.onceper_progress (
    key text NOT NULL COLLATE pg_catalog."C",
    started_at double precision NOT NULL,
    attempt integer NOT NULL,
    progress text NOT NULL
);
CREATE TABLE public.onceper_renames (
    name text NOT NULL COLLATE pg_catalog."C",
    other text NOT NULL COLLATE pg_catalog."C",
    until double precision
);
CREATE TABLE public.onceper_replies (
    key text NOT NULL COLLATE pg_catalog."C",
    request text NOT NULL,
    created_at double precision NOT NULL,
    reply text
);
CREATE TABLE public.onceper_rests (
    name text NOT NULL COLLATE pg_catalog."C",
    target text NOT NULL COLLATE pg_catalog."C",
    failures integer NOT NULL,
    span text NOT NULL,
    origins text NOT NULL,
    destination text NOT NULL,
    error_class text,
    tried_at double precision NOT NULL,
    since double precision,
    probe_at double precision NOT NULL,
    probe_wait double precision NOT NULL,
    probed text NOT NULL,
    quiet_until double precision NOT NULL,
    revision integer NOT NULL
);
CREATE TABLE public.onceper_rules (
    id text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    key text COLLATE pg_catalog."C",
    version integer NOT NULL,
    payload text NOT NULL,
    schedule text NOT NULL,
    zone text NOT NULL,
    catch_up text NOT NULL,
    attempts integer NOT NULL,
    created_at double precision NOT NULL,
    cursor double precision NOT NULL,
    next_at double precision,
    ends_at double precision,
    state text NOT NULL COLLATE pg_catalog."C",
    revision integer NOT NULL,
    error text,
    pruned_success text COLLATE pg_catalog."C",
    writer text,
    overlap integer DEFAULT 1 NOT NULL,
    missed text COLLATE pg_catalog."C",
    subject text,
    priority integer DEFAULT 0 NOT NULL
);
CREATE TABLE public.onceper_schedules (
    name text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    spec text NOT NULL,
    zone text NOT NULL,
    function text NOT NULL,
    target text NOT NULL COLLATE pg_catalog."C",
    app text NOT NULL,
    cursor double precision NOT NULL,
    next_at double precision,
    retired_at double precision,
    id text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    "position" integer DEFAULT 0 NOT NULL,
    unit text,
    carried text,
    ran_for text,
    not_before double precision,
    drained integer DEFAULT 0 NOT NULL,
    local integer DEFAULT 0 NOT NULL,
    since double precision DEFAULT 0 NOT NULL
);
CREATE TABLE public.onceper_schema (
    version integer NOT NULL,
    oldest_code integer NOT NULL
);
ALTER TABLE ONLY public.onceper_schema REPLICA IDENTITY FULL;
CREATE TABLE public.onceper_subject_pauses (
    name text NOT NULL COLLATE pg_catalog."C",
    subject text NOT NULL,
    paused_at double precision NOT NULL,
    paused_by text NOT NULL
);
CREATE TABLE public.onceper_worker_names (
    name text NOT NULL COLLATE pg_catalog."C",
    version integer NOT NULL,
    worker text NOT NULL COLLATE pg_catalog."C",
    spec text
);
CREATE TABLE public.onceper_workers (
    id text NOT NULL COLLATE pg_catalog."C",
    host text NOT NULL,
    pid integer NOT NULL,
    concurrency integer NOT NULL,
    lease double precision NOT NULL,
    started_at double precision NOT NULL,
    seen_at double precision NOT NULL,
    beats bigint NOT NULL,
    leader integer NOT NULL,
    trouble text
);
INSERT INTO public.onceper_apps (id, name, module, path, host, contents, revision) VALUES ('stored/shop', NULL, 'stored/shop', '/tmp/w1/tests/stored/shop.py', 'host', '{"jobs":["charge","digest","hook","index","mail","report"],"schedules":{"readers":["readers","fan_out","CRON_TZ=Europe/Paris 0 8 * * *","digest"],"purge":["purge","cron","CRON_TZ=Europe/Paris 0 3 * * *",""]}}', 1);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('purge:2026-10-15T01:00:00Z', 'purge', 1, 'cron', 'null', 1792026000, 1792026000, NULL, NULL, NULL, '', NULL, NULL, NULL, 'done', 1, 'purge:1', 1792026000, 1, 0, 0, 0, 'host-24788-ccfe6927', NULL, 1792026000, NULL, 0, NULL, NULL, NULL, NULL, 0, 1792026000, NULL, NULL, NULL, 1, 'purge', '2026-10-15', NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 1792112400, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('readers:2026-10-15', 'readers', 1, 'fan_out', 'null', 1792044000, 1792044000, '2026-10-15', 'Europe/Paris', NULL, '', NULL, NULL, NULL, 'done', 2, 'readers:1', 1792044000, 1, 0, 0, 0, 'host-24788-ccfe6927', NULL, 1792044000, NULL, 0, NULL, NULL, NULL, NULL, 0, 1792044000, NULL, NULL, NULL, 2, 'readers', '2026-10-15', NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 1792130400, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('purge:2026-10-16T01:00:00Z', 'purge', 1, 'cron', 'null', 1792112400, 1792112400, NULL, NULL, NULL, '', NULL, NULL, NULL, 'done', 1, 'purge:1', 1792112400, 1, 0, 0, 0, 'host-24788-ccfe6927', NULL, 1792112400, NULL, 0, NULL, NULL, NULL, NULL, 0, 1792112400, NULL, NULL, NULL, 5, 'purge', '2026-10-16', NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 1792198800, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('readers:2026-10-16', 'readers', 1, 'fan_out', 'null', 1792130400, 1792130400, '2026-10-16', 'Europe/Paris', NULL, '', NULL, NULL, NULL, 'done', 2, 'readers:1', 1792130400, 1, 0, 0, 0, 'host-24788-ccfe6927', NULL, 1792130400, NULL, 0, NULL, NULL, NULL, NULL, 0, 1792130400, NULL, NULL, NULL, 6, 'readers', '2026-10-16', NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 1792216800, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('purge:2026-10-17T01:00:00Z', 'purge', 1, 'cron', 'null', 1792198800, 1792198800, NULL, NULL, NULL, '', NULL, NULL, NULL, 'done', 1, 'purge:1', 1792198800, 1, 0, 0, 0, 'host-24788-ccfe6927', NULL, 1792198800, NULL, 0, NULL, NULL, NULL, NULL, 0, 1792198800, NULL, NULL, NULL, 9, 'purge', '2026-10-17', NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 1792285200, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('readers:2026-10-17', 'readers', 1, 'fan_out', 'null', 1792216800, 1792216800, '2026-10-17', 'Europe/Paris', NULL, '', NULL, NULL, NULL, 'done', 2, 'readers:1', 1792216800, 1, 0, 0, 0, 'host-24788-ccfe6927', NULL, 1792216800, NULL, 0, NULL, NULL, NULL, NULL, 0, 1792216800, NULL, NULL, NULL, 10, 'readers', '2026-10-17', NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 1792303200, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('digest:ann:2026-10-17', 'digest', 1, 'subject', '"ann"', 1792216800, 1792216800, '2026-10-17', 'Europe/Paris', 'ann', '', NULL, NULL, NULL, 'done', 2, 'digest:1:turns', 1792216800, 1, 0, 0, 0, 'host-24788-ccfe6927', NULL, 1792216800, NULL, 0, NULL, NULL, NULL, NULL, 0, 1792216800, NULL, NULL, NULL, 11, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('digest:zoë:2026-10-17', 'digest', 1, 'subject', '"zoë"', 1792216800, 1792216800, '2026-10-17', 'Europe/Paris', 'zoë', '', NULL, NULL, NULL, 'done', 2, 'digest:1:turns', 1792216800, 1, 0, 0, 0, 'host-24788-ccfe6927', NULL, 1792216800, NULL, 0, NULL, NULL, NULL, NULL, 0, 1792216800, NULL, NULL, NULL, 12, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('purge:2026-10-18T01:00:00Z', 'purge', 1, 'cron', 'null', 1792324800, 1792285200, NULL, NULL, NULL, '', NULL, NULL, NULL, 'skipped', 0, 'purge:1', 1792285200, 0, 0, 0, 0, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, 0, 1792324800, 'missed', 'no replica was scheduling at the time', NULL, 13, 'purge', '2026-10-18T01:00:00Z', NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 1792371600, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('digest:zoë:2026-10-18', 'digest', 1, 'subject', '"zoë"', 1792324800, 1792303200, '2026-10-18', 'Europe/Paris', 'zoë', '', NULL, NULL, NULL, 'done', 2, 'digest:1:turns', 1792324800, 1, 0, 0, 0, 'host-24788-ccfe6927', NULL, 1792324800, NULL, 0, NULL, NULL, NULL, NULL, 0, 1792324800, NULL, NULL, NULL, 16, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('digest:ann:2026-10-18', 'digest', 1, 'subject', '"ann"', 1792324800, 1792303200, '2026-10-18', 'Europe/Paris', 'ann', '', NULL, NULL, NULL, 'done', 2, 'digest:1:turns', 1792324800, 1, 0, 0, 0, 'host-24788-ccfe6927', NULL, 1792324800, NULL, 0, NULL, NULL, NULL, NULL, 0, 1792324800, NULL, NULL, NULL, 15, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('readers:2026-10-18', 'readers', 1, 'fan_out', 'null', 1792324800, 1792303200, '2026-10-18', 'Europe/Paris', NULL, '', NULL, NULL, NULL, 'done', 2, 'readers:1', 1792303200, 1, 0, 0, 0, 'host-24788-ccfe6927', NULL, 1792324800, NULL, 0, NULL, NULL, NULL, NULL, 0, 1792324800, NULL, NULL, NULL, 14, 'readers', '2026-10-18', NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 1792389600, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('report:paused', 'report', 1, 'keyed', '"paused"', 1792324800, NULL, NULL, NULL, NULL, '', NULL, NULL, NULL, 'queued', 0, 'report:1', 1792324800, 0, 0, 0, 0, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, 17, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('mail:fine', 'mail', 1, 'keyed', '"fine"', 1792324800, NULL, NULL, NULL, NULL, '', NULL, NULL, NULL, 'done', 2, 'mail:1', 1792324800, 1, 0, 0, 0, 'host-24788-ccfe6927', NULL, 1792324800, NULL, 0, NULL, NULL, NULL, NULL, 0, 1792324800, NULL, NULL, NULL, 18, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('mail:refuses', 'mail', 1, 'keyed', '"refuses"', 1792324800, NULL, NULL, NULL, NULL, '', NULL, NULL, NULL, 'failed', 2, 'mail:1', 1792324800, 1, 1, 0, 0, 'host-24788-ccfe6927', '{}', 1792324800, NULL, 0, 1792324800, NULL, NULL, NULL, 0, 1792324800, 'permanent', 'Permanent: no such address', '[{"at":1792324800.0,"state":"failed","what":"attempt","attempt":1,"started_at":1792324800.0,"worker":"host-24788-ccfe6927","outcome":"permanent","error":"Permanent: no such address"}]', 19, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('mail:stumbles', 'mail', 1, 'keyed', '"stumbles"', 1792324800, NULL, NULL, NULL, NULL, '', NULL, NULL, NULL, 'queued', 2, 'mail:1', 1792328241.870995, 1, 1, 0, 0, 'host-24788-ccfe6927', '{}', 1792324800, NULL, 0, 1792324800, NULL, NULL, 1792324800, 0, NULL, 'error', 'ConnectionError', '[{"at":1792324800.0,"state":"queued","what":"attempt","attempt":1,"started_at":1792324800.0,"worker":"host-24788-ccfe6927","outcome":"error","error":"ConnectionError"}]', 20, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('mail:later', 'mail', 1, 'keyed', '"later"', 1792324800, NULL, NULL, NULL, NULL, '', NULL, NULL, NULL, 'queued', 0, 'mail:1', 1792332000, 0, 0, 0, 0, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, 22, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('mail:doubts', 'mail', 1, 'keyed', '"doubts"', 1792324800, NULL, NULL, NULL, NULL, '', NULL, NULL, NULL, 'unknown', 2, 'mail:1', 1792324800, 1, 1, 0, 0, 'host-24788-ccfe6927', '{}', 1792324800, NULL, 0, 1792324800, NULL, 1792324800, NULL, 0, 1792324800, 'unknown', 'Unknown', '[{"at":1792324800.0,"state":"unknown","what":"attempt","attempt":1,"started_at":1792324800.0,"worker":"host-24788-ccfe6927","outcome":"unknown","error":"Unknown"}]', 21, NULL, NULL, NULL, NULL, 0, 1, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('mail:unwanted', 'mail', 1, 'keyed', '"unwanted"', 1792324800, NULL, NULL, NULL, NULL, '', NULL, NULL, NULL, 'cancelled', 1, 'mail:1', 1792332000, 0, 0, 0, 0, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, 1, 1792324800, NULL, NULL, '[{"at":1792324800.0,"state":"cancelled","what":"cancel","by":"operator"}]', 23, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('charge:doubts', 'charge', 1, 'keyed', '"doubts"', 1792324800, NULL, NULL, NULL, NULL, '', NULL, NULL, NULL, 'queued', 3, 'charge:1', 1792326000, 1, 1, 0, 0, 'host-24788-ccfe6927', '{"delivers":true,"settle":600.0}', 1792324800, 1792325400, 0, 1792324800, '3eb53af5df0038440f2199da', 1792324800, 1792324800, 0, NULL, 'http_500', 'the receiver answered 500', '[{"at":1792324800.0,"state":"queued","what":"attempt","attempt":1,"started_at":1792324800.0,"worker":"host-24788-ccfe6927","outcome":"http_500","error":"the receiver answered 500","host":"127.0.0.1:37337"}]', 25, NULL, NULL, NULL, NULL, 0, 1, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, 'http://127.0.0.1:37337', NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('mail:hangs', 'mail', 1, 'keyed', '"hangs"', 1792324800, NULL, NULL, NULL, NULL, '', NULL, NULL, NULL, 'running', 1, 'mail:1', 1792324800, 1, 0, 0, 0, 'host-24788-ccfe6927', '{}', 1792324800, NULL, 0, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, 26, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('hook:doubts', 'hook', 1, 'keyed', '"doubts"', 1792324800, NULL, NULL, NULL, NULL, '', NULL, NULL, NULL, 'unknown', 3, 'hook:1', 1792324800, 1, 1, 0, 0, 'host-24788-ccfe6927', '{"delivers":true}', 1792324800, 1792325400, 0, 1792324800, '3eb53af5df0038440f2199da', 1792324800, NULL, 0, 1792324800, 'http_500', 'the receiver answered 500', '[{"at":1792324800.0,"state":"unknown","what":"attempt","attempt":1,"started_at":1792324800.0,"worker":"host-24788-ccfe6927","outcome":"http_500","error":"the receiver answered 500","host":"127.0.0.1:37337"}]', 24, NULL, NULL, NULL, NULL, 0, 1, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, 'http://127.0.0.1:37337', NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('hook:hangs', 'hook', 1, 'keyed', '"hangs"', 1792324800, NULL, NULL, NULL, NULL, '', NULL, NULL, NULL, 'running', 1, 'hook:1', 1792324800, 1, 0, 0, 0, 'host-24788-ccfe6927', '{"delivers":true}', 1792324800, 1792325400, 0, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, 28, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('hook:unanswered', 'hook', 1, 'keyed', '"unanswered"', 1792324800, NULL, NULL, NULL, NULL, '', NULL, NULL, NULL, 'running', 2, 'hook:1', 1792324800, 1, 0, 0, 0, 'host-24788-ccfe6927', '{"delivers":true}', 1792324800, 1792325400, 1, 1792324800, '43770410a08169106c6a7990', NULL, NULL, 0, NULL, NULL, NULL, NULL, 29, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, 'http://127.0.0.1:37337', NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('index:hangs', 'index', 1, 'keyed', '"hangs"', 1792324800, NULL, NULL, NULL, NULL, '', NULL, NULL, NULL, 'running', 1, 'index:1', 1792324800, 1, 0, 0, 0, 'host-24788-ccfe6927', '{"repeatable":true}', 1792324800, NULL, 0, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, 27, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_jobs (key, name, version, kind, payload, created_at, tick, period, zone, subject, again, rule_id, max_attempts, trace, state, revision, lane, run_at, attempt, spent, lost, asked, worker, terms, started_at, deadline, sending, first_sent_at, destination, doubt_since, failing_since, cancelling, finished_at, error_class, error, history, id, schedule_id, occasion, kept_from, result, repeats, doubted, fresh_keys, only_asking, depth, carried, progress, expires, debounce, debounce_until, next_tick, priority, origin, held_by, release_at, listed_by, listed_at, gives_up_at) VALUES ('charge:unanswered', 'charge', 1, 'keyed', '"unanswered"', 1792324800, NULL, NULL, NULL, NULL, '', NULL, NULL, NULL, 'running', 2, 'charge:1', 1792324800, 1, 0, 0, 0, 'host-24788-ccfe6927', '{"delivers":true,"settle":600.0}', 1792324800, 1792325400, 1, 1792324800, '43770410a08169106c6a7990', NULL, NULL, 0, NULL, NULL, NULL, NULL, 30, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, 'http://127.0.0.1:37337', NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_listings (fan_out, period, began_at) VALUES ('readers', '2026-10-15', 1792044000);
INSERT INTO public.onceper_listings (fan_out, period, began_at) VALUES ('readers', '2026-10-16', 1792130400);
INSERT INTO public.onceper_listings (fan_out, period, began_at) VALUES ('readers', '2026-10-17', 1792216800);
INSERT INTO public.onceper_listings (fan_out, period, began_at) VALUES ('readers', '2026-10-18', 1792324800);
INSERT INTO public.onceper_minutes (minute, started, waited_ms, done, retried, failed) VALUES (29867100, 0, 0, 1, 0, 0);
INSERT INTO public.onceper_minutes (minute, started, waited_ms, done, retried, failed) VALUES (29868540, 0, 0, 1, 0, 0);
INSERT INTO public.onceper_minutes (minute, started, waited_ms, done, retried, failed) VALUES (29869980, 0, 0, 1, 0, 0);
INSERT INTO public.onceper_minutes (minute, started, waited_ms, done, retried, failed) VALUES (29867400, 3, 0, 3, 0, 0);
INSERT INTO public.onceper_minutes (minute, started, waited_ms, done, retried, failed) VALUES (29868840, 3, 0, 3, 0, 0);
INSERT INTO public.onceper_minutes (minute, started, waited_ms, done, retried, failed) VALUES (29870280, 3, 0, 3, 0, 0);
INSERT INTO public.onceper_minutes (minute, started, waited_ms, done, retried, failed) VALUES (29872080, 9, 0, 4, 2, 3);
INSERT INTO public.onceper_names (name, version, keep, pruned_key, pruned_state, earlier_keeps, unscheduled_since, settle, drained_by, drained_versions) VALUES ('charge', 1, NULL, NULL, NULL, NULL, NULL, 600, NULL, NULL);
INSERT INTO public.onceper_names (name, version, keep, pruned_key, pruned_state, earlier_keeps, unscheduled_since, settle, drained_by, drained_versions) VALUES ('digest', 1, 86400, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_names (name, version, keep, pruned_key, pruned_state, earlier_keeps, unscheduled_since, settle, drained_by, drained_versions) VALUES ('hook', 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_names (name, version, keep, pruned_key, pruned_state, earlier_keeps, unscheduled_since, settle, drained_by, drained_versions) VALUES ('index', 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_names (name, version, keep, pruned_key, pruned_state, earlier_keeps, unscheduled_since, settle, drained_by, drained_versions) VALUES ('mail', 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_names (name, version, keep, pruned_key, pruned_state, earlier_keeps, unscheduled_since, settle, drained_by, drained_versions) VALUES ('purge', 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_names (name, version, keep, pruned_key, pruned_state, earlier_keeps, unscheduled_since, settle, drained_by, drained_versions) VALUES ('readers', 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_names (name, version, keep, pruned_key, pruned_state, earlier_keeps, unscheduled_since, settle, drained_by, drained_versions) VALUES ('report', 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.onceper_pauses (name, activity, paused_at, paused_by) VALUES ('report', 'scheduling', 1792324800, 'operator');
INSERT INTO public.onceper_pauses (name, activity, paused_at, paused_by) VALUES ('report', 'working', 1792324800, 'operator');
INSERT INTO public.onceper_periods (name, period, again, sealed, listed, stage) VALUES ('digest', '2026-10-17', '', 0, 0, 2);
INSERT INTO public.onceper_periods (name, period, again, sealed, listed, stage) VALUES ('digest', '2026-10-15', '', 1, 0, 2);
INSERT INTO public.onceper_periods (name, period, again, sealed, listed, stage) VALUES ('digest', '2026-10-18', '', 0, 0, 2);
INSERT INTO public.onceper_periods (name, period, again, sealed, listed, stage) VALUES ('digest', '2026-10-16', '', 1, 0, 2);
INSERT INTO public.onceper_rests (name, target, failures, span, origins, destination, error_class, tried_at, since, probe_at, probe_wait, probed, quiet_until, revision) VALUES ('hook', 'origin:http://127.0.0.1:37337', 1, 'hook:doubts', 'http://127.0.0.1:37337', '3eb53af5df0038440f2199da', 'http_500', 1792324800, NULL, 0, 5, '', 0, 1);
INSERT INTO public.onceper_rests (name, target, failures, span, origins, destination, error_class, tried_at, since, probe_at, probe_wait, probed, quiet_until, revision) VALUES ('charge', 'origin:http://127.0.0.1:37337', 1, 'charge:doubts', 'http://127.0.0.1:37337', '3eb53af5df0038440f2199da', 'http_500', 1792324800, NULL, 0, 5, '', 0, 1);
INSERT INTO public.onceper_rules (id, name, key, version, payload, schedule, zone, catch_up, attempts, created_at, cursor, next_at, ends_at, state, revision, error, pruned_success, writer, overlap, missed, subject, priority) VALUES ('063d9d38737fbc6b3cb4dc3a2a1cda7e', 'mail', 'weekly', 1, '"weekly"', 'CRON_TZ=Europe/Paris 0 9 * * MON', 'Europe/Paris', 'latest', 0, 1792022400, 1792022400, 1792393200, NULL, 'active', 0, NULL, NULL, NULL, 1, NULL, NULL, 0);
INSERT INTO public.onceper_rules (id, name, key, version, payload, schedule, zone, catch_up, attempts, created_at, cursor, next_at, ends_at, state, revision, error, pruned_success, writer, overlap, missed, subject, priority) VALUES ('063d9d3874d9644d5d6a8b6b3bf06547', 'mail', 'dormant', 1, '"dormant"', 'CRON_TZ=Europe/Paris 0 9 * * *', 'Europe/Paris', 'latest', 0, 1792022400, 1792022400, NULL, NULL, 'paused', 1, NULL, NULL, NULL, 1, NULL, NULL, 0);
INSERT INTO public.onceper_schedules (name, kind, spec, zone, function, target, app, cursor, next_at, retired_at, id, "position", unit, carried, ran_for, not_before, drained, local, since) VALUES ('purge', 'cron', 'CRON_TZ=Europe/Paris 0 3 * * *', 'Europe/Paris', 'tests.stored.shop.purge', 'purge', 'stored/shop', 1792324800, 1792371600, NULL, 'purge', 1, NULL, NULL, '2026-10-15 2026-10-16 2026-10-17', NULL, 0, 0, 1792022400);
INSERT INTO public.onceper_schedules (name, kind, spec, zone, function, target, app, cursor, next_at, retired_at, id, "position", unit, carried, ran_for, not_before, drained, local, since) VALUES ('readers', 'fan_out', 'CRON_TZ=Europe/Paris 0 8 * * *', 'Europe/Paris', 'tests.stored.shop.<lambda>', 'digest', 'stored/shop', 1792324800, 1792389600, NULL, 'readers', 0, 'day', NULL, '2026-10-15 2026-10-16 2026-10-17 2026-10-18', NULL, 0, 0, 1792022400);
INSERT INTO public.onceper_schema (version, oldest_code) VALUES (2, 2);
INSERT INTO public.onceper_total_changes (name, kind, period, again, state, error_class, jobs, pruned, minute) VALUES ('mail', 'keyed', '', '', 'queued', '', 1, 0, NULL);
INSERT INTO public.onceper_total_changes (name, kind, period, again, state, error_class, jobs, pruned, minute) VALUES ('index', 'keyed', '', '', 'queued', '', 1, 0, NULL);
INSERT INTO public.onceper_total_changes (name, kind, period, again, state, error_class, jobs, pruned, minute) VALUES ('hook', 'keyed', '', '', 'queued', '', 1, 0, NULL);
INSERT INTO public.onceper_total_changes (name, kind, period, again, state, error_class, jobs, pruned, minute) VALUES ('hook', 'keyed', '', '', 'queued', '', 1, 0, NULL);
INSERT INTO public.onceper_total_changes (name, kind, period, again, state, error_class, jobs, pruned, minute) VALUES ('charge', 'keyed', '', '', 'queued', '', 1, 0, NULL);
INSERT INTO public.onceper_total_changes (name, kind, period, again, state, error_class, jobs, pruned, minute) VALUES ('mail', 'keyed', '', '', 'running', '', 1, 0, NULL);
INSERT INTO public.onceper_total_changes (name, kind, period, again, state, error_class, jobs, pruned, minute) VALUES ('mail', 'keyed', '', '', 'queued', '', -1, 0, NULL);
INSERT INTO public.onceper_total_changes (name, kind, period, again, state, error_class, jobs, pruned, minute) VALUES ('hook', 'keyed', '', '', 'running', '', 2, 0, NULL);
INSERT INTO public.onceper_total_changes (name, kind, period, again, state, error_class, jobs, pruned, minute) VALUES ('hook', 'keyed', '', '', 'queued', '', -2, 0, NULL);
INSERT INTO public.onceper_total_changes (name, kind, period, again, state, error_class, jobs, pruned, minute) VALUES ('index', 'keyed', '', '', 'queued', '', -1, 0, NULL);
INSERT INTO public.onceper_total_changes (name, kind, period, again, state, error_class, jobs, pruned, minute) VALUES ('index', 'keyed', '', '', 'running', '', 1, 0, NULL);
INSERT INTO public.onceper_total_changes (name, kind, period, again, state, error_class, jobs, pruned, minute) VALUES ('charge', 'keyed', '', '', 'running', '', 1, 0, NULL);
INSERT INTO public.onceper_total_changes (name, kind, period, again, state, error_class, jobs, pruned, minute) VALUES ('charge', 'keyed', '', '', 'queued', '', -1, 0, NULL);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('readers', 'fan_out', '2026-10-15', '', 'done', '', 1, 0);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('readers', 'fan_out', '2026-10-16', '', 'done', '', 1, 0);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('purge', 'cron', '', '', 'done', '', 3, 0);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('digest', 'subject', '2026-10-17', '', 'done', '', 2, 0);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('readers', 'fan_out', '2026-10-17', '', 'done', '', 1, 0);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('readers', 'fan_out', '2026-10-18', '', 'done', '', 1, 0);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('digest', 'subject', '2026-10-18', '', 'done', '', 2, 0);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('digest', 'subject', '2026-10-15', '', 'done', '', 0, 2);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('purge', 'cron', '', '', 'skipped', 'missed', 1, 0);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('report', 'keyed', '', '', 'queued', '', 1, 0);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('mail', 'keyed', '', '', 'done', '', 1, 0);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('mail', 'keyed', '', '', 'unknown', 'unknown', 1, 0);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('mail', 'keyed', '', '', 'queued', 'error', 1, 0);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('mail', 'keyed', '', '', 'queued', '', 1, 0);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('digest', 'subject', '2026-10-16', '', 'done', '', 0, 2);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('mail', 'keyed', '', '', 'cancelled', '', 1, 0);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('mail', 'keyed', '', '', 'failed', 'permanent', 1, 0);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('charge', 'keyed', '', '', 'queued', 'http_500', 1, 0);
INSERT INTO public.onceper_totals (name, kind, period, again, state, error_class, jobs, pruned) VALUES ('hook', 'keyed', '', '', 'unknown', 'http_500', 1, 0);
INSERT INTO public.onceper_worker_names (name, version, worker, spec) VALUES ('mail', 1, 'host-24788-ccfe6927', NULL);
INSERT INTO public.onceper_worker_names (name, version, worker, spec) VALUES ('index', 1, 'host-24788-ccfe6927', NULL);
INSERT INTO public.onceper_worker_names (name, version, worker, spec) VALUES ('report', 1, 'host-24788-ccfe6927', NULL);
INSERT INTO public.onceper_worker_names (name, version, worker, spec) VALUES ('digest', 1, 'host-24788-ccfe6927', NULL);
INSERT INTO public.onceper_worker_names (name, version, worker, spec) VALUES ('hook', 1, 'host-24788-ccfe6927', NULL);
INSERT INTO public.onceper_worker_names (name, version, worker, spec) VALUES ('charge', 1, 'host-24788-ccfe6927', NULL);
INSERT INTO public.onceper_worker_names (name, version, worker, spec) VALUES ('readers', 1, 'host-24788-ccfe6927', 'CRON_TZ=Europe/Paris 0 8 * * *|day|digest');
INSERT INTO public.onceper_worker_names (name, version, worker, spec) VALUES ('purge', 1, 'host-24788-ccfe6927', 'CRON_TZ=Europe/Paris 0 3 * * *||purge');
INSERT INTO public.onceper_workers (id, host, pid, concurrency, lease, started_at, seen_at, beats, leader, trouble) VALUES ('host-24788-ccfe6927', 'host', 24788, 20, 1, 1792022400, 1792324800, 13, 2, NULL);
SELECT pg_catalog.setval('public.onceper_events_id_seq', 1, false);
SELECT pg_catalog.setval('public.onceper_jobs_id_seq', 30, true);
ALTER TABLE ONLY public.onceper_apps
    ADD CONSTRAINT onceper_apps_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.onceper_events
    ADD CONSTRAINT onceper_events_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.onceper_jobs
    ADD CONSTRAINT onceper_jobs_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.onceper_limits
    ADD CONSTRAINT onceper_limits_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.onceper_listings
    ADD CONSTRAINT onceper_listings_pkey PRIMARY KEY (fan_out, period);
ALTER TABLE ONLY public.onceper_minutes
    ADD CONSTRAINT onceper_minutes_pkey PRIMARY KEY (minute);
ALTER TABLE ONLY public.onceper_names
    ADD CONSTRAINT onceper_names_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.onceper_past_pauses
    ADD CONSTRAINT onceper_past_pauses_pkey PRIMARY KEY (name, activity);
ALTER TABLE ONLY public.onceper_pauses
    ADD CONSTRAINT onceper_pauses_pkey PRIMARY KEY (name, activity);
ALTER TABLE ONLY public.onceper_periods
    ADD CONSTRAINT onceper_periods_pkey PRIMARY KEY (name, period, again);
ALTER TABLE ONLY public.onceper_progress
    ADD CONSTRAINT onceper_progress_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.onceper_renames
    ADD CONSTRAINT onceper_renames_pkey PRIMARY KEY (name, other);
ALTER TABLE ONLY public.onceper_replies
    ADD CONSTRAINT onceper_replies_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.onceper_rests
    ADD CONSTRAINT onceper_rests_pkey PRIMARY KEY (name, target);
ALTER TABLE ONLY public.onceper_rules
    ADD CONSTRAINT onceper_rules_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.onceper_schedules
    ADD CONSTRAINT onceper_schedules_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.onceper_subject_pauses
    ADD CONSTRAINT onceper_subject_pauses_pkey PRIMARY KEY (subject, name);
ALTER TABLE ONLY public.onceper_totals
    ADD CONSTRAINT onceper_totals_pkey PRIMARY KEY (name, kind, period, again, state, error_class);
ALTER TABLE ONLY public.onceper_worker_names
    ADD CONSTRAINT onceper_worker_names_pkey PRIMARY KEY (name, version, worker);
ALTER TABLE ONLY public.onceper_workers
    ADD CONSTRAINT onceper_workers_pkey PRIMARY KEY (id);
CREATE INDEX onceper_events_by_xid ON public.onceper_events USING btree (xid);
CREATE INDEX onceper_jobs_by_class ON public.onceper_jobs USING btree (name, error_class, state, finished_at) WHERE ((error_class IS NOT NULL) AND (finished_at IS NOT NULL));
CREATE UNIQUE INDEX onceper_jobs_by_occasion ON public.onceper_jobs USING btree (schedule_id, occasion) WHERE (occasion IS NOT NULL);
CREATE INDEX onceper_jobs_by_period ON public.onceper_jobs USING btree (name, period, state, finished_at) WHERE ((period IS NOT NULL) AND (finished_at IS NOT NULL));
CREATE INDEX onceper_jobs_copies ON public.onceper_jobs USING btree (subject, period, name) WHERE ((subject IS NOT NULL) AND (period IS NOT NULL));
CREATE UNIQUE INDEX onceper_jobs_debounced ON public.onceper_jobs USING btree (name, debounce, (
CASE
    WHEN ((state = 'queued'::text) AND (debounce_until IS NOT NULL)) THEN (0)::bigint
    ELSE id
END)) WHERE ((debounce IS NOT NULL) AND (finished_at IS NULL));
CREATE INDEX onceper_jobs_doubted ON public.onceper_jobs USING btree (name, doubt_since) WHERE (doubt_since IS NOT NULL);
CREATE INDEX onceper_jobs_expiring ON public.onceper_jobs USING btree (((run_at + expires))) WHERE ((expires > (0)::double precision) AND ((state || ''::text) = 'queued'::text) AND (attempt = 0));
CREATE INDEX onceper_jobs_failing ON public.onceper_jobs USING btree (name, failing_since) WHERE (failing_since IS NOT NULL);
CREATE INDEX onceper_jobs_finished ON public.onceper_jobs USING btree (name, state, kind, finished_at) WHERE (finished_at IS NOT NULL);
CREATE INDEX onceper_jobs_finished_by_subject ON public.onceper_jobs USING btree (subject, name, state, finished_at) WHERE ((subject IS NOT NULL) AND (finished_at IS NOT NULL));
CREATE INDEX onceper_jobs_going_by_rule ON public.onceper_jobs USING btree (rule_id) WHERE ((rule_id IS NOT NULL) AND (finished_at IS NULL));
CREATE INDEX onceper_jobs_going_by_subject ON public.onceper_jobs USING btree (subject, name, id) WHERE ((subject IS NOT NULL) AND (finished_at IS NULL));
CREATE INDEX onceper_jobs_listed ON public.onceper_jobs USING btree (listed_by, period, id) WHERE ((listed_by IS NOT NULL) AND (state = ANY (ARRAY['queued'::text, 'failed'::text])));
CREATE UNIQUE INDEX onceper_jobs_no_overlap ON public.onceper_jobs USING btree (COALESCE(schedule_id, name)) WHERE ((state = 'running'::text) AND (kind = 'cron'::text));
CREATE INDEX onceper_jobs_queued ON public.onceper_jobs USING btree (lane, run_at) WHERE (state = 'queued'::text);
CREATE INDEX onceper_jobs_resting ON public.onceper_jobs USING btree (lane, release_at) WHERE (((state || ''::text) = 'queued'::text) AND (release_at IS NOT NULL));
CREATE INDEX onceper_jobs_running ON public.onceper_jobs USING btree (name) WHERE (state = 'running'::text);
CREATE INDEX onceper_jobs_turns ON public.onceper_jobs USING btree (lane, COALESCE(held_by, ''::text), COALESCE(subject, ''::text), ((run_at - (((priority)::numeric * '4000000000'::numeric))::double precision))) WHERE (((state || ''::text) = 'queued'::text) AND ((subject IS NOT NULL) OR (held_by IS NOT NULL)));
CREATE INDEX onceper_periods_ending ON public.onceper_periods USING btree (period, name) WHERE (stage = 1);
CREATE INDEX onceper_replies_by_age ON public.onceper_replies USING btree (created_at);
CREATE INDEX onceper_rests_on ON public.onceper_rests USING btree (name, since) WHERE (since IS NOT NULL);
CREATE INDEX onceper_rules_broken ON public.onceper_rules USING btree (name) WHERE (state = 'broken'::text);
CREATE UNIQUE INDEX onceper_rules_by_key ON public.onceper_rules USING btree (key, name) WHERE (key IS NOT NULL);
CREATE INDEX onceper_rules_by_name ON public.onceper_rules USING btree (name, id);
CREATE INDEX onceper_rules_by_subject ON public.onceper_rules USING btree (subject, id) WHERE (subject IS NOT NULL);
CREATE INDEX onceper_rules_due ON public.onceper_rules USING btree (next_at) WHERE (state = 'active'::text);
CREATE INDEX onceper_rules_missed ON public.onceper_rules USING btree (missed) WHERE (missed IS NOT NULL);
CREATE TRIGGER onceper_count_delete AFTER DELETE ON public.onceper_jobs REFERENCING OLD TABLE AS old_jobs FOR EACH STATEMENT EXECUTE FUNCTION public.onceper_count();
CREATE TRIGGER onceper_count_insert AFTER INSERT ON public.onceper_jobs REFERENCING NEW TABLE AS new_jobs FOR EACH STATEMENT EXECUTE FUNCTION public.onceper_count();
CREATE TRIGGER onceper_count_update AFTER UPDATE ON public.onceper_jobs REFERENCING OLD TABLE AS old_jobs NEW TABLE AS new_jobs FOR EACH STATEMENT EXECUTE FUNCTION public.onceper_count_changes();
