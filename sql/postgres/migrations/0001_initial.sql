-- Version 1. Released, so never edited. schema.sql describes the tables.

do $$ begin
    if to_regnamespace('hooks') is null then
        create schema hooks;
    end if;
end $$;

create table hooks.migrations (
    version    integer primary key,
    applied_at timestamptz not null default now()
);

create table hooks.tenants (
    id           bigint primary key,
    revision     bigint not null,
    last_removal bigint not null default 0,
    uid          text collate "C",
    document     bytea not null
) with (fillfactor = 70);
create unique index tenants_by_uid on hooks.tenants (uid) where uid is not null;

create table hooks.endpoints (
    id       bigint primary key,
    tenant   bigint not null,
    revision bigint not null,
    uid      text collate "C",
    document bytea not null,
    failures bigint not null default 0,
    health   text
) with (fillfactor = 70);
create index endpoints_by_tenant on hooks.endpoints (tenant, id) where tenant is not null;
create index endpoints_by_revision on hooks.endpoints (tenant, revision) where revision > 0;
create unique index endpoints_by_uid on hooks.endpoints (tenant, uid) where uid is not null;

create table hooks.events (
    id              uuid primary key,
    tenant          bigint not null,
    created_at      bigint not null,
    deliver_at      bigint,
    erased_at       bigint,
    endpoints       bigint[] not null,
    event_type      text not null,
    content_type    text not null,
    headers         text,
    topics          text,
    idempotency_key text,
    uid             text,
    payload         bytea not null
) with (toast_tuple_target = 4080);
create index events_by_tenant on hooks.events (tenant, id) where tenant is not null;

do $$ begin
    alter table hooks.events alter payload set compression lz4;
exception when feature_not_supported then
    alter table hooks.events alter payload set storage external;
end $$;

create table hooks.event_keys (
    tenant bigint not null,
    event  uuid not null,
    is_uid boolean not null,
    key    text collate "C" not null,
    primary key (tenant, is_uid, key)
);

create sequence hooks.numbers increment 4096 cache 1;
select nextval('hooks.numbers');

create table hooks.pending (
    endpoint         bigint not null,
    event            uuid not null,
    position         bigint not null,
    due              bigint not null,
    payload_bytes    integer not null,
    attempts         integer not null default 0,
    timed            boolean not null,
    manual           boolean not null default false,
    alone            boolean not null default false,
    sending          boolean not null default false,
    first_attempt_at bigint,
    primary key (endpoint, event)
);
create index pending_in_line on hooks.pending (endpoint, timed, position, event)
    where position >= 0;

create type hooks.routed as (
    event uuid, tenant bigint, revision bigint, timed boolean, "position" bigint, due bigint,
    payload_bytes integer, endpoints bigint[]
);

create table hooks.arrivals (
    xact   xid8 not null default pg_current_xact_id(),
    events hooks.routed[] not null
) with (toast_tuple_target = 8160);
create index arrivals_by_xact on hooks.arrivals (xact);
alter table hooks.arrivals alter events set storage external;

create table hooks.history (
    endpoint     bigint not null,
    event        uuid not null,
    attempt      uuid,
    attempted_at bigint,
    duration     bigint,
    ended_at     bigint,
    attempts     integer not null,
    standing     smallint not null,
    ending       smallint,
    outcome      smallint,
    succeeded    boolean,
    manual       boolean,
    retry_after  bytea,
    location     bytea,
    body         bytea
) with (toast_tuple_target = 8160);
create index history_by_event on hooks.history (endpoint, standing, event)
    where standing is not null;
create index history_by_attempt on hooks.history (endpoint, succeeded, attempt)
    where attempt is not null;

create table hooks.workers (
    id    uuid primary key,
    until bigint not null,
    epoch bigint not null default 0,
    load  bigint not null default 0
) with (fillfactor = 20);

create table hooks.queues (
    endpoint   bigint primary key,
    tenant     bigint not null,
    fresh      bigint,
    timed      bigint,
    not_before bigint not null default 0,
    due        bigint,
    holder     uuid,
    changed    boolean not null default false
) with (fillfactor = 50);
create index queues_by_due on hooks.queues (due, endpoint) where due is not null;
create index queues_by_tenant on hooks.queues (tenant, due, endpoint)
    where tenant is not null and due is not null;
create index queues_by_holder on hooks.queues (holder) where holder is not null;

create table hooks.queue_floor (
    n   bigint generated always as identity primary key,
    due bigint not null
);
insert into hooks.queue_floor (due) values (9223372036854775807);

