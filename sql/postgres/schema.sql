-- The current tables. This file is for reading: a database is built by migrations/, and a test
-- checks that both give the same result. crates/hooks-postgres/src/queue/mod.rs explains how the
-- queue tables work together.
--
-- Times are microseconds since 1970. The caller supplies them, except to the outbox, which reads
-- the database's clock. Ids begin with their creation time.
-- There are no foreign keys: they would make publishers lock rows that they only read.
--
-- On an empty table all indexes cost the planner the same, and a cached plan outlives that state.
-- So secondary indexes have a predicate, often one that every row satisfies, and only a query that
-- implies it can use them. See also functions/planner_settings.sql.

do $$ begin
    -- `if not exists` would need the privilege to create a schema even if it exists.
    if to_regnamespace('hooks') is null then
        create schema hooks;
    end if;
end $$;

-- One row for each migration applied.
create table hooks.migrations (
    version    integer primary key,
    applied_at timestamptz not null default now()
);

-- A tenant's row is also the lock on its endpoints' rows.
create table hooks.tenants (
    id           bigint primary key,
    revision     bigint not null,           -- increases when it or one of its endpoints changes
    last_removal bigint not null default 0, -- the revision of the latest endpoint removal
    uid          text collate "C",
    document     bytea not null
) with (fillfactor = 70);
create unique index tenants_by_uid on hooks.tenants (uid) where uid is not null;

create table hooks.endpoints (
    id                   bigint primary key,
    tenant               bigint not null,
    revision             bigint not null,
    uid                  text collate "C",
    document             bytea not null,
    consecutive_failures bigint not null default 0, -- copied from `health`, to index it
    health               text                       -- JSON, written by the lease owner
) with (fillfactor = 70);
create index endpoints_by_tenant on hooks.endpoints (tenant, id) where tenant is not null;
create index endpoints_by_revision on hooks.endpoints (tenant, revision) where revision > 0;
create unique index endpoints_by_uid on hooks.endpoints (tenant, uid) where uid is not null;

-- One row for each event, whatever its number of endpoints.
create table hooks.events (
    id              uuid primary key,
    tenant          bigint not null,
    created_at      bigint not null,
    deliver_at      bigint,
    erased_at       bigint,            -- when the payload was emptied
    endpoints       bigint[] not null, -- where it was routed; locates its deliveries
    event_type      text not null,
    content_type    text not null,
    headers         text,              -- JSON; null if there are none
    topics          text,              -- JSON; null if there are none
    idempotency_key text,
    uid             text,
    payload         bytea not null,
    newest_endpoint bigint,            -- the tenant's at routing time; null in rows from version 1
    routing         text,              -- JSON: selected and skipped endpoints; usually null
    ordering_key    text
) with (toast_tuple_target = 4080);
create index events_by_tenant on hooks.events (tenant, id) where tenant is not null;

-- Rows under 4 kB are stored uncompressed. For larger ones the default compression is too slow.
do $$ begin
    alter table hooks.events alter payload set compression lz4;
exception when feature_not_supported then
    alter table hooks.events alter payload set storage external;
end $$;

-- Idempotency keys and uids. Separate from `events`, so that an event with neither costs no index
-- entry, and in one index, so that all publishers can insert them in the same order.
create table hooks.event_keys (
    tenant bigint not null,
    event  uuid not null,
    is_uid boolean not null,
    key    text collate "C" not null,
    primary key (tenant, is_uid, key)
);

-- Positions in the ready queues. Each value reserves the 4,096 numbers that begin with it. With a
-- cache, a later call could get a lower value.
create sequence hooks.sequence_numbers increment 4096 cache 1;
select nextval('hooks.sequence_numbers'); -- from here on, `last_value` has been issued

-- Unfinished deliveries, except staged ones. Each endpoint has a ready and a scheduled queue, and a
-- blocked queue for each ordering key that must wait: see functions/blocked_queues.sql.
create table hooks.queued_deliveries (
    endpoint         bigint not null,
    event            uuid not null,
    position         bigint not null, -- the sequence number, or if `scheduled` the due time
    due_at           bigint not null,
    payload_bytes    integer not null,
    attempts         integer not null default 0,
    scheduled        boolean not null,
    manual           boolean not null default false, -- requested by a resend or a replay
    unbatched        boolean not null default false, -- its batch was rejected
    send_intent      boolean not null default false, -- at-most-once, and possibly sent
    first_attempt_at bigint,
    waiting_since    bigint,                         -- when the delay of a retry or resend started
    ordering_key     bigint, -- the hash of the event's; without one null, or 0 while blocked
    blocked_position bigint, -- the sequence number, while it is in a blocked queue
    primary key (endpoint, event)
);
create index queued_deliveries_in_order
    on hooks.queued_deliveries (endpoint, scheduled, position, event) where position >= 0;
