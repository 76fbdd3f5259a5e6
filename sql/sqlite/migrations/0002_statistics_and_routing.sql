-- Version 2. schema.sql describes the tables.

-- A process of version 1 that still has the file open would not keep the counts. Without
-- `hooks_counter`, its writes to the queues fail. The statements of its outbox writer still work,
-- because they use none of the names that change.
create table hooks_state (
    max_sequence_number     integer not null,
    indexed_sequence_number integer not null,
    staged_count            integer not null,
    pending_count           integer not null
) strict;
insert into hooks_state
select number, listed, arrivals, (select count(*) from hooks_pending) from hooks_counter;
drop view hooks_unlisted;
drop table hooks_counter;

-- A rename rewrites no rows, but it checks every view and trigger in the file. With
-- `writable_schema`, it skips those of the application that this connection cannot compile.
pragma writable_schema = on;
alter table hooks_arrivals rename to hooks_staged_deliveries;
alter table hooks_lists rename to hooks_history_index;
alter table hooks_tallies rename to hooks_activity;
alter table hooks_events rename number to sequence_number;
alter table hooks_history_index rename number to sequence_number;
alter table hooks_outbox rename number to sequence_number;
alter table hooks_outcomes rename number to sequence_number;
alter table hooks_outcomes rename ending to terminal_state;
alter table hooks_pending rename timed to scheduled;
alter table hooks_pending rename alone to unbatched;
alter table hooks_pending rename sending to send_intent;
alter table hooks_queues rename fresh to ready_watermark;
alter table hooks_queues rename timed to scheduled_watermark;
alter table hooks_queues rename holder to lease_owner;
alter table hooks_queues rename touched to dirty;
alter table hooks_staged_deliveries rename number to sequence_number;
pragma writable_schema = off;

-- SQLite cannot rename an index.
drop index hooks_queues_by_holder;
create index hooks_queues_by_lease_owner on hooks_queues (lease_owner, dirty);
drop index hooks_tallies_by_tenant;
create index hooks_activity_by_tenant on hooks_activity (tenant) where tenant is not null;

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

alter table hooks_outcomes add url_version integer;
alter table hooks_pending add waiting_since integer;
alter table hooks_queues add due_computed_at integer not null default 0;
create index hooks_queues_by_computed_at on hooks_queues (due_computed_at) where due is not null;

alter table hooks_staged_deliveries add ordering_key integer;
alter table hooks_pending add ordering_key integer;
alter table hooks_pending add blocked_position integer;
create index hooks_pending_blocked on hooks_pending (endpoint, ordering_key, blocked_position)
    where blocked_position is not null;
alter table hooks_outbox add ordering_key text;
create table hooks_ordering_keys (
    sequence_number integer primary key,
    ordering_key    text not null
) strict;
drop view hooks_accepted;
create view hooks_accepted as
    select id, tenant, event_type, content_type, topics, idempotency_key, uid, payload, erased_at,
        (select ordering_key from hooks_ordering_keys k where k.sequence_number = e.sequence_number)
            as ordering_key
    from hooks_events e
    union all
    select id, tenant, event_type, content_type, topics, idempotency_key, uid, payload, null,
        ordering_key
    from hooks_outbox;

create table hooks_routings (
    sequence_number integer primary key,
    newest_endpoint integer not null,
    routing         text
) strict;

create table hooks_delivery_counts (
    endpoint     integer not null,
    first_prefix blob not null,
    last_prefix  blob not null,
    unfinished   integer not null,
    delivered    integer not null,
    failed       integer not null,
    primary key (endpoint, first_prefix)
) strict, without rowid;

-- Buckets of about 4,096 deliveries.
insert into hooks_delivery_counts
select endpoint, min(prefix), max(prefix), sum(unfinished), sum(delivered), sum(failed)
from (
    select endpoint, substr(event, 1, 5) as prefix, sum(terminal_state is null) as unfinished,
        sum(terminal_state is 0) as delivered, count(nullif(terminal_state, 0)) as failed,
        sum(count(*)) over (partition by endpoint order by substr(event, 1, 5)) / 4096 as bucket
    from (
        select endpoint, event, null as terminal_state from hooks_pending
        union all
        select endpoint, event, terminal_state from hooks_outcomes where terminal_state is not null
    )
    group by endpoint, prefix
)
group by endpoint, bucket;

create index hooks_outbox_by_tenant on hooks_outbox (tenant);

-- Version 1 did not store the retention. `null` says that it is unknown, so nothing is pruned
-- until a node is given one.
insert into hooks_documents (kind, owned, tenant, key, body)
select 'retention', 0, 0, cast('period' as blob), cast('null' as blob)
where exists (select 1 from hooks_tenants) or exists (select 1 from hooks_events);