create type hooks.mark as (
    endpoint bigint, tenant bigint, fresh bigint, timed bigint, changed boolean,
    holder uuid
);

create table hooks.mail (
    n      bigint generated always as identity,
    holder uuid not null,
    marks  hooks.mark[]
) with (toast_tuple_target = 8160);
create index mail_by_holder on hooks.mail (holder, n) where marks is not null;
create index mail_bookmarks on hooks.mail (holder, n) where marks is null;
alter table hooks.mail alter marks set storage external;

create table hooks.signals (
    xact      xid8 not null default pg_current_xact_id(),
    endpoints bigint[] not null,
    tenants   bigint[] not null,
    revisions bigint[] not null,
    fresh     bigint[],
    timed     bigint[]
) with (toast_tuple_target = 8160);
create index signals_by_xact on hooks.signals (xact);
alter table hooks.signals
    alter endpoints set storage external,
    alter tenants set storage external,
    alter revisions set storage external,
    alter fresh set storage external,
    alter timed set storage external;

create table hooks.signal_cursor (
    below          xid8 primary key,
    running        xid8[] not null,
    horizon        bigint not null,
    server_started timestamptz not null
);

do $$
declare
    _table text;
begin
    foreach _table in array array[
        'arrivals', 'pending', 'queues', 'queue_floor', 'mail', 'signals', 'signal_cursor',
        'workers'
    ] loop
        execute format(
            'alter table hooks.%I set (
                autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000,
                autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false)', _table);
    end loop;
end $$;

create sequence hooks.document_revisions;
create table hooks.documents (
    kind       text collate "C" not null,
    owned      boolean not null,
    tenant     bigint not null,
    key        bytea not null,
    revision   bigint not null default nextval('hooks.document_revisions'),
    expires_at bigint,
    body       bytea not null,
    primary key (kind, owned, tenant, key)
);
create index documents_by_expiry on hooks.documents (expires_at) where expires_at is not null;
create index documents_by_tenant on hooks.documents (tenant) where owned and revision > 0;

create table hooks.outbox (
    id              uuid primary key,
    xact            xid8 not null default pg_current_xact_id(),
    number          bigint generated always as identity,
    tenant          bigint not null,
    created_at      bigint not null,
    deliver_at      bigint,
    event_type      text not null,
    content_type    text not null,
    topics          text,
    idempotency_key text,
    uid             text,
    payload         bytea not null
) with (toast_tuple_target = 4080);
create index outbox_in_order on hooks.outbox (xact, number) where xact is not null;
alter table hooks.outbox alter payload set storage external;

create table hooks.outbox_cursor (
    version        bigint primary key,
    xact           xid8 not null,
    number         bigint not null,
    late_xacts     xid8[] not null,
    late_numbers   bigint[] not null,
    server_started timestamptz not null
);

alter table hooks.outbox set (
    autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);
alter table hooks.outbox_cursor set (
    autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

create type hooks.unrouted as (
    id uuid, tenant bigint, created_at bigint, deliver_at bigint, event_type text,
    content_type text, headers text, topics text, idempotency_key text, uid text, payload bytea
);

create table hooks.logs (
    name      text collate "C" primary key,
    id        bigint generated always as identity,
    truncated bigint not null default 0,
    last      bigint not null
) with (fillfactor = 50);

create table hooks.log_events (
    log         bigint not null,
    sequence    bigint not null,
    system_time bigint not null,
    emitter     text not null,
    aggregate   text collate "C",
    cause       text,
    processors  text,
    payload     bytea not null,
    primary key (log, sequence)
) with (toast_tuple_target = 4080);
create index log_events_by_aggregate on hooks.log_events (log, aggregate, sequence)
    where aggregate is not null;

do $$ begin
    alter table hooks.log_events alter payload set compression lz4;
exception when feature_not_supported then
    alter table hooks.log_events alter payload set storage external;
end $$;

create index history_by_failure on hooks.history (ended_at, event, endpoint) where ending > 0;
create index endpoints_by_failures on hooks.endpoints (failures, id) where failures > 0;

create table hooks.tallies (
    start           bigint not null,
    endpoint        bigint not null,
    delivered       bigint not null,
    failed          bigint not null,
    failed_attempts bigint not null,
    tenant          bigint,
    period          integer not null,
    primary key (period, start, endpoint)
) with (fillfactor = 70);
create index tallies_by_tenant on hooks.tallies (tenant) where tenant is not null;
