-- Reading and settling the deliveries of leased endpoints.
-- crates/hooks-postgres/src/queue/mod.rs explains the queue tables.

-- Returns a page of one queue for each entry of the parallel arrays. `_queues` are as in
-- `get_queue_kind`, and `request_index` starts at 1.
create function hooks.read_queues(
    _endpoints bigint[], _queues smallint[], _ordering_keys bigint[], _positions bigint[],
    _events uuid[], _limits bigint[], _reverse boolean[]
) returns table (
    request_index bigint, endpoint bigint, event uuid, "position" bigint, due_at bigint,
    payload_bytes integer, attempts integer, scheduled boolean, manual boolean, unbatched boolean,
    send_intent boolean, first_attempt_at bigint, waiting_since bigint, ordering_key bigint,
    blocked_position bigint
) language plpgsql as $$
begin
    if 0 = any (_queues) then
        perform hooks.flush_staged_deliveries(_endpoints);
    end if;
    return query
    select r.request_index, page.*
    from unnest(_endpoints, _queues, _positions, _events, _limits, _reverse)
            with ordinality
            r (endpoint, queue, position, event, row_limit, is_reverse, request_index),
        lateral (
            (
                select * from hooks.queued_deliveries p
                where not r.is_reverse and p.endpoint = r.endpoint and p.scheduled = (r.queue = 1)
                    and p.position >= 0 and (p.position, p.event) >= (r.position, r.event)
                order by p.position, p.event limit r.row_limit
            ) union all (
                select * from hooks.queued_deliveries p
                where r.is_reverse and p.endpoint = r.endpoint and p.scheduled = (r.queue = 1)
                    and p.position >= 0 and (p.position, p.event) >= (r.position, r.event)
                order by p.position desc, p.event desc limit r.row_limit
            )
        ) page
    where r.queue <> 2;
    if 2 <> all (_queues) then
        return;
    end if;

    return query
    select r.request_index, page.*
    from unnest(_endpoints, _queues, _ordering_keys, _positions, _events, _limits)
            with ordinality
            r (endpoint, queue, ordering_key, position, event, row_limit, request_index),
        lateral (
            (
                select * from hooks.queued_deliveries p
                where p.endpoint = r.endpoint and p.ordering_key = r.ordering_key
                    and p.blocked_position >= r.position
                    and (p.blocked_position > r.position or p.event >= r.event)
                order by p.blocked_position limit r.row_limit
            ) union all (
                select * from hooks.queued_deliveries p
                where r.ordering_key is null and p.endpoint = r.endpoint
                    and p.blocked_position is not null
                order by p.ordering_key, p.blocked_position limit r.row_limit
            )
        ) page
    where r.queue = 2;
end $$;

-- Checks the session of `_worker`, and blocks its eviction and any new epoch until this transaction
-- ends. Returns those of `_endpoints` that it has not leased: usually none.
create function hooks.check_fence(_worker uuid, _epoch bigint, _endpoints bigint[])
returns bigint[] language plpgsql as $$
begin
    perform from hooks.workers where id = _worker for key share;
    -- A separate statement, so that its snapshot is taken after the wait for the lock.
    if not found or (select epoch from hooks.workers where id = _worker) > _epoch then
        raise 'worker % was evicted, or epoch % is stale', _worker, _epoch using errcode = 'HK001';
    end if;
    return array(
        select e.id from (select distinct unnest(_endpoints) as id) e
        where (select lease_owner from hooks.queues where endpoint = e.id) is distinct from _worker
    );
end $$;

-- Saves the healths of leased endpoints. An unavailable endpoint also gets a new revision, so that
-- routing sees it.
create function hooks.save_healths(
    _endpoints bigint[], _tenants bigint[], _healths text[], _unavailable boolean[],
    _failures bigint[], _not_leased bigint[]
) returns void language plpgsql as $$
declare
    _update   record;
    _revision bigint;
begin
    perform from hooks.tenants where id = any (_tenants) order by id for no key update;
    for _update in
        select * from unnest(_endpoints, _tenants, _healths, _unavailable, _failures)
            u (endpoint, tenant, health, unavailable, failures)
        where u.endpoint <> all (_not_leased)
    loop
        update hooks.endpoints set health = _update.health, consecutive_failures = _update.failures
        where id = _update.endpoint and tenant = _update.tenant;
        if found and _update.unavailable then
            update hooks.tenants set revision = hooks.generate_revision(revision)
            where id = _update.tenant returning revision into _revision;
            update hooks.endpoints set revision = _revision where id = _update.endpoint;
        end if;
    end loop;