create index queued_deliveries_blocked
    on hooks.queued_deliveries (endpoint, ordering_key, blocked_position)
    where blocked_position is not null;

-- A blocked queue whose head may change, to a row at or above `min_position`.
create type hooks.head_change as (
    endpoint bigint, ordering_key bigint, min_position bigint, old_head uuid
);

-- An event's deliveries, before they are inserted into `queued_deliveries`.
create type hooks.routed_event as (
    event uuid, tenant bigint, revision bigint, scheduled boolean, "position" bigint, due_at bigint,
    payload_bytes integer, endpoints bigint[], ordering_key bigint
);

-- Deliveries that were just published, one row for each call: see functions/staged_deliveries.sql.
create table hooks.staged_deliveries (
    xact   xid8 not null default pg_current_xact_id(),
    events hooks.routed_event[] not null
) with (toast_tuple_target = 8160);
create index staged_deliveries_by_xact on hooks.staged_deliveries (xact);
alter table hooks.staged_deliveries alter events set storage external;

-- An attempt, the end of a delivery, or both: a successful first attempt writes one row.
create table hooks.history (
    endpoint       bigint not null,
    event          uuid not null,
    attempt        uuid,
    attempted_at   bigint,
    duration       bigint,
    ended_at       bigint,
    attempts       integer not null,  -- the delivery's attempt count, including this one
    status_class   smallint not null, -- after this row: 0 unfinished, 1 delivered, 2 failed
    terminal_state smallint,          -- `TerminalState::code`: 0 delivered, above 0 a reason
    outcome        smallint,          -- the HTTP status, or below 100 the kind of failure
    succeeded      boolean,
    manual         boolean,
    retry_after    bytea,
    location       bytea,
    body           bytea,             -- the start of the response, or the failure's message
    url_version    integer            -- of the endpoint's URL; null in rows from version 1
) with (toast_tuple_target = 8160);
-- With the status in the key, a filtered page is one range and an unfiltered one merges two.
create index history_by_event on hooks.history (endpoint, status_class, event)
    where status_class is not null;
create index history_by_attempt on hooks.history (endpoint, succeeded, attempt)
    where attempt is not null;

-- A worker's leases last as long as its row, and a lock on the row is the fence.
create table hooks.workers (
    id         uuid primary key,
    expires_at bigint not null, -- on its own clock; other workers evict it if this stops changing
    epoch      bigint not null default 0,
    load       bigint not null default 0
) with (fillfactor = 20);

-- One row for each endpoint that has work or is leased. Written only under `lock_queues`.
create table hooks.queues (
    endpoint            bigint primary key,
    tenant              bigint not null,
    ready_watermark     bigint,                    -- null if that queue is empty, or while leased
    scheduled_watermark bigint,
    not_before          bigint not null default 0, -- from the last release; reset by a change
    due_at              bigint,                    -- when it may be leased; null while leased
    lease_owner         uuid,
    changed             boolean not null default false,
    due_computed_at     bigint not null default 0  -- the latest time at which `due_at` was computed
) with (fillfactor = 50);
create index queues_by_due on hooks.queues (due_at, endpoint) where due_at is not null;
create index queues_by_tenant on hooks.queues (tenant, due_at, endpoint)
    where tenant is not null and due_at is not null;
create index queues_by_computed_at on hooks.queues (due_computed_at)
    where due_computed_at > 0 and due_at is not null;
create index queues_by_lease_owner on hooks.queues (lease_owner) where lease_owner is not null;

-- One row: a lower bound on `queues.due_at`, at which scans of `queues_by_due` start. The row is
-- replaced, not updated, so that the live one is the last in its index.
create table hooks.queue_min_due (
    version    bigint generated always as identity primary key,
    min_due_at bigint not null
);
insert into hooks.queue_min_due (min_due_at) values (9223372036854775807);

-- The merged queue changes of one endpoint.
create type hooks.endpoint_update as (
    endpoint bigint, tenant bigint, ready_watermark bigint, scheduled_watermark bigint,
    changed boolean,
    lease_owner uuid -- at the time of the merge
);

