-- Queue changes, and their way into `queues` or to a lease owner.
-- crates/hooks-postgres/src/queue/mod.rs explains the queue tables.

-- Sets the `changed` flag of `_endpoints`, so that their current or next lease owner reloads them.
create function hooks.invalidate_endpoints(_tenant bigint, _revision bigint, _endpoints bigint[])
returns void language plpgsql as $$
declare
    _dimensions constant integer[] := array[cardinality(_endpoints)];
begin
    insert into hooks.queue_changes (endpoints, tenants, revisions)
    select _endpoints, array_fill(_tenant, _dimensions), array_fill(_revision, _dimensions)
    where cardinality(_endpoints) > 0;
end $$;

-- Invalidates removed `_endpoints` and makes them due now, so that a worker ends their deliveries.
create function hooks.schedule_removed_endpoints(
    _tenant bigint, _revision bigint, _endpoints bigint[]
) returns void language plpgsql as $$
declare
    _dimensions constant integer[] := array[cardinality(_endpoints)];
begin
    perform hooks.invalidate_endpoints(_tenant, _revision, _endpoints);
    insert into hooks.queue_changes (endpoints, tenants, revisions, scheduled_watermarks) values (
        _endpoints, array_fill(_tenant, _dimensions), array_fill(_revision, _dimensions),
        array_fill(0, _dimensions)
    );
end $$;

-- Returns the time from which an unleased endpoint may be leased.
create function hooks.compute_due_at(
    _ready_watermark bigint, _scheduled_watermark bigint, _not_before bigint, _now bigint
) returns bigint language sql immutable
return greatest(
    _not_before, least(case when _ready_watermark is not null then _now end, _scheduled_watermark));

-- Returns the cursor, or one at the start if it is missing or was written by another server.
create function hooks.read_queue_change_cursor()
returns hooks.queue_change_cursor language plpgsql stable as $$
declare
    _cursor hooks.queue_change_cursor;
begin
    select * into _cursor from hooks.queue_change_cursor order by next_xact desc limit 1;
    if _cursor.server_started is distinct from pg_postmaster_start_time() then
        _cursor.next_xact := '0';
        _cursor.open_xacts := '{}';
    end if;
    return _cursor;
end $$;

-- The functions below run under `lock_queues`.

-- Deletes a batch of queue changes, and merges them into one update for each endpoint. `has_more`
-- is true if the batch was full.
create function hooks.take_queue_changes(
    _max_sequence_number bigint, out updates hooks.endpoint_update[], out has_more boolean
) language plpgsql as $$
declare
    _batch_size  constant integer := 1000;
    _snapshot    constant pg_snapshot := pg_current_snapshot();
    _cursor      constant hooks.queue_change_cursor := hooks.read_queue_change_cursor();
    _taken_count bigint;
    _next_xact   xid8;
begin
    perform hooks.flush_staged_deliveries();
    with taken as (
        delete from hooks.queue_changes where ctid = any (array(
            select ctid from hooks.queue_changes where xact = any (_cursor.open_xacts)
            union all
            select ctid from hooks.queue_changes where xact >= _cursor.next_xact
            limit _batch_size
        ))
        returning *
    ), entries as (
        select unnest(endpoints) as endpoint, unnest(tenants) as tenant,
            unnest(revisions) as revision, unnest(ready_watermarks) as ready,
            unnest(scheduled_watermarks) as scheduled
        from taken
    ), merged as (
        select endpoint, min(tenant) as tenant, min(ready) as ready, min(scheduled) as scheduled,
            min(revision) filter (where coalesce(ready, scheduled) is not null) as routed_revision,
            max(revision) filter (where coalesce(ready, scheduled) is null) as invalidated_revision
        from entries group by endpoint
    )
    select (select count(*) from taken), array(
        select row(
            m.endpoint, m.tenant, m.ready, m.scheduled,
            -- An invalidation applies only if the endpoint had work before it.
            m.invalidated_revision is not null
                and (q.endpoint is not null or m.routed_revision < m.invalidated_revision),
            q.lease_owner
        )::hooks.endpoint_update
        from merged m left join lateral (
            select endpoint, lease_owner from hooks.queues where endpoint = m.endpoint offset 0
        ) q on true
        where q.endpoint is not null or m.routed_revision is not null
    )
    into _taken_count, updates;

    has_more := _taken_count = _batch_size;
    -- A new sequence number with no queue change means dead rows in `staged_deliveries`.
    if (_taken_count > 0 or _max_sequence_number > _cursor.max_sequence_number) and not has_more then
        -- After a crash, transaction ids above this transaction's may be issued again.
        _next_xact := least(pg_snapshot_xmax(_snapshot), pg_current_xact_id());
        delete from hooks.queue_change_cursor
        where ctid = (select ctid from hooks.queue_change_cursor order by next_xact desc limit 1);
        insert into hooks.queue_change_cursor (
            next_xact, open_xacts, max_sequence_number, server_started
        ) values (
            _next_xact,
            array(select xact from pg_snapshot_xip(_snapshot) xact where xact < _next_xact),
            _max_sequence_number,
            pg_postmaster_start_time()
        );
    end if;
