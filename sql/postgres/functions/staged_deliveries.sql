-- Most deliveries end within milliseconds, and never need their two index entries in
-- `queued_deliveries`. So on the node of the only worker, `append` writes all its deliveries as one
-- row of `staged_deliveries`, with no queue change. Those that no settlement ends in time are
-- flushed: moved to their queues by `enqueue_deliveries`.
--
-- Only this file removes rows. A function elsewhere that needs every unfinished delivery either
-- calls `flush_staged_deliveries` first or, if it must not write, reads `live_staged_deliveries`.

-- A lease call flushes every row, so `queue_change_cursor` skips this table's dead rows too.
create view hooks.live_staged_deliveries as
    select s.* from hooks.read_queue_change_cursor() c, lateral (
        select ctid as row_id, events from hooks.staged_deliveries where xact = any (c.open_xacts)
        union all
        select ctid, events from hooks.staged_deliveries where xact >= c.next_xact
    ) s;

-- Deletes and returns all staged deliveries. The caller must end, enqueue or restage each.
create function hooks.take_staged_deliveries() returns hooks.routed_event[] language plpgsql as $$
declare
    _events hooks.routed_event[];
begin
    perform hooks.acquire_lock(3);
    with taken as (
        delete from hooks.staged_deliveries
        where ctid = any (array(select row_id from hooks.live_staged_deliveries))
        returning events
    )
    select array(select unnest(events) from taken) into _events;
    return _events;
end $$;

-- Flushes the events that are routed to any of `_endpoints`, or all events if that is null.
create function hooks.flush_staged_deliveries(_endpoints bigint[] default null)
returns void language plpgsql as $$
declare
    _matching  hooks.routed_event[];
    _remaining hooks.routed_event[];
begin
    -- Unlike `&&`, `in` hashes the endpoints.
    perform from (
        select unnest(e.endpoints) as endpoint from hooks.live_staged_deliveries, unnest(events) e
    ) staged
    where _endpoints is null or endpoint in (select unnest(_endpoints)) limit 1;
    if not found then
        return;
    end if;
    select array_agg(e) filter (where is_match), array_agg(e) filter (where not is_match)
    into _matching, _remaining
    from unnest(hooks.take_staged_deliveries()) e, lateral (
        select bool_or(_endpoints is null or endpoint in (select unnest(_endpoints)))
        from unnest(e.endpoints) endpoint
    ) m (is_match);
    perform hooks.enqueue_deliveries(_matching);
    insert into hooks.staged_deliveries (events) select _remaining where _remaining is not null;
end $$;

-- Removes the deliveries in the parallel arrays from staging. Returns the payload size of each, or
-- null if it is not staged at that position.
create function hooks.dequeue_staged_deliveries(
    _endpoints bigint[], _events uuid[], _positions bigint[]
) returns integer[] language plpgsql as $$
declare
    _payload_bytes integer[];
    _remaining     hooks.routed_event[];
begin
    if not exists (select from hooks.live_staged_deliveries) then
        return array_fill(null::integer, array[cardinality(_endpoints)]);
    end if;
    select array_agg(payload_bytes order by request_index) filter (where request_index is not null),
        array_agg(
            row(
                event, tenant, revision, false, position, due_at, payload_bytes, array[endpoint],
                ordering_key
            )::hooks.routed_event
        ) filter (where request_index is null)
    into _payload_bytes, _remaining
    from (
        select generate_series(1, cardinality(_endpoints)) as request_index,
            unnest(_endpoints) as endpoint, unnest(_events) as event, unnest(_positions) as position
    ) requested full join (
        select unnest(endpoints) as endpoint, event, tenant, revision, position, due_at,
            payload_bytes, ordering_key
        from unnest(hooks.take_staged_deliveries())
    ) staged using (endpoint, event, position);

    -- The next settlement will probably end the remaining ones. To bound the cost of rewriting them,
    -- restage no more than this call settles.
    if cardinality(_remaining) <= cardinality(_endpoints) then
        insert into hooks.staged_deliveries (events) values (_remaining);
    elsif _remaining is not null then
        perform hooks.enqueue_deliveries(_remaining);
    end if;
    return _payload_bytes;
end $$;
