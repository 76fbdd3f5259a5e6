-- Version 1. Released, so never edited. schema.sql describes the tables.

create table hooks_migrations (version integer primary key) strict;

create table hooks_counter (
    number   integer not null,
    listed   integer not null,
    arrivals integer not null
) strict;
insert into hooks_counter values (0, 0, 0);

create table hooks_tenants (
    id           integer primary key,
    revision     integer not null,
    last_removal integer not null default 0,
    uid          text unique,
    document     blob not null
) strict;

create table hooks_endpoints (
    id       integer primary key,
    tenant   integer not null,
    revision integer not null,
    uid      text,
    failures integer not null default 0,
    health   blob,
    document blob not null
) strict;
create index hooks_endpoints_by_tenant on hooks_endpoints (tenant, id);
create index hooks_endpoints_by_revision on hooks_endpoints (tenant, revision);
create unique index hooks_endpoints_by_uid on hooks_endpoints (tenant, uid) where uid is not null;

create table hooks_events (
    number          integer primary key,
    id              blob not null unique,
    tenant          integer not null,
    created_at      integer not null,
    deliver_at      integer,
    erased_at       integer,
    event_type      text not null,
    content_type    text not null,
    headers         text,
    topics          text,
    idempotency_key text,
    uid             text,
    endpoints       blob not null,
    payload         blob not null
) strict;
create unique index hooks_events_by_key on hooks_events (tenant, idempotency_key)
    where idempotency_key is not null;
create unique index hooks_events_by_uid on hooks_events (tenant, uid) where uid is not null;

create table hooks_arrivals (
    number        integer primary key,
    tenant        integer not null,
    event         blob not null,
    payload_bytes integer not null,
    due           integer not null,
    endpoints     blob not null
) strict;

create table hooks_pending (
    endpoint         integer not null,
    timed            integer not null,
    position         integer not null,
    event            blob not null,
    payload_bytes    integer not null,
    due              integer not null,
    attempts         integer not null default 0,
    first_attempt_at integer,
    manual           integer not null default 0,
    alone            integer not null default 0,
    sending          integer not null default 0,
    primary key (endpoint, timed, position, event)
) strict, without rowid;
create index hooks_pending_by_event on hooks_pending (endpoint, event);

create table hooks_outcomes (
    number       integer primary key,
    event        blob not null,
    endpoint     integer not null,
    attempts     integer not null,
    ending       integer,
    ended_at     integer,
    attempt      blob,
    attempted_at integer,
    duration     integer,
    manual       integer,
    succeeded    integer,
    code         integer,
    retry_after  blob,
    location     blob,
    body         blob
) strict;
create index hooks_outcomes_by_event on hooks_outcomes (event, endpoint);

create table hooks_lists (
    kind   integer not null,
    owner  integer not null,
    id     blob not null,
    number integer not null,
    primary key (kind, owner, id)
) strict, without rowid;

create view hooks_unlisted (kind, owner, id, number) as
    select 0, tenant, id, number from hooks_events not indexed
    where number > (select listed from hooks_counter)
    union all
    select iif(ending = 0, 1, 2), endpoint, event, number from hooks_outcomes not indexed
    where number > (select listed from hooks_counter) and ending is not null
    union all
    select iif(succeeded, 3, 4), endpoint, attempt, number from hooks_outcomes not indexed
    where number > (select listed from hooks_counter) and attempt is not null;

create table hooks_workers (
    id    blob primary key,
    until integer not null,
    epoch integer not null default 0,
    load  integer not null default 0
) strict, without rowid;

create table hooks_queues (
    endpoint   integer primary key,
    tenant     integer not null,
    fresh      integer,
    timed      integer,
    changed    integer not null default 0,
    not_before integer not null default 0,
    due        integer,
    holder     blob,
    touched    integer not null default 1
) strict;
create index hooks_queues_by_due on hooks_queues (due, endpoint) where due is not null;
create index hooks_queues_by_tenant on hooks_queues (tenant, due, endpoint) where due is not null;
create index hooks_queues_by_holder on hooks_queues (holder, touched);

create table hooks_outbox (
    number          integer primary key,
    id              blob not null unique,
    tenant          integer not null,
    created_at      integer not null,
    deliver_at      integer,
    event_type      text not null,
    content_type    text not null,
    topics          text,
    idempotency_key text,
    uid             text,
    payload         blob not null
) strict;
create unique index hooks_outbox_by_key on hooks_outbox (tenant, idempotency_key)
    where idempotency_key is not null;
create unique index hooks_outbox_by_uid on hooks_outbox (tenant, uid) where uid is not null;

create view hooks_accepted as
    select id, tenant, event_type, content_type, topics, idempotency_key, uid, payload, erased_at
    from hooks_events
    union all
    select id, tenant, event_type, content_type, topics, idempotency_key, uid, payload, null
    from hooks_outbox;

create table hooks_documents (
    revision   integer primary key autoincrement,
    kind       text not null,
    owned      integer not null,
    tenant     integer not null,
    key        blob not null,
    expires_at integer,
    body       blob not null,
    unique (kind, owned, tenant, key)
) strict;
create index hooks_documents_by_expiry on hooks_documents (expires_at) where expires_at is not null;
create index hooks_documents_by_tenant on hooks_documents (tenant) where owned;

create index hooks_outcomes_by_failure on hooks_outcomes (ended_at, event, endpoint)
    where ending > 0;
create index hooks_endpoints_by_failures on hooks_endpoints (failures, id) where failures > 0;

create table hooks_tallies (
    period          integer not null,
    start           integer not null,
    endpoint        integer not null,
    delivered       integer not null,
    failed          integer not null,
    failed_attempts integer not null,
    tenant          integer,
    primary key (period, start, endpoint)
) strict, without rowid;
create index hooks_tallies_by_tenant on hooks_tallies (tenant) where tenant is not null;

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
    cause       text,
    processors  text,
    payload     blob not null,
    unique (log, sequence)
) strict;
create index hooks_log_events_by_aggregate on hooks_log_events (log, aggregate, sequence)
    where aggregate is not null;