end $$;

-- Deletes each delivery that still has the given queue, position and attempt count. Returns its
-- payload size, or null if it does not. `_staged_bytes` has the sizes of only the staged ones.
create function hooks.dequeue_deliveries(
    _endpoints bigint[], _events uuid[], _queues smallint[], _positions bigint[],
    _attempts integer[], _not_leased bigint[],
    out _payload_bytes integer[], out _staged_bytes integer[]
) language plpgsql as $$
begin
    _staged_bytes := hooks.dequeue_staged_deliveries(_endpoints, _events, array(
        select case when queue = 0 and attempts = 0 and endpoint <> all (_not_leased)
            then position end
        from (
            select unnest(_endpoints) as endpoint, unnest(_queues) as queue,
                unnest(_positions) as position, unnest(_attempts) as attempts
        ) requested
    ));
    if array_position(_staged_bytes, null) is null then
        _payload_bytes := _staged_bytes;
        return;
    end if;

    -- A separate statement, to see deliveries that were flushed during the wait for the lock.
    with deleted as (
        delete from hooks.queued_deliveries p
        using (
            select generate_series(1, cardinality(_endpoints)) as request_index,
                unnest(_staged_bytes) as staged_bytes, unnest(_endpoints) as endpoint,
                unnest(_events) as event, unnest(_queues) as queue,
                unnest(_positions) as position, unnest(_attempts) as attempts
        ) a, lateral (
            select ctid as row_id from hooks.queued_deliveries
            where endpoint = a.endpoint and event = a.event
                and hooks.get_queue_kind(scheduled, blocked_position) = a.queue
                and coalesce(blocked_position, position) = a.position and attempts = a.attempts
            offset 0
        ) existing
        where p.ctid = existing.row_id and a.staged_bytes is null
            and a.endpoint <> all (_not_leased)
        returning a.request_index, p.payload_bytes
    )
    select array_agg(coalesce(payload_bytes, staged_bytes) order by request_index)
    into _payload_bytes
    from (
        select generate_series(1, cardinality(_endpoints)) as request_index,
            unnest(_staged_bytes) as staged_bytes
    ) requested full join deleted using (request_index);
end $$;

-- Returns the `history.status_class` of a delivery. `_terminal_state` is null if it is unfinished.
create function hooks.get_status_class(_terminal_state smallint)
returns integer language sql immutable
return case when _terminal_state is null then 0 when _terminal_state = 0 then 1 else 2 end;

-- Deletes deliveries from their queues, inserts the unfinished ones again, and writes history.
-- Returns an entry for each settlement, which is null if it did not apply.
--
-- The arrays before `_health_endpoints` are parallel, and an all-null one may be empty. An
-- unfinished delivery with a null position gets a new sequence number. `_minutes` has the start of
-- the minute whose activity each settlement counts towards, or null. `_blocked_keys` has the
-- ordering key of each delivery that is blocked before or after, and `_ordering_keys` that of each
-- that remains unfinished.
create function hooks.settle(
    _worker uuid, _epoch bigint,
    _endpoints bigint[], _events uuid[],
    _expected_queues smallint[], _expected_positions bigint[], _expected_attempts integer[],
    _attempts integer[], _terminal_states smallint[], _ended_at bigint[],
    _blocked_keys bigint[], _ordering_keys bigint[],
    _queues smallint[], _positions bigint[], _due_at bigint[], _first_attempt_at bigint[],
    _waiting_since bigint[], _manual boolean[], _unbatched boolean[], _send_intents boolean[],
    _attempt_ids uuid[], _attempted_at bigint[], _durations bigint[], _outcomes smallint[],
    _succeeded boolean[], _attempt_manual boolean[], _retry_after bytea[], _locations bytea[],
    _bodies bytea[], _url_versions integer[], _minutes bigint[],
    _health_endpoints bigint[], _health_tenants bigint[], _healths text[], _unavailable boolean[],
    _failures bigint[]
) returns integer[] language plpgsql as $$
declare
    _not_leased    bigint[];
    _payload_bytes integer[];
    _staged_bytes  integer[];
    _heads         hooks.head_change[];
