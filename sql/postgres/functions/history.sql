-- Reading events, deliveries and attempts.

create function hooks.get_events(_ids uuid[])
returns setof hooks.events language plpgsql stable as $$
begin
    return query select * from hooks.events where id = any (_ids);
end $$;

create function hooks.find_event(_tenant bigint, _uid text)
returns uuid language plpgsql stable as $$
begin
    return (select event from hooks.event_keys where tenant = _tenant and is_uid and key = _uid);
end $$;

create function hooks.list_events(
    _tenant bigint, _low uuid, _high uuid, _descending boolean, _limit bigint
) returns setof hooks.events language plpgsql stable as $$
begin
    -- With `tenant = $4`, the planner could scan the primary key and filter by tenant.
    return query execute format(
        'select * from hooks.events where tenant = any (array[$4]) and id between $1 and $2
        order by tenant %1$s, id %1$s limit $3',
        hooks.get_sort_direction(_descending)
    ) using _low, _high, _limit, _tenant;
end $$;

create function hooks.list_event_ids(
    _tenant bigint, _low uuid, _high uuid, _descending boolean, _limit bigint
) returns table (id uuid) language plpgsql stable as $$
begin
    -- With `tenant = $4`, the planner could scan the primary key and filter by tenant.
    return query execute format(
        'select id from hooks.events where tenant = any (array[$4]) and id between $1 and $2
        order by tenant %1$s, id %1$s limit $3',
        hooks.get_sort_direction(_descending)
    ) using _low, _high, _limit, _tenant;
end $$;

create function hooks.get_summaries(_ids uuid[]) returns table (
    id uuid, tenant bigint, created_at bigint, deliver_at bigint, event_type text, topics text,
    uid text, payload_bytes integer, erased_at bigint, newest_endpoint bigint, routing text,
    ordering_key text
) language plpgsql stable as $$
begin
    return query
    select e.id, e.tenant, e.created_at, e.deliver_at, e.event_type, e.topics, e.uid,
        octet_length(e.payload), e.erased_at, e.newest_endpoint, e.routing, e.ordering_key
    from hooks.events e where e.id = any (_ids);
end $$;

-- One row for each delivery that is not staged. `status_class` is as in `history`.
create view hooks.deliveries as
    select endpoint, event, 0::smallint as status_class, attempts, due_at, send_intent,
        null::smallint as terminal_state, null::bigint as ended_at
    from hooks.queued_deliveries
    union all
    select endpoint, event, status_class, attempts, null, null, terminal_state, ended_at
    from hooks.history where status_class in (1, 2);

-- Returns the delivery of `_event` to an endpoint that it was routed to. One with no row is staged.
create function hooks.get_routed_delivery(_event uuid, _endpoint bigint)
returns setof hooks.deliveries language sql stable as $$
    select * from hooks.deliveries where endpoint = _endpoint and event = _event
    union all
    select _endpoint, id, 0::smallint, 0, created_at, false, null, null
    from hooks.events where id = _event
    limit 1
$$;

create function hooks.list_event_deliveries(
    _event uuid, _low bigint, _high bigint, _descending boolean, _limit bigint
) returns setof hooks.deliveries language plpgsql stable as $$
begin
    return query execute format(
        'select d.*
        from (
            select id from unnest((select endpoints from hooks.events where id = $4)) id
            where id between $1 and $2 order by id %1$s limit $3
        ) routed, hooks.get_routed_delivery($4, routed.id) d
        order by d.endpoint %1$s',
        hooks.get_sort_direction(_descending)
    ) using _low, _high, _limit, _event;
end $$;

-- Lists the deliveries of `_events` that are strictly between two delivery ids, either of which may
-- be null. The nested loops preserve the order of `_events`, and stop at `_limit`.
create function hooks.list_deliveries_of_events(
    _events uuid[], _after_event uuid, _after_endpoint bigint, _before_event uuid,
    _before_endpoint bigint, _descending boolean, _limit bigint
) returns setof hooks.deliveries language plpgsql stable as $$
begin
    return query
    select d.*
    from unnest(_events) requested, lateral (
        select id from unnest((select endpoints from hooks.events where id = requested)) id
        where (_after_event is null or (requested, id) > (_after_event, _after_endpoint))
            and (_before_event is null or (requested, id) < (_before_event, _before_endpoint))
        order by case when _descending then id end desc, id offset 0
    ) routed, hooks.get_routed_delivery(requested, routed.id) d
    limit _limit;
end $$;

create function hooks.list_endpoint_deliveries(
    _endpoint bigint, _status_classes smallint[],
    _low uuid, _high uuid, _descending boolean, _limit bigint
) returns setof hooks.deliveries language plpgsql as $$
begin
    if 0 = any (_status_classes) then
        perform hooks.flush_staged_deliveries(array[_endpoint]);
    end if;
    return query execute format(
        '(
            select endpoint, event, 0::smallint, attempts, due_at, send_intent, null::smallint,
                null::bigint
            from hooks.queued_deliveries
            where 0 = any ($5) and endpoint = $4 and event between $1 and $2
            order by event %1$s limit $3
        ) union all (
            select h.* from unnest($5) requested, lateral (
                select endpoint, event, status_class, attempts, null::bigint, null::boolean,
                    terminal_state, ended_at
                from hooks.history
                where endpoint = $4 and status_class = requested and event between $1 and $2
                order by event %1$s limit $3
            ) h
            where requested <> 0
        )
        order by event %1$s limit $3',
        hooks.get_sort_direction(_descending)
    ) using _low, _high, _limit, _endpoint, _status_classes;
end $$;

create function hooks.list_endpoint_attempts(
    _endpoint bigint, _succeeded boolean[],
    _low uuid, _high uuid, _descending boolean, _limit bigint
) returns setof hooks.history language plpgsql stable as $$
begin
    return query execute format(
        'select h.* from unnest($5) requested, lateral (
            select * from hooks.history
            where endpoint = $4 and succeeded = requested and attempt between $1 and $2
            order by attempt %1$s limit $3
        ) h
        order by attempt %1$s limit $3',
        hooks.get_sort_direction(_descending)
    ) using _low, _high, _limit, _endpoint, _succeeded;
end $$;

-- Lists the attempts of `_event` to `_endpoint`, or to all if that is null. Each page sorts them all.
create function hooks.list_event_attempts(
    _event uuid, _endpoint bigint, _succeeded boolean[],
    _low uuid, _high uuid, _descending boolean, _limit bigint
) returns setof hooks.history language plpgsql stable as $$
begin
    return query
    select h.*
    from unnest(case when _endpoint is not null then array[_endpoint]
            else (select endpoints from hooks.events where id = _event) end) routed,
        unnest('{0, 1, 2}'::smallint[]) requested,
        lateral (
            select * from hooks.history
            where endpoint = routed and status_class = requested and event = _event offset 0
        ) h
    where h.succeeded = any (_succeeded) and h.attempt between _low and _high
    order by case when _descending then h.attempt end desc, h.attempt
    limit _limit;
end $$;