-- Updates of leased endpoints, until their lease owner takes them. A row with null `updates` is that
-- worker's cursor: it has taken every row with a lower id. Written only under `lock_queues`.
create table hooks.worker_updates (
    id          bigint generated always as identity,
    lease_owner uuid not null,
    updates     hooks.endpoint_update[]
) with (toast_tuple_target = 8160);
create index worker_updates_by_lease_owner on hooks.worker_updates (lease_owner, id)
    where updates is not null;
create index worker_update_cursors on hooks.worker_updates (lease_owner, id) where updates is null;
alter table hooks.worker_updates alter updates set storage external;

-- New watermarks that no lease call has taken yet, in parallel arrays. An entry with neither
-- watermark sets its endpoint's `changed` flag.
create table hooks.queue_changes (
    xact                 xid8 not null default pg_current_xact_id(),
    endpoints            bigint[] not null,
    tenants              bigint[] not null,
    revisions            bigint[] not null, -- the tenant's, as the transaction read or wrote it
    ready_watermarks     bigint[],
    scheduled_watermarks bigint[]
) with (toast_tuple_target = 8160);
create index queue_changes_by_xact on hooks.queue_changes (xact);
alter table hooks.queue_changes
    alter endpoints set storage external,
    alter tenants set storage external,
    alter revisions set storage external,
    alter ready_watermarks set storage external,
    alter scheduled_watermarks set storage external;

-- At most one row: no transaction below `next_xact`, except `open_xacts`, has a row left in
-- `queue_changes` or `staged_deliveries`.
create table hooks.queue_change_cursor (
    next_xact           xid8 primary key,
    open_xacts          xid8[] not null,
    max_sequence_number bigint not null,     -- the highest that had been issued
    server_started      timestamptz not null -- transaction ids are comparable only on one server
);

-- Rows in these tables are short-lived. Vacuum them by the count of dead rows, however long the
-- backlog, and never truncate them, which takes an exclusive lock.
do $$
declare
    _table text;
begin
    foreach _table in array array[
        'staged_deliveries', 'queued_deliveries', 'queues', 'queue_min_due', 'worker_updates',
        'queue_changes', 'queue_change_cursor', 'workers'
    ] loop
        execute format(
            'alter table hooks.%I set (
                autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000,
                autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false)', _table);
    end loop;
end $$;

-- Small opaque records that are updated by compare-and-swap.
create sequence hooks.document_revisions;
create table hooks.documents (
    kind       text collate "C" not null,
    has_tenant boolean not null, -- false, with tenant 0, if it belongs to no tenant
    tenant     bigint not null,
    key        bytea not null,   -- UTF-8; `text` cannot contain NUL
    revision   bigint not null default nextval('hooks.document_revisions'),
    expires_at bigint,
    body       bytea not null,
    primary key (kind, has_tenant, tenant, key)
);
create index documents_by_expiry on hooks.documents (expires_at) where expires_at is not null;
create index documents_by_tenant on hooks.documents (tenant) where has_tenant and revision > 0;

-- Events that wait to be routed. Their keys are already in `event_keys`.
create table hooks.outbox (
    id              uuid primary key,
    xact            xid8 not null default pg_current_xact_id(),
    sequence_number bigint generated always as identity, -- the order within a transaction
    tenant          bigint not null,
    created_at      bigint not null,
    deliver_at      bigint,
    event_type      text not null,
    content_type    text not null,
    topics          text, -- JSON; null if there are none
    idempotency_key text,
    uid             text,
    payload         bytea not null,
    -- Values of `xact` can be compared only if one server issued them.
    server_started  timestamptz not null default pg_postmaster_start_time(),
    ordering_key    text
) with (toast_tuple_target = 4080);
create index outbox_in_order on hooks.outbox (server_started, xact, sequence_number)
    where xact is not null;
create index outbox_by_tenant on hooks.outbox (server_started, tenant, xact, sequence_number)
    where tenant is not null;
alter table hooks.outbox alter payload set storage external; -- too short-lived to compress

-- At most one row: no outbox row remains before (`xact`, `sequence_number`), except those of
-- `late_xacts`. Readers start there, and so skip the dead rows that an old snapshot keeps.
create table hooks.outbox_cursor (
    version               bigint primary key,
    xact                  xid8 not null,
    sequence_number       bigint not null,
    late_xacts            xid8[] not null,     -- in ascending order
    late_sequence_numbers bigint[] not null,   -- the first remaining row of each
    server_started        timestamptz not null -- transaction ids are comparable only on one server
);