begin
    perform hooks.begin_write();
    _not_leased := hooks.check_fence(_worker, _epoch, _endpoints || _health_endpoints);
    if cardinality(_blocked_keys) > 0 then
        perform hooks.lock_blocked_queues(array(
            select endpoint from unnest(_endpoints, _blocked_keys) s (endpoint, ordering_key)
            where ordering_key is not null
        ), true);
        _heads := array(
            select h from unnest(
                hooks.find_changing_heads(_endpoints, _blocked_keys, _expected_positions)) h
            where h.endpoint <> all (_not_leased)
        );
    end if;
    select * into _payload_bytes, _staged_bytes from hooks.dequeue_deliveries(
        _endpoints, _events, _expected_queues, _expected_positions, _expected_attempts,
        _not_leased);

    insert into hooks.queued_deliveries (
        endpoint, event, scheduled, position, due_at, payload_bytes, attempts, first_attempt_at,
        waiting_since, manual, unbatched, send_intent, ordering_key, blocked_position
    )
    select endpoint, event, queue <> 0,
        case when queue = 2 then -1 else coalesce(position, nextval('hooks.sequence_numbers')) end,
        due_at, payload_bytes, attempts, first_attempt_at, waiting_since, manual, unbatched, send_intent,
        case when queue = 2 then coalesce(ordering_key, 0) else ordering_key end,
        case when queue = 2 then position end
    from (
        select unnest(_payload_bytes) as payload_bytes, unnest(_endpoints) as endpoint,
            unnest(_events) as event, unnest(_attempts) as attempts,
            unnest(_queues) as queue, unnest(_positions) as position,
            unnest(_due_at) as due_at, unnest(_first_attempt_at) as first_attempt_at,
            unnest(_manual) as manual, unnest(_unbatched) as unbatched,
            unnest(_send_intents) as send_intent, unnest(_waiting_since) as waiting_since,
            unnest(_ordering_keys) as ordering_key
        where cardinality(_queues) > 0
    ) s
    where payload_bytes is not null and queue is not null;
    if _heads is not null then
        perform hooks.advance_heads(_heads);
    end if;

    insert into hooks.history (
        endpoint, event, attempts, status_class, terminal_state, ended_at, attempt, attempted_at,
        duration, outcome, succeeded, manual, retry_after, location, body, url_version
    )
    select endpoint, event, attempts,
        hooks.get_status_class(terminal_state), terminal_state, ended_at, attempt, attempted_at,
        duration, outcome, succeeded, manual, retry_after, location, body, url_version
    from (
        select unnest(_payload_bytes) as payload_bytes, unnest(_endpoints) as endpoint,
            unnest(_events) as event, unnest(_attempts) as attempts,
            unnest(_terminal_states) as terminal_state, unnest(_ended_at) as ended_at,
            unnest(_attempt_ids) as attempt, unnest(_attempted_at) as attempted_at,
            unnest(_durations) as duration, unnest(_outcomes) as outcome,
            unnest(_succeeded) as succeeded, unnest(_attempt_manual) as manual,
            unnest(_retry_after) as retry_after, unnest(_locations) as location,
            unnest(_bodies) as body, unnest(_url_versions) as url_version
    ) s
    where payload_bytes is not null and (attempt is not null or terminal_state is not null);

    perform hooks.record_stat_changes(array(
        -- A staged delivery was not counted as unfinished.
        select row(
            endpoint, hooks.decode_id_prefix(prefix), count(staged_bytes) - count(terminal_state),
            count(*) filter (where terminal_state = 0), count(*) filter (where terminal_state > 0),
            minute, count(*) filter (where not succeeded)
        )::hooks.stat_change
        from (
            select unnest(_payload_bytes) as payload_bytes, unnest(_staged_bytes) as staged_bytes,
                unnest(_endpoints) as endpoint, unnest(_events) as event,
                unnest(_terminal_states) as terminal_state, unnest(_minutes) as minute,
                unnest(_succeeded) as succeeded
        ) s, lateral (select hooks.get_id_prefix_bytes(event)) p (prefix)
        where payload_bytes is not null
        group by endpoint, prefix, minute
    ));

    -- Last, to minimize the time for which tenants are locked.
    if cardinality(_health_endpoints) > 0 then
        perform hooks.save_healths(
            _health_endpoints, _health_tenants, _healths, _unavailable, _failures, _not_leased);
    end if;
    return _payload_bytes;
end $$;
