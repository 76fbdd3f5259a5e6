-- Version 2. schema.sql describes the tables.

-- Renames change only the catalog: no table or index is rewritten.
alter table hooks.arrivals rename to staged_deliveries;
alter table hooks.pending rename to queued_deliveries;
alter table hooks.queued_deliveries rename due to due_at;
alter table hooks.queued_deliveries rename timed to scheduled;
alter table hooks.queued_deliveries rename alone to unbatched;
alter table hooks.queued_deliveries rename sending to send_intent;
alter table hooks.queue_floor rename to queue_min_due;
alter table hooks.queue_min_due rename n to version;
alter table hooks.queue_min_due rename due to min_due_at;
alter table hooks.mail rename to worker_updates;
alter table hooks.worker_updates rename n to id;
alter table hooks.worker_updates rename holder to lease_owner;
alter table hooks.worker_updates rename marks to updates;
alter table hooks.signals rename to queue_changes;
alter table hooks.queue_changes rename fresh to ready_watermarks;
alter table hooks.queue_changes rename timed to scheduled_watermarks;
alter table hooks.signal_cursor rename to queue_change_cursor;
alter table hooks.queue_change_cursor rename below to next_xact;
alter table hooks.queue_change_cursor rename running to open_xacts;
alter table hooks.queue_change_cursor rename horizon to max_sequence_number;
alter table hooks.tallies rename to activity;
alter table hooks.endpoints rename failures to consecutive_failures;
alter table hooks.history rename standing to status_class;
alter table hooks.history rename ending to terminal_state;
alter table hooks.workers rename until to expires_at;
alter table hooks.queues rename fresh to ready_watermark;
alter table hooks.queues rename timed to scheduled_watermark;
alter table hooks.queues rename due to due_at;
alter table hooks.queues rename holder to lease_owner;
alter table hooks.documents rename owned to has_tenant;
alter table hooks.outbox rename number to sequence_number;
alter table hooks.outbox_cursor rename number to sequence_number;
alter table hooks.outbox_cursor rename late_numbers to late_sequence_numbers;
alter table hooks.logs rename last to last_sequence;
alter type hooks.routed rename to routed_event;
alter type hooks.routed_event rename attribute timed to scheduled;
alter type hooks.routed_event rename attribute due to due_at;
alter type hooks.mark rename to endpoint_update;
alter type hooks.endpoint_update rename attribute fresh to ready_watermark;
alter type hooks.endpoint_update rename attribute timed to scheduled_watermark;
alter type hooks.endpoint_update rename attribute holder to lease_owner;
alter type hooks.unrouted rename to outbox_event;
alter index hooks.arrivals_by_xact rename to staged_deliveries_by_xact;
alter index hooks.pending_pkey rename to queued_deliveries_pkey;
alter index hooks.pending_in_line rename to queued_deliveries_in_order;
alter index hooks.queues_by_holder rename to queues_by_lease_owner;
alter index hooks.queue_floor_pkey rename to queue_min_due_pkey;
alter index hooks.mail_by_holder rename to worker_updates_by_lease_owner;
alter index hooks.mail_bookmarks rename to worker_update_cursors;
alter index hooks.signals_by_xact rename to queue_changes_by_xact;
alter index hooks.signal_cursor_pkey rename to queue_change_cursor_pkey;
alter index hooks.tallies_pkey rename to activity_pkey;
alter index hooks.tallies_by_tenant rename to activity_by_tenant;
alter sequence hooks.numbers rename to sequence_numbers;
alter sequence hooks.queue_floor_n_seq rename to queue_min_due_version_seq;
alter sequence hooks.mail_n_seq rename to worker_updates_id_seq;
alter sequence hooks.outbox_number_seq rename to outbox_sequence_number_seq;

alter table hooks.events add newest_endpoint bigint, add routing text;
alter table hooks.history add url_version integer;
alter table hooks.queued_deliveries add waiting_since bigint;
alter table hooks.queues add due_computed_at bigint not null default 0;
create index queues_by_computed_at on hooks.queues (due_computed_at)
    where due_computed_at > 0 and due_at is not null;

