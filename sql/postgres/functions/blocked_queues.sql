-- The blocked queues of ordered endpoints: the rows of `queued_deliveries` with a `blocked_position`.
--
-- The head of each is also in the scheduled queue, at its `QueuedDelivery::get_scheduled_key`.
-- The other rows have position -1, which `queued_deliveries_in_order` omits. A transaction that may
-- change a head calls `lock_blocked_queues` before it locks any row, and ends with `advance_heads`.

-- Computes `OrderingKeyHash`. The conformance suite compares the two.
create function hooks.hash_ordering_key(_key text) returns bigint language sql stable strict
return ('x' || encode(substr(sha256(convert_to(_key, 'UTF8')), 1, 8), 'hex'))::bit(64)::bigint | 1;

-- Returns the `QueueKind` of a row: 0 ready, 1 scheduled, 2 blocked.
create function hooks.get_queue_kind(_scheduled boolean, _blocked_position bigint)
returns integer language sql immutable
return case when _blocked_position is null then _scheduled::integer else 2 end;

-- Without this lock, a cancellation could remove a head while a settlement adds a row behind it,
-- and neither would see that the queue has no head. Settlements take it shared, because an endpoint
-- has one lease owner. Endpoints share 64 locks, since the server's lock table is small.
create function hooks.lock_blocked_queues(_endpoints bigint[], _is_shared boolean)
returns void language plpgsql as $$
declare
    _key integer;
begin
    for _key in select distinct 64 + (endpoint & 63) from unnest(_endpoints) endpoint order by 1 loop
        if _is_shared then
            perform pg_advisory_xact_lock_shared(1752133483, _key);
        else
            perform hooks.acquire_lock(_key);
        end if;
    end loop;
end $$;

-- Takes the rows that are about to enter or leave blocked queues, in parallel arrays. Returns the
-- queues whose head that may change. Scans start at those rows, and so skip older dead ones.
create function hooks.find_changing_heads(
    _endpoints bigint[], _ordering_keys bigint[], _positions bigint[]
) returns hooks.head_change[] language plpgsql as $$
begin
    return array(
        select row(
            c.endpoint, c.ordering_key, c.position, case when next.position >= 0 then next.event end
        )::hooks.head_change
        from (
            select endpoint, ordering_key, min(position) as position
            from unnest(_endpoints, _ordering_keys, _positions) r (endpoint, ordering_key, position)
            where ordering_key is not null group by endpoint, ordering_key
        ) c left join lateral (
            select p.position, p.event from hooks.queued_deliveries p
            where p.endpoint = c.endpoint and p.ordering_key = c.ordering_key
                and p.blocked_position >= c.position
            order by p.blocked_position limit 1
        ) next on true
        where next.position >= 0 or (
            select p.blocked_position from hooks.queued_deliveries p
            where p.endpoint = c.endpoint and p.ordering_key = c.ordering_key
                and p.blocked_position < c.position
            order by p.blocked_position desc limit 1
        ) is null
    );
end $$;

-- Makes the first row of each queue in `_changes` its only head, and lowers the scheduled watermark
-- for each new head.
create function hooks.advance_heads(_changes hooks.head_change[])
returns void language plpgsql as $$
begin
    if coalesce(cardinality(_changes), 0) = 0 then
        return;
    end if;
    with first_rows as (
        select c.endpoint, c.old_head, f.* from unnest(_changes) c, lateral (
            select p.ctid as row_id, p.event, p.position from hooks.queued_deliveries p
            where p.endpoint = c.endpoint and p.ordering_key = c.ordering_key
                and p.blocked_position >= c.min_position
            order by p.blocked_position limit 1
        ) f
    ), demoted as (
        update hooks.queued_deliveries set position = -1 where ctid = any (array(
            select o.ctid from first_rows f, lateral (
                select ctid, position, blocked_position from hooks.queued_deliveries
                where endpoint = f.endpoint and event = f.old_head offset 0
            ) o
            where f.old_head <> f.event and o.blocked_position is not null and o.position >= 0
        ))
    ), promoted as (
        update hooks.queued_deliveries
        set position = case when attempts = 0 and not manual then 0 else due_at end
        where ctid = any (array(select row_id from first_rows where position < 0))
        returning endpoint, event, position
    )
    insert into hooks.queue_changes (endpoints, tenants, revisions, scheduled_watermarks)
    select array_agg(endpoint),
        array_agg(coalesce((select tenant from hooks.events where id = heads.event), 0)),
        array_agg(0::bigint), array_agg(position)
    from (
        select endpoint, (array_agg(event))[1] as event, min(position) as position
        from promoted group by endpoint
    ) heads
    having count(*) > 0;
end $$;

-- Returns whether `_endpoint` has a blocked delivery.
create function hooks.has_blocked_deliveries(_endpoint bigint)
returns boolean language plpgsql stable as $$
begin
    perform from hooks.queued_deliveries where endpoint = _endpoint and blocked_position is not null
    order by ordering_key, blocked_position limit 1;
    return found;
end $$;
