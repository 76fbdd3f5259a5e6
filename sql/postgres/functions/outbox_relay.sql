-- The outbox relay: a worker reads outbox rows, routes them, and moves them to `events`.
--
-- Rows are ordered by (server_started, xact, sequence_number). Transactions do not commit in the
-- order of their ids, so `outbox_cursor` also lists the late ones: those that it has passed while
-- they were open or had rows left.

-- Returns the start time of the server, other than this one, that wrote the oldest remaining row,
-- or null if there is none. Such rows precede a restart, a failover or a restore, and their
-- transaction ids cannot be compared with another server's.
create function hooks.find_previous_server() returns timestamptz language plpgsql stable as $$
declare
    _current_server      constant timestamptz := pg_postmaster_start_time();
    _server              timestamptz := '-infinity';
    _sequence_number     bigint;
    _oldest_server       timestamptz;
    _min_sequence_number bigint;
begin
    -- Reads the first row of each server, in two ranges that skip this server's dead rows.
    loop
        select * into _server, _sequence_number from (
            (
                select server_started, sequence_number from hooks.outbox
                where xact is not null
                    and server_started > _server and server_started < _current_server
                order by server_started, xact, sequence_number limit 1
            ) union all (
                select server_started, sequence_number from hooks.outbox
                where xact is not null and server_started > greatest(_server, _current_server)
                order by server_started, xact, sequence_number limit 1
            ) limit 1
        ) next_server;
        exit when not found;
        if _oldest_server is null or _sequence_number < _min_sequence_number then
            _oldest_server := _server;
            _min_sequence_number := _sequence_number;
        end if;
    end loop;
    return _oldest_server;
end $$;

-- Returns up to `_limit` of the oldest events, all from one server, until their payloads reach
-- `_max_bytes`. An idle poll writes nothing, and costs four index probes plus one for each late
-- transaction.
create function hooks.read_outbox(_limit bigint, _max_bytes bigint)
returns setof hooks.outbox_event language plpgsql stable as $$
declare
    _server constant timestamptz :=
        coalesce(hooks.find_previous_server(), pg_postmaster_start_time());
    _cursor record;
begin
    select * into _cursor from (select * from hooks.outbox_cursor order by version desc limit 1) c
    where server_started = _server and _server = pg_postmaster_start_time();
    return query
    select id, tenant, created_at, deliver_at, event_type, content_type, null::text, topics,
        idempotency_key, uid, payload, ordering_key
    from (
        select *, sum(octet_length(payload)) over (rows unbounded preceding) as total_bytes
        from (
            select o.*
            from unnest(_cursor.late_xacts, _cursor.late_sequence_numbers)
                    late (xact, sequence_number),
                lateral (
                    select * from hooks.outbox
                    where server_started = _server and xact = late.xact
                        and sequence_number >= late.sequence_number
                    order by sequence_number offset 0
                ) o
            union all (
                select * from hooks.outbox
                where server_started = _server and xact is not null and (xact, sequence_number)
                    >= (coalesce(_cursor.xact, '0'), coalesce(_cursor.sequence_number, 0))
                order by xact, sequence_number
            )
            limit _limit
        ) oldest
    ) page
    where total_bytes - octet_length(payload) < _max_bytes;
end $$;

-- Like `read_outbox`, for the first `_tenant_limit` events of each tenant above `_after`. It has
-- no cursor, so it steps over the dead rows that an old snapshot keeps. The caller limits the time
-- that it spends here.
create function hooks.read_outbox_by_tenant(
    _after bigint, _tenant_limit bigint, _limit bigint, _max_bytes bigint
) returns setof hooks.outbox_event language plpgsql stable as $$
declare
    _server constant timestamptz :=
        coalesce(hooks.find_previous_server(), pg_postmaster_start_time());
    _event  hooks.outbox_event;
begin
    loop
        select tenant into _after from hooks.outbox
        where server_started = _server and tenant > _after order by tenant limit 1;
        exit when not found;
        for _event in
            select id, tenant, created_at, deliver_at, event_type, content_type, null::text, topics,
                idempotency_key, uid, payload, ordering_key
            from hooks.outbox where server_started = _server and tenant = _after
            order by xact, sequence_number limit _tenant_limit
        loop
            if _limit <= 0 or _max_bytes <= 0 then
                return;
            end if;
            return next _event;
            _limit := _limit - 1;
            _max_bytes := _max_bytes - octet_length(_event.payload);
        end loop;
    end loop;
end $$;

create function hooks.get_outbox_event(_id uuid)
returns setof hooks.outbox_event language plpgsql stable as $$
begin
    return query
    select id, tenant, created_at, deliver_at, event_type, content_type, null::text, topics,
        idempotency_key, uid, payload, ordering_key
    from hooks.outbox where id = _id;
end $$;

-- Advances the cursor to the first remaining row, and recomputes the late transactions.
create function hooks.advance_outbox_cursor() returns void language plpgsql as $$
declare
    -- Taken first, so that every statement below sees the transactions that had ended by then.
    _snapshot constant pg_snapshot := pg_current_snapshot();
    -- After a crash, transaction ids above this transaction's may be issued again.
    _end_xact constant xid8 := least(pg_snapshot_xmax(_snapshot), pg_current_xact_id());
    _old      record;
    _next     record;
