-- The current tables. This file is for reading: a database is built by migrations/, and a test
-- checks that both give the same result.
--
-- Every name begins with `hooks_`, so the file can also contain an application's own tables.
-- Times are microseconds since 1970, passed by the caller. Ids begin with their creation time; those
-- of events, attempts and workers are 16 bytes, big-endian.
--
-- The cost of a commit is about the number of pages that it modifies. So events and outcomes are
-- appended to their tables, and their indexes by tenant and endpoint are updated later, in bulk.

-- One row for each migration applied.
create table hooks_migrations (version integer primary key) strict;

-- One row. Events, outcomes and requeued deliveries share one sequence.
create table hooks_state (
    max_sequence_number     integer not null, -- the highest issued
    indexed_sequence_number integer not null, -- `hooks_history_index` is complete up to this
    staged_count            integer not null, -- deliveries in `hooks_staged_deliveries`
    pending_count           integer not null  -- rows in `hooks_pending`
) strict;
insert into hooks_state values (0, 0, 0, 0);

create table hooks_tenants (
    id           integer primary key,
    revision     integer not null,           -- increases with each change to it or its endpoints
    last_removal integer not null default 0, -- the revision of the last endpoint removal
    uid          text unique,
    document     blob not null
) strict;

create table hooks_endpoints (
    id       integer primary key,
    tenant   integer not null,
    revision integer not null,
    uid      text,
    failures integer not null default 0, -- consecutive failures, copied from `health` for an index
    health   blob, -- JSON, written by the lease owner
    document blob not null
) strict;
create index hooks_endpoints_by_tenant on hooks_endpoints (tenant, id);
create index hooks_endpoints_by_revision on hooks_endpoints (tenant, revision);
create unique index hooks_endpoints_by_uid on hooks_endpoints (tenant, uid) where uid is not null;

-- One row for each event, however many endpoints it is routed to.
create table hooks_events (
    sequence_number integer primary key,
    id              blob not null unique,
    tenant          integer not null,
    created_at      integer not null,
    deliver_at      integer,
    erased_at       integer,       -- when the payload was emptied
    event_type      text not null,
    content_type    text not null,
    headers         text,          -- JSON; null if there are none
    topics          text,          -- likewise
    idempotency_key text,
    uid             text,
    endpoints       blob not null, -- the sorted ids of those with a delivery, 8 bytes each
    payload         blob not null  -- last, so that the other columns are read without it
) strict;
create unique index hooks_events_by_key on hooks_events (tenant, idempotency_key)
    where idempotency_key is not null;
create unique index hooks_events_by_uid on hooks_events (tenant, uid) where uid is not null;

-- The ready deliveries of one event, until they end or are flushed to `hooks_pending`. They lower
-- no watermark before that.
create table hooks_staged_deliveries (
    sequence_number integer primary key, -- the event's
    tenant          integer not null,
    event           blob not null,
    payload_bytes   integer not null,
    due             integer not null,
    endpoints       blob not null,
    ordering_key    integer              -- as in `hooks_pending`
) strict;

-- All other unfinished deliveries. Each endpoint has a ready queue, a scheduled queue, and a blocked
-- queue for each ordering key that must wait. The head of a blocked queue is also scheduled.
create table hooks_pending (
    endpoint         integer not null,
    scheduled        integer not null, -- 0: ready; 1: scheduled; 2: blocked, and not a head
    position         integer not null, -- scheduled: the due time; otherwise a sequence number
    event            blob not null,
    payload_bytes    integer not null,
    due              integer not null,
    attempts         integer not null default 0,
    first_attempt_at integer,
    manual           integer not null default 0, -- queued by a resend or replay
    unbatched        integer not null default 0, -- its batch was rejected, so it is sent singly
    send_intent      integer not null default 0, -- at-most-once, and may have been sent
    waiting_since    integer,                    -- when the delay of a retry or resend started
    ordering_key     integer, -- the hash of the event's; without one null, or 0 while blocked
    blocked_position integer, -- the sequence number, while it is in a blocked queue
    primary key (endpoint, scheduled, position, event)
) strict, without rowid;
create index hooks_pending_by_event on hooks_pending (endpoint, event);
create index hooks_pending_blocked on hooks_pending (endpoint, ordering_key, blocked_position)
    where blocked_position is not null;

