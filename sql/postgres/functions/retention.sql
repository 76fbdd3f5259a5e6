-- Removing old events, and erasing payloads.

-- Lists the events that one pruning step examines. `stopped_at` is the last of them if they used up
-- `_budget`, and otherwise null.
create function hooks.list_prune_candidates(
    _tenant bigint, _from uuid, _before uuid, _budget bigint, out ids uuid[], out stopped_at uuid
) language plpgsql stable as $$
declare
    _event record;
begin
    ids := '{}';
    for _event in
        select id, 1 + cardinality(endpoints) + octet_length(payload) / 4096 as cost
        from (
            (
                select id, endpoints, payload from hooks.events
                where _tenant is null and id >= _from and id < _before order by id
            ) union all (
                -- With `tenant = _tenant`, the planner could scan the primary key and filter.
                select id, endpoints, payload from hooks.events
                where _tenant is not null and tenant = any (array[_tenant])
                    and id >= _from and id < _before
                order by tenant, id
            )
        ) e
    loop
        ids := ids || _event.id;
        _budget := _budget - _event.cost;
        if _budget <= 0 then
            stopped_at := _event.id;
            return;
        end if;
    end loop;
end $$;

-- Deletes the events whose deliveries had all ended by `_ended_by`, with their history and keys.
--
-- A transaction that adds an unfinished delivery to a stored event locks the event's row. So after
-- this function has locked that row, a new statement sees every delivery of the event.
create function hooks.prune_events(
    _tenant bigint, _from uuid, _before uuid, _ended_by bigint, _abandon_unfinished boolean,
    _budget bigint,
    out removed_count bigint, out kept_count bigint, out earliest_end bigint, out stopped_at uuid
) language plpgsql as $$
declare
    _ids     uuid[];
    _locked  tid[];
    _changes hooks.stat_change[];
begin
    perform hooks.begin_write();
    if _abandon_unfinished then
        perform hooks.flush_staged_deliveries();
    end if;
    select * into _ids, stopped_at from hooks.list_prune_candidates(_tenant, _from, _before, _budget);
    _locked := array(select ctid from hooks.events where id = any (_ids) for update skip locked);
    if _abandon_unfinished then
        with abandoned as (
            delete from hooks.queued_deliveries where ctid = any (array(
                select p.ctid from hooks.events e, lateral (
                    select ctid from hooks.queued_deliveries
                    where endpoint = any (e.endpoints) and event = e.id for update skip locked
                ) p
                where e.ctid = any (_locked)
            ))
            returning endpoint, event
        )
        select array(select hooks.build_stat_change(endpoint, event, 0, null) from abandoned)
        into _changes;
    end if;

    with finished as materialized (
        select e.ctid as row_id, e.tenant, e.idempotency_key, e.uid, h.row_ids as history,
            greatest(e.created_at, h.ended_at) as ended_at
        from hooks.events e, lateral (
            select array_agg(h.ctid) as row_ids, max(h.ended_at) as ended_at
            from unnest(e.endpoints) routed, lateral (
                select ctid, ended_at from hooks.history
                where endpoint = routed and status_class = any ('{0, 1, 2}') and event = e.id
                offset 0
            ) h
        ) h
        where e.ctid = any (_locked) and not exists (
            select from hooks.queued_deliveries
            where endpoint = any (e.endpoints) and event = e.id offset 0
        ) and e.id not in (select a.event from hooks.live_staged_deliveries, unnest(events) a)
    ), expired as (
        select * from finished where ended_at <= _ended_by
    ), deleted_events as (
        delete from hooks.events where ctid = any (array(select row_id from expired))
    ), deleted_history as (
        delete from hooks.history where ctid = any (array(select unnest(history) from expired))
        returning endpoint, event, status_class
    ), deleted_keys as (
        delete from hooks.event_keys where ctid = any (array(
            select reserved.ctid
            from expired e,
                lateral (values (false, e.idempotency_key), (true, e.uid)) k (is_uid, key),
                lateral (
                    select ctid from hooks.event_keys
                    where tenant = e.tenant and is_uid = k.is_uid and key = k.key offset 0
                ) reserved
            where k.key is not null
        ))
    )
    select count(*) filter (where ended_at <= _ended_by),
        min(ended_at) filter (where ended_at > _ended_by),
        _changes || array(
            select hooks.build_stat_change(endpoint, event, status_class, null) from deleted_history
            where status_class <> 0
        )
    into removed_count, earliest_end, _changes from finished;

    perform hooks.record_stat_changes(_changes);
    -- Merge immediately, so that no bucket outlives the last of its events.
    if cardinality(_changes) > 0 then
        perform hooks.merge_stat_changes();
    end if;

    kept_count := cardinality(_ids) - removed_count;
    -- An event that another transaction has locked may be prunable right afterwards.
    if cardinality(_locked) < cardinality(_ids) then
        earliest_end := _ended_by;
    end if;
end $$;

-- Empties the payload of `_event`, and cancels its deliveries. Returns null if `_tenant` has no such
-- event, and otherwise whether all its deliveries have ended. Waiting for one that a settlement has
-- locked could deadlock, so the caller retries.
create function hooks.erase_payload(
    _tenant bigint, _event uuid, _now bigint, _terminal_state smallint
) returns boolean language plpgsql as $$
declare
    _endpoints bigint[];
    _cancelled bigint[];
    _heads     hooks.head_change[];
begin
    perform hooks.begin_write();
    perform hooks.lock_blocked_queues(endpoints, false) from hooks.events
    where id = _event and tenant + 0 = _tenant;
    perform hooks.flush_staged_deliveries();
    -- The lock that `prune_events` takes, which is stronger than the update's. `+ 0` forces the
    -- primary key.
    select endpoints into _endpoints from hooks.events
    where id = _event and tenant + 0 = _tenant for update;
    if not found then
        return null;
    end if;
    update hooks.events set payload = '', erased_at = _now where id = _event and erased_at is null;
    update hooks.history set body = null where ctid = any (array(
        select h.ctid from unnest(_endpoints) routed, unnest('{0, 1, 2}'::smallint[]) class,
            lateral (
                select ctid, outcome, body from hooks.history
                where endpoint = routed and status_class = class and event = _event offset 0
            ) h
        where h.outcome >= 100 and h.body is not null
    ));

    with deleted as (
        delete from hooks.queued_deliveries where ctid = any (array(
            select ctid from hooks.queued_deliveries
            where endpoint = any (_endpoints) and event = _event for update skip locked
        ))
        returning *
    ), inserted as (
        insert into hooks.history (endpoint, event, attempts, status_class, terminal_state, ended_at)
        select endpoint, _event, attempts, 2, _terminal_state, _now from deleted
    )
    select (select array_agg(endpoint) from deleted), array(
        select row(endpoint, ordering_key, blocked_position, null)::hooks.head_change from deleted
        where blocked_position is not null and position >= 0
    )
    into _cancelled, _heads;
    perform hooks.advance_heads(_heads);
    perform hooks.record_stat_changes(array(
        select hooks.build_stat_change(endpoint, _event, 0, 2) from unnest(_cancelled) endpoint
    ));

    -- `revision + 1` is above the revision by which any of these deliveries was routed.
    perform hooks.invalidate_endpoints(_tenant, revision + 1, _cancelled) from hooks.tenants
    where id = _tenant and _cancelled is not null;
    return not exists (
        select from hooks.queued_deliveries where endpoint = any (_endpoints) and event = _event
    );
end $$;
