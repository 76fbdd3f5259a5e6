-- Requeueing and cancelling deliveries. Each function returns the events that it applied to.
--
-- A settlement locks rows of `queued_deliveries` in any order, so waiting for one could deadlock.
-- These functions skip locked rows.

-- Makes the deliveries of `_events` to `_endpoint` due at `_due_at`. The parallel arrays give the
-- state that each must still have: `_waiting`, ended at `_ended_at`, or, with neither, absent.
create function hooks.requeue_deliveries(
    _tenant bigint, _endpoint bigint,
    _events uuid[], _due_at bigint[], _waiting_since bigint[], _waiting boolean[], _ended_at bigint[]
) returns uuid[] language plpgsql as $$
declare
    _revision constant bigint := coalesce((select revision from hooks.tenants where id = _tenant), 0);
    _applied         uuid[];
    _watermark       bigint;
    _has_rescheduled boolean;
    _changes         hooks.stat_change[];
begin
    perform hooks.begin_write();
    perform hooks.lock_blocked_queues(array[_endpoint], false) where true = any (_waiting);
    perform hooks.flush_staged_deliveries(array[_endpoint]);
    -- Excludes pruning and other replays. The next statement sees what they committed.
    perform from hooks.events where id = any (_events) order by id for no key update;

    with requested as (
        select *
        from unnest(_events, _due_at, _waiting_since, _waiting, _ended_at)
            a (event, due_at, waiting_since, waiting, ended_at),
        lateral (
            select ctid as event_row_id, tenant, octet_length(payload) as payload_bytes,
                hooks.hash_ordering_key(ordering_key) as ordering_key
            from hooks.events where id = a.event offset 0
        ) e
        where e.tenant = _tenant
    ), rescheduled as (
        update hooks.queued_deliveries p
        set position = case when p.scheduled and p.position >= 0 then a.due_at else p.position end,
            due_at = a.due_at, waiting_since = a.waiting_since, attempts = 0,
            first_attempt_at = null, manual = true, unbatched = false
        from requested a, lateral (
            select ctid as row_id from hooks.queued_deliveries
            where endpoint = _endpoint and event = a.event and due_at > a.due_at and not send_intent
            for update skip locked
        ) existing
        where a.waiting and p.ctid = existing.row_id
        returning a.event, a.due_at
    ), routed as (
        update hooks.events e
        set endpoints = array(select unnest(e.endpoints || _endpoint) order by 1)
        from requested a
        where not a.waiting and a.ended_at is null and e.ctid = a.event_row_id
            and _endpoint <> all (e.endpoints)
        returning a.event, a.due_at, a.waiting_since, a.payload_bytes, a.ordering_key
    ), ended as (
        select a.event, a.due_at, a.waiting_since, a.payload_bytes, a.ordering_key, h.row_id,
            h.attempt, h.status_class
        from requested a, lateral (
            select ctid as row_id, attempt, status_class, ended_at from hooks.history
            where endpoint = _endpoint and status_class = any ('{1, 2}') and event = a.event
            offset 0
        ) h
        where h.ended_at = a.ended_at
    ), deleted as (
        delete from hooks.history
        where ctid = any (array(select row_id from ended where attempt is null))
    ), reopened as (
        -- A row that also records an attempt is kept, without its terminal state.
        update hooks.history set status_class = 0, terminal_state = null, ended_at = null
        where ctid = any (array(select row_id from ended where attempt is not null))
    ), queued as (
        insert into hooks.queued_deliveries (
            endpoint, event, scheduled, position, due_at, waiting_since, payload_bytes, ordering_key,
            manual
        )
        select _endpoint, event, true, due_at, due_at, waiting_since, payload_bytes, ordering_key, true
        from (
            table routed
            union all select event, due_at, waiting_since, payload_bytes, ordering_key from ended
        ) new_rows
        returning event, due_at
    )
    select coalesce(array_agg(event), '{}'), min(due_at), exists (table rescheduled), array(
        select hooks.build_stat_change(_endpoint, event, null, 0) from routed
        union all
        select hooks.build_stat_change(_endpoint, event, status_class, 0) from ended
    )
    into _applied, _watermark, _has_rescheduled, _changes
    from (table rescheduled union all table queued) applied;

    perform hooks.record_stat_changes(_changes);
    insert into hooks.queue_changes (endpoints, tenants, revisions, scheduled_watermarks)
    select array[_endpoint], array[_tenant], array[_revision], array[_watermark]
    where _watermark is not null;
    if _has_rescheduled then
        perform hooks.invalidate_endpoints(_tenant, _revision, array[_endpoint]);
    end if;
    return _applied;
end $$;

-- Ends the deliveries of `_events` to `_endpoint`, except those with a send intent.
create function hooks.cancel_deliveries(
    _tenant bigint, _endpoint bigint, _events uuid[], _terminal_state smallint, _now bigint
) returns uuid[] language plpgsql as $$
declare
    _row_ids tid[];
    _applied uuid[];
    _heads   hooks.head_change[];
begin
    perform hooks.lock_blocked_queues(array[_endpoint], false);
    perform hooks.flush_staged_deliveries(array[_endpoint]);
    _row_ids := array(
        select p.ctid from unnest(_events) event_id, lateral (
            select ctid from hooks.queued_deliveries
            where endpoint = _endpoint and event = event_id and not send_intent
            for update skip locked
        ) p
    );
    with deleted as (
        delete from hooks.queued_deliveries where ctid = any (_row_ids) returning *
    ), inserted as (
        insert into hooks.history (endpoint, event, attempts, status_class, terminal_state, ended_at)
        select _endpoint, event, attempts, 2, _terminal_state, _now from deleted
    )
    select array(select event from deleted), array(
        select row(endpoint, ordering_key, blocked_position, null)::hooks.head_change from deleted
        where blocked_position is not null and position >= 0
    )
    into _applied, _heads;
    perform hooks.advance_heads(_heads);
    perform hooks.record_stat_changes(array(
        select hooks.build_stat_change(_endpoint, event, 0, 2) from unnest(_applied) event
    ));
    perform hooks.invalidate_endpoints(id, revision, array[_endpoint])
    from hooks.tenants where id = _tenant and cardinality(_applied) > 0;
    return _applied;
end $$;