-- An attempt, the end of a delivery, or both: a delivery that succeeds at once writes one row.
create table hooks_outcomes (
    sequence_number integer primary key,
    event           blob not null,
    endpoint        integer not null,
    attempts        integer not null, -- the delivery's count, including this one
    terminal_state  integer,          -- 0: delivered; otherwise the reason for the failure
    ended_at        integer,
    attempt         blob,
    attempted_at    integer,
    duration        integer,
    manual          integer,
    succeeded       integer,
    code            integer,          -- the HTTP status; below 100, the kind of failure
    retry_after     blob,
    location        blob,
    body            blob,             -- the start of the response, or the failure's description
    url_version     integer           -- which of the endpoint's URLs; null from version 1
) strict;
create index hooks_outcomes_by_event on hooks_outcomes (event, endpoint);

-- An index on `hooks_events` and `hooks_outcomes`, in the orders in which history is paged.
--   kind 0: a tenant's events
--   kinds 1 and 2: an endpoint's delivered and failed deliveries, by event
--   kinds 3 and 4: an endpoint's successful and failed attempts
create table hooks_history_index (
    kind            integer not null,
    owner           integer not null, -- the tenant or endpoint
    id              blob not null,
    sequence_number integer not null,
    primary key (kind, owner, id)
) strict, without rowid;

-- The entries that `hooks_history_index` does not have yet. A listing reads both. The writer
-- indexes them every 16,384 sequence numbers, which bounds this scan.
create view hooks_unindexed_history (kind, owner, id, sequence_number) as
    select 0, tenant, id, sequence_number from hooks_events not indexed
    where sequence_number > (select indexed_sequence_number from hooks_state)
    union all
    select iif(terminal_state = 0, 1, 2), endpoint, event, sequence_number
    from hooks_outcomes not indexed
    where sequence_number > (select indexed_sequence_number from hooks_state)
        and terminal_state is not null
    union all
    select iif(succeeded, 3, 4), endpoint, attempt, sequence_number from hooks_outcomes not indexed
    where sequence_number > (select indexed_sequence_number from hooks_state)
        and attempt is not null;

-- All of a worker's leases last as long as its row.
create table hooks_workers (
    id    blob primary key,
    until integer not null, -- on its own clock; other workers evict it if this stops changing
    epoch integer not null default 0,
    load  integer not null default 0
) strict, without rowid;

-- The lease state of each endpoint that has work or a lease.
create table hooks_queues (
    endpoint            integer primary key,
    tenant              integer not null,
    ready_watermark     integer, -- the lowest position that no lease owner has been told of
    scheduled_watermark integer, -- likewise
    changed             integer not null default 0,
    not_before          integer not null default 0,
    due                 integer, -- when it may be granted; null while it is leased
    lease_owner         blob,
    -- The next `update_leases` must report the row to its owner or, without one, compute `due`.
    dirty               integer not null default 1,
    due_computed_at     integer not null default 0 -- the latest time at which `due` was computed
) strict;
create index hooks_queues_by_due on hooks_queues (due, endpoint) where due is not null;
create index hooks_queues_by_tenant on hooks_queues (tenant, due, endpoint) where due is not null;
create index hooks_queues_by_computed_at on hooks_queues (due_computed_at) where due is not null;
create index hooks_queues_by_lease_owner on hooks_queues (lease_owner, dirty);

-- Events that an application wrote in its own transaction, and that are not routed yet. SQLite has
-- one writer, so sequence numbers are in commit order. An idempotency key or uid is in this table
-- or in `hooks_events`, never in both.
create table hooks_outbox (
    sequence_number integer primary key,
    id              blob not null unique,
    tenant          integer not null,
    created_at      integer not null,
    deliver_at      integer,
    event_type      text not null,
    content_type    text not null,
    topics          text, -- JSON; null if there are none
    idempotency_key text,
    uid             text,
    payload         blob not null,
    ordering_key    text
) strict;
create index hooks_outbox_by_tenant on hooks_outbox (tenant);
create unique index hooks_outbox_by_key on hooks_outbox (tenant, idempotency_key)
    where idempotency_key is not null;