-- Existing rows may come from several servers. With equal `xact`, `sequence_number` orders them.
drop index hooks.outbox_in_order;
alter table hooks.outbox add server_started timestamptz not null default 'epoch';
alter table hooks.outbox alter server_started set default pg_postmaster_start_time();
update hooks.outbox set xact = '0';
create index outbox_in_order on hooks.outbox (server_started, xact, sequence_number)
    where xact is not null;
create index outbox_by_tenant on hooks.outbox (server_started, tenant, xact, sequence_number)
    where tenant is not null;

alter table hooks.events add ordering_key text;
alter table hooks.outbox add ordering_key text;
alter type hooks.outbox_event add attribute ordering_key text;
alter type hooks.routed_event add attribute ordering_key bigint;
alter table hooks.queued_deliveries add ordering_key bigint, add blocked_position bigint;
create index queued_deliveries_blocked
    on hooks.queued_deliveries (endpoint, ordering_key, blocked_position)
    where blocked_position is not null;
create type hooks.head_change as (
    endpoint bigint, ordering_key bigint, min_position bigint, old_head uuid
);

alter table hooks.staged_deliveries replica identity full;
alter table hooks.history replica identity full;
alter table hooks.worker_updates replica identity full;
alter table hooks.queue_changes replica identity full;

create type hooks.stat_change as (
    endpoint bigint, id_prefix bigint, unfinished integer, delivered integer, failed integer,
    minute bigint, failed_attempts integer
);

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

create table hooks.stat_cursor (
    version        bigint primary key,
    next_xact      xid8 not null,
    open_xacts     xid8[] not null,
    server_started timestamptz not null,
    unfinished     bigint not null
) with (
    autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false
);

create table hooks.delivery_counts (
    endpoint     bigint not null,
    first_prefix bigint not null,
    last_prefix  bigint not null,
    unfinished   bigint not null,
    delivered    bigint not null,
    failed       bigint not null,
    primary key (endpoint, first_prefix)
) with (fillfactor = 70);

-- Buckets of about 4,096 deliveries.
insert into hooks.delivery_counts
select endpoint, min(id_prefix), max(id_prefix), sum(unfinished), sum(delivered), sum(failed)
from (
    select endpoint, id_prefix, count(*) filter (where status_class = 0) as unfinished,
        count(*) filter (where status_class = 1) as delivered,
        count(*) filter (where status_class = 2) as failed,
        div(sum(count(*)) over (partition by endpoint order by id_prefix), 4096) as bucket
    from (
        select endpoint, event, 0 as status_class from hooks.queued_deliveries
        union all
        select endpoint, event, status_class from hooks.history where status_class <> 0
    ) deliveries, lateral (
        select ('x' || encode(substr(uuid_send(event), 1, 5), 'hex'))::bit(40)::bigint
    ) p (id_prefix)
    group by endpoint, id_prefix
) prefixes
group by endpoint, bucket;

insert into hooks.stat_cursor
select 1, '0', '{}', 'epoch', coalesce(sum(unfinished), 0) from hooks.delivery_counts;

-- Version 1 did not store the retention. `null` says that it is unknown, so nothing is pruned
-- until a node is given one.
insert into hooks.documents (kind, has_tenant, tenant, key, body)
select 'retention', false, 0, 'period', 'null'
where exists (select from hooks.tenants) or exists (select from hooks.events);

-- A role that may use `events` gets the same privileges on the new tables.
do $$
declare
    _grant record;
begin
    for _grant in
        select privilege_type,
            case when grantee = 0 then 'public' else grantee::regrole::text end as grantee
        from pg_catalog.pg_class, aclexplode(relacl)
        where oid = 'hooks.events'::regclass
    loop
        execute format(
            'grant %s on hooks.stat_changes, hooks.stat_cursor, hooks.delivery_counts to %s',
            _grant.privilege_type, _grant.grantee);
    end loop;
end $$;