-- As for the other tables with short-lived rows.
alter table hooks.outbox set (
    autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);
alter table hooks.outbox_cursor set (
    autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

-- An outbox row with the columns of an event.
create type hooks.outbox_event as (
    id uuid, tenant bigint, created_at bigint, deliver_at bigint, event_type text,
    content_type text, headers text, topics text, idempotency_key text, uid text, payload bytea,
    ordering_key text
);

-- A log holds the events numbered above `truncated`, up to `last_sequence`. A writer keeps this row
-- locked until it commits, which makes the numbers gapless and in commit order.
create table hooks.logs (
    name          text collate "C" primary key,
    id            bigint generated always as identity,
    truncated     bigint not null default 0,
    last_sequence bigint not null
) with (fillfactor = 50);

create table hooks.log_events (
    log         bigint not null,
    sequence    bigint not null,
    system_time bigint not null,
    emitter     text not null,
    aggregate   text collate "C",
    cause       text, -- JSON: the vector time of the event it was made from; null if there is none
    processors  text, -- JSON: the processors that it passed through; null if there are none
    payload     bytea not null,
    primary key (log, sequence)
) with (toast_tuple_target = 4080);
create index log_events_by_aggregate on hooks.log_events (log, aggregate, sequence)
    where aggregate is not null;

-- As for `events`.
do $$ begin
    alter table hooks.log_events alter payload set compression lz4;
exception when feature_not_supported then
    alter table hooks.log_events alter payload set storage external;
end $$;

-- These two indexes contain only failures.
create index history_by_failure on hooks.history (ended_at, event, endpoint)
    where terminal_state > 0;
create index endpoints_by_failures on hooks.endpoints (consecutive_failures, id)
    where consecutive_failures > 0;

-- Counts over time. The time precedes the endpoint in the key, so that writes touch few pages and
-- expired rows are contiguous. A chart looks up each of its points.
create table hooks.activity (
    start           bigint not null,
    endpoint        bigint not null,  -- 0: the total of all endpoints
    delivered       bigint not null,
    failed          bigint not null,
    failed_attempts bigint not null,
    tenant          bigint,           -- the endpoint's, for erasure
    period          integer not null, -- in seconds
    primary key (period, start, endpoint)
) with (fillfactor = 70);
create index activity_by_tenant on hooks.activity (tenant) where tenant is not null;

-- A change to the delivery counts of one endpoint, for the events whose ids have one prefix. With a
-- `minute`, it also counts towards that minute's activity. See functions/statistics.sql.
create type hooks.stat_change as (
    endpoint bigint, id_prefix bigint, unfinished integer, delivered integer, failed integer,
    minute bigint, failed_attempts integer
);

-- Changes that are not yet merged into `delivery_counts` and `activity`: one row for each call.
create table hooks.stat_changes (
    xact            xid8 not null default pg_current_xact_id(),
    sequence_number bigint generated always as identity,
    changes         hooks.stat_change[] not null,
    primary key (xact, sequence_number)
) with (
    toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false
);
alter table hooks.stat_changes alter changes set storage external;

-- One row, replaced by each merge: no transaction below `next_xact`, except `open_xacts`, has a
-- row left in `stat_changes`.
create table hooks.stat_cursor (
    version        bigint primary key,
    next_xact      xid8 not null,
    open_xacts     xid8[] not null,
    server_started timestamptz not null, -- transaction ids are comparable only on one server
    unfinished     bigint not null       -- the sum over `delivery_counts`
) with (
    autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false
);

-- An endpoint's deliveries by status, in buckets of event id prefixes that do not overlap.
create table hooks.delivery_counts (
    endpoint     bigint not null,
    first_prefix bigint not null,
    last_prefix  bigint not null,
    unfinished   bigint not null, -- rows of `queued_deliveries`
    delivered    bigint not null,
    failed       bigint not null,
    primary key (endpoint, first_prefix)
) with (fillfactor = 70);

-- A table in a publication cannot be updated or deleted from unless it has a primary key or a
-- replica identity. This costs nothing unless `wal_level` is `logical`.
alter table hooks.staged_deliveries replica identity full;
alter table hooks.history replica identity full;
alter table hooks.worker_updates replica identity full;
alter table hooks.queue_changes replica identity full;