create unique index hooks_outbox_by_uid on hooks_outbox (tenant, uid) where uid is not null;

-- The ordering keys of the events that have one, by their sequence numbers.
create table hooks_ordering_keys (
    sequence_number integer primary key,
    ordering_key    text not null
) strict;

-- Every event that can own an idempotency key or uid.
create view hooks_accepted as
    select id, tenant, event_type, content_type, topics, idempotency_key, uid, payload, erased_at,
        (select ordering_key from hooks_ordering_keys k where k.sequence_number = e.sequence_number)
            as ordering_key
    from hooks_events e
    union all
    select id, tenant, event_type, content_type, topics, idempotency_key, uid, payload, null,
        ordering_key
    from hooks_outbox;

-- Small opaque records, changed by compare-and-swap. Each write makes a new row.
create table hooks_documents (
    revision   integer primary key autoincrement, -- never reused
    kind       text not null,
    owned      integer not null, -- 0, with tenant 0, if it belongs to no tenant
    tenant     integer not null,
    key        blob not null,    -- UTF-8
    expires_at integer,
    body       blob not null,
    unique (kind, owned, tenant, key)
) strict;
create index hooks_documents_by_expiry on hooks_documents (expires_at) where expires_at is not null;
create index hooks_documents_by_tenant on hooks_documents (tenant) where owned;

-- Partial indexes for the queries across tenants. They omit successful deliveries and healthy
-- endpoints.
create index hooks_outcomes_by_failure on hooks_outcomes (ended_at, event, endpoint)
    where terminal_state > 0;
create index hooks_endpoints_by_failures on hooks_endpoints (failures, id) where failures > 0;

-- Counts over time. The key begins with the time, so that writes stay on a few pages and expired
-- rows are contiguous. A query looks up each period separately.
create table hooks_activity (
    period          integer not null, -- in seconds
    start           integer not null,
    endpoint        integer not null, -- 0: the total
    delivered       integer not null,
    failed          integer not null,
    failed_attempts integer not null,
    tenant          integer,          -- the endpoint's, for erasure
    primary key (period, start, endpoint)
) strict, without rowid;
create index hooks_activity_by_tenant on hooks_activity (tenant) where tenant is not null;

-- Event logs. A log contains the sequence numbers above `truncated`, up to `last`.
create table hooks_logs (
    id        integer primary key,
    name      text not null unique,
    truncated integer not null default 0,
    last      integer not null
) strict;

create table hooks_log_events (
    log         integer not null,
    sequence    integer not null,
    system_time integer not null,
    emitter     text not null,
    aggregate   text,
    cause       text, -- JSON: the vector time of the event it was made from; null if there is none
    processors  text, -- JSON: the processors that derived it; null if there are none
    payload     blob not null,
    unique (log, sequence)
) strict;
create index hooks_log_events_by_aggregate on hooks_log_events (log, aggregate, sequence)
    where aggregate is not null;

-- How each event was routed; no row for one from version 1. As columns of `hooks_events` these
-- would follow the payload, and reading them would read it.
create table hooks_routings (
    sequence_number integer primary key, -- the event's
    newest_endpoint integer not null,    -- its tenant's, at the time
    routing         text                 -- JSON: audience and skipped endpoints; usually null
) strict;

-- An endpoint's deliveries by status, in buckets that do not overlap. A bucket covers the events
-- whose ids begin with the 5 bytes `first_prefix` to `last_prefix`.
create table hooks_delivery_counts (
    endpoint     integer not null,
    first_prefix blob not null,
    last_prefix  blob not null,
    unfinished   integer not null, -- rows of `hooks_pending`
    delivered    integer not null,
    failed       integer not null,
    primary key (endpoint, first_prefix)
) strict, without rowid;