end $$;

-- Stores `_updates` for their lease owners, in one row for each owner.
create function hooks.put_worker_updates(_updates hooks.endpoint_update[])
returns void language plpgsql as $$
begin
    insert into hooks.worker_updates (lease_owner, updates)
    select u.lease_owner, array_agg(u) from unnest(_updates) u group by u.lease_owner;
end $$;

-- Deletes and returns the updates that were stored for `_worker`. An endpoint may have several.
create function hooks.take_worker_updates(_worker uuid)
returns hooks.endpoint_update[] language plpgsql as $$
declare
    _cursor  record;
    _updates hooks.endpoint_update[];
begin
    select ctid, id into _cursor from hooks.worker_updates
    where lease_owner = _worker and updates is null order by id desc limit 1;
    with taken as (
        delete from hooks.worker_updates
        where lease_owner = _worker and updates is not null and id > coalesce(_cursor.id, 0)
        returning updates
    )
    select array(select unnest(updates) from taken) into _updates;
    if cardinality(_updates) > 0 then
        delete from hooks.worker_updates where ctid = _cursor.ctid;
        insert into hooks.worker_updates (lease_owner) values (_worker);
    end if;
    return _updates;
end $$;

-- Merges `_updates` into `queues`, and returns the earliest `due_at` that it wrote. An unleased
-- endpoint's `due_at` never increases, so it keeps its priority.
create function hooks.merge_into_queues(
    _updates hooks.endpoint_update[], _now bigint, out min_due_at bigint
) language plpgsql as $$
begin
    with merged as (
        insert into hooks.queues as q (
            endpoint, tenant, ready_watermark, scheduled_watermark, changed, due_at, due_computed_at
        )
        select u.endpoint, min(u.tenant), min(u.ready_watermark), min(s.watermark),
            bool_or(u.changed),
            hooks.compute_due_at(min(u.ready_watermark), min(s.watermark), 0, _now), _now
        from unnest(_updates) u, lateral (
            -- An endpoint that was changed may no longer be ordered.
            select case when u.changed and hooks.has_blocked_deliveries(u.endpoint) then 0
                else u.scheduled_watermark end
        ) s (watermark)
        group by u.endpoint
        on conflict (endpoint) do update set
            ready_watermark = least(q.ready_watermark, excluded.ready_watermark),
            scheduled_watermark = least(q.scheduled_watermark, excluded.scheduled_watermark),
            changed = q.changed or excluded.changed,
            not_before = case when excluded.changed then 0 else q.not_before end,
            due_computed_at = greatest(q.due_computed_at, _now),
            due_at = case when q.lease_owner is null then least(q.due_at, hooks.compute_due_at(
                least(q.ready_watermark, excluded.ready_watermark),
                least(q.scheduled_watermark, excluded.scheduled_watermark),
                case when excluded.changed then 0 else q.not_before end, _now
            )) end
        where excluded.changed
            or least(q.ready_watermark, excluded.ready_watermark) is distinct from q.ready_watermark
            or least(q.scheduled_watermark, excluded.scheduled_watermark)
                is distinct from q.scheduled_watermark
        returning q.due_at
    )
    select min(due_at) into min_due_at from merged;
end $$;