begin
    select ctid, * into _old from hooks.outbox_cursor order by version desc limit 1;
    delete from hooks.outbox_cursor where ctid = _old.ctid;
    if _old.server_started is distinct from pg_postmaster_start_time() then
        _old.xact := '0';
        _old.sequence_number := 0;
        _old.late_xacts := '{}';
        _old.late_sequence_numbers := '{}';
    end if;

    select xact, sequence_number into _next from hooks.outbox
    where server_started = pg_postmaster_start_time()
        and (xact, sequence_number) >= (_old.xact, _old.sequence_number) and xact < _end_xact
    order by xact, sequence_number limit 1;

    insert into hooks.outbox_cursor
    select coalesce(_old.version, 0) + 1,
        coalesce(_next.xact, _end_xact), coalesce(_next.sequence_number, 0),
        coalesce(array_agg(xact order by xact), '{}'),
        coalesce(array_agg(sequence_number order by xact), '{}'),
        pg_postmaster_start_time()
    from (
        select xact, min(sequence_number) as sequence_number from (
            select xact, 0 as sequence_number from pg_snapshot_xip(_snapshot) xact
            where xact < coalesce(_next.xact, _end_xact)
            union all
            select o.*
            from unnest(_old.late_xacts, _old.late_sequence_numbers) late (xact, sequence_number),
                lateral (
                    select xact, sequence_number from hooks.outbox
                    where server_started = pg_postmaster_start_time()
                        and xact = late.xact and sequence_number >= late.sequence_number
                    order by sequence_number limit 1
                ) o
        ) late
        group by xact
    ) late;
end $$;

-- Moves outbox rows to `events` through `append`, without sending the payloads to the server
-- again. Returns the index in `_ids` and the sequence number of each event that it stored.
create function hooks.route_outbox(
    _ids uuid[], _revisions bigint[], _endpoints text[], _newest_endpoints bigint[], _routings text[]
) returns table (request_index bigint, sequence_number bigint) language plpgsql as $$
declare
    _rows     record;
    _appended record;
begin
    perform hooks.begin_write();
    -- One relay at a time preserves the order and the cursor. Outbox writers never take this lock.
    perform pg_advisory_xact_lock(1752133483, 20);

    select array_agg(e.request_index) as request_indexes, array_agg(o.ctid) as row_ids,
        array_agg(e.id) as ids, array_agg(o.tenant) as tenants,
        array_agg(e.revision) as revisions, array_agg(e.endpoints) as endpoints,
        array_agg(o.created_at) as created_at, array_agg(o.deliver_at) as deliver_at,
        array_agg(o.event_type) as event_types, array_agg(o.content_type) as content_types,
        array_agg(o.topics) as topics, array_agg(o.idempotency_key) as keys, array_agg(o.uid) as uids,
        array_agg(o.payload) as payloads, array_agg(octet_length(o.payload)) as payload_bytes,
        array_agg(e.newest_endpoint) as newest_endpoints, array_agg(e.routing) as routings,
        array_agg(o.ordering_key) as ordering_keys
    into _rows
    from unnest(_ids, _revisions, _endpoints, _newest_endpoints, _routings)
            with ordinality e (id, revision, endpoints, newest_endpoint, routing, request_index),
        lateral (select ctid, * from hooks.outbox where id = e.id offset 0) o;
    if _rows.ids is null then
        return;
    end if;

    _appended := hooks.append(
        _ids => _rows.ids, _tenants => _rows.tenants, _revisions => _rows.revisions,
        _endpoints => _rows.endpoints, _created_at => _rows.created_at,
        _deliver_at => _rows.deliver_at, _event_types => _rows.event_types,
        _content_types => _rows.content_types, _headers => '{}', _topics => _rows.topics,
        _keys => _rows.keys, _uids => _rows.uids, _payloads => _rows.payloads,
        _payload_bytes => _rows.payload_bytes, _newest_endpoints => _rows.newest_endpoints,
        _routings => _rows.routings, _ordering_keys => _rows.ordering_keys, _keys_reserved => true);

    -- Delete the rows that were stored, and the rows and keys of tenants that no longer exist.
    with finished as (
        select e.*
        from unnest(_rows.row_ids, _appended.status_codes, _rows.tenants, _rows.keys, _rows.uids)
            e (row_id, status_code, tenant, key, uid)
        where e.status_code = 0 or (select id from hooks.tenants where id = e.tenant) is null
    ), deleted as (
        delete from hooks.outbox where ctid = any (array(select row_id from finished))
    )
    delete from hooks.event_keys where ctid = any (array(
        select reserved.ctid from finished e,
            lateral (values (false, e.key), (true, e.uid)) k (is_uid, key),
            lateral (
                select ctid from hooks.event_keys
                where tenant = e.tenant and is_uid = k.is_uid and key = k.key offset 0
            ) reserved
        where e.status_code <> 0
    ));
    perform hooks.advance_outbox_cursor();

    return query
    select e.request_index, _appended.first_sequence_number + e.append_index - 1
    from unnest(_rows.request_indexes, _appended.status_codes)
        with ordinality e (request_index, status_code, append_index)
    where e.status_code = 0;
end $$;
