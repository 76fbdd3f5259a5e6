-- Exact delivery counts, activity, and queries across all tenants.
--
-- Every call that adds, ends or removes a delivery inserts its changes into `stat_changes`, in the
-- same transaction. So the counts survive a crash, and no call waits for a counter's row.
-- Periodically one of those calls also merges all the changes into `delivery_counts` and
-- `activity`. A reader adds the unmerged changes, from the same snapshot.
--
-- A count covers a range of event ids. The buckets that are entirely inside the range are summed,
-- and only the deliveries at its two ends are counted row by row.

-- The first 40 bits of an event id are its time, in units of 256 ms. Their conversion to a number
-- is slow, so large calls group by the bytes first.
create function hooks.get_id_prefix_bytes(_id uuid) returns bytea language sql stable
return substr(uuid_send(_id), 1, 5);

create function hooks.decode_id_prefix(_bytes bytea) returns bigint language sql stable
return ('x' || encode(_bytes, 'hex'))::bit(40)::bigint;

create function hooks.get_id_prefix(_id uuid) returns bigint language sql stable
return hooks.decode_id_prefix(hooks.get_id_prefix_bytes(_id));

-- Returns the lowest event id that has `_prefix`.
create function hooks.get_first_id(_prefix bigint) returns uuid language sql stable
return rpad(lpad(to_hex(_prefix), 10, '0'), 32, '0')::uuid;

-- Builds the change for a delivery whose `status_class` goes from `_before` to `_after`. Null means
-- that it has no row: it does not exist, or is staged.
create function hooks.build_stat_change(
    _endpoint bigint, _event uuid, _before integer, _after integer,
    _minute bigint default null, _failed_attempts integer default 0
) returns hooks.stat_change language sql stable
return row(
    _endpoint, hooks.get_id_prefix(_event),
    (_after is not distinct from 0)::integer - (_before is not distinct from 0)::integer,
    (_after is not distinct from 1)::integer - (_before is not distinct from 1)::integer,
    (_after is not distinct from 2)::integer - (_before is not distinct from 2)::integer,
    _minute, _failed_attempts
)::hooks.stat_change;

-- Returns the cursor, or one at the start if it was written by another server.
create function hooks.read_stat_cursor() returns hooks.stat_cursor language plpgsql stable as $$
declare
    _cursor hooks.stat_cursor;
begin
    select * into _cursor from hooks.stat_cursor order by version desc limit 1;
    if _cursor.server_started <> pg_postmaster_start_time() then
        _cursor.next_xact := '0';
        _cursor.open_xacts := '{}';
    end if;
    return _cursor;
end $$;

-- The cursor skips the deleted rows that an old snapshot keeps in the index.
create view hooks.unmerged_changes as
    select s.* from hooks.read_stat_cursor() c, lateral (
        select ctid as row_id, changes from hooks.stat_changes where xact = any (c.open_xacts)
        union all
        select ctid, changes from hooks.stat_changes where xact >= c.next_xact
    ) s;

-- Adds each change to the bucket that covers its prefix, or else to the preceding bucket if that is
-- not full. The remaining changes between two buckets form a new one.
create function hooks.merge_counts(_changes hooks.stat_change[]) returns void
language plpgsql as $$
declare
    _bucket_size   constant integer := 4096;
    _empty_buckets tid[];
begin
    with merged as (
        insert into hooks.delivery_counts as d
        select c.endpoint, case when b.is_open then b.first_prefix else min(c.id_prefix) end,
            max(c.id_prefix), sum(c.unfinished), sum(c.delivered), sum(c.failed)
        from (
            select endpoint, id_prefix, sum(unfinished) as unfinished, sum(delivered) as delivered,
                sum(failed) as failed
            from unnest(_changes) group by endpoint, id_prefix
        ) c left join lateral (
            select first_prefix,
                c.id_prefix <= last_prefix or unfinished + delivered + failed < _bucket_size
                    as is_open
            from hooks.delivery_counts where endpoint = c.endpoint and first_prefix <= c.id_prefix
            order by first_prefix desc limit 1
        ) b on true
        where (c.unfinished, c.delivered, c.failed) <> (0, 0, 0)
        group by c.endpoint, b.first_prefix, b.is_open
        on conflict (endpoint, first_prefix) do update set
            last_prefix = greatest(d.last_prefix, excluded.last_prefix),
            unfinished = d.unfinished + excluded.unfinished,
            delivered = d.delivered + excluded.delivered,
            failed = d.failed + excluded.failed
        returning d.ctid as row_id, d.unfinished + d.delivered + d.failed as size
    )
    select array(select row_id from merged where size = 0) into _empty_buckets;
    delete from hooks.delivery_counts where ctid = any (_empty_buckets);
end $$;

-- Adds each change to its minute and its hour, for its endpoint and for the total (endpoint 0).
create function hooks.merge_activity(_changes hooks.stat_change[]) returns void
language plpgsql as $$
begin
    insert into hooks.activity as t (
        period, start, endpoint, delivered, failed, failed_attempts, tenant
    )
    select sums.*, owner.tenant
    from (
        select period, minute - minute % (period * 1000000::bigint), target_endpoint,
            sum(delivered), sum(failed), sum(failed_attempts)
        from (
            select endpoint, minute, sum(delivered) as delivered, sum(failed) as failed,
                sum(failed_attempts) as failed_attempts
            from unnest(_changes) where minute is not null group by endpoint, minute
        ) c, unnest('{60, 3600}'::integer[]) period, unnest(array[endpoint, 0]) target_endpoint
        group by 1, 2, 3
    ) sums left join lateral (
        select tenant from hooks.endpoints where id = sums.target_endpoint offset 0
    ) owner on true
    where sums.target_endpoint = 0 or owner.tenant is not null
    on conflict (period, start, endpoint) do update set
        delivered = t.delivered + excluded.delivered,
        failed = t.failed + excluded.failed,
        failed_attempts = t.failed_attempts + excluded.failed_attempts;
end $$;

-- Merges every committed change, unless another transaction is already merging. Never waits.
create function hooks.merge_stat_changes() returns void language plpgsql as $$
declare
    _snapshot  pg_snapshot;
    _cursor    hooks.stat_cursor;
    _changes   hooks.stat_change[];
    _next_xact xid8;
begin
    if not pg_try_advisory_xact_lock(1752133483, 4) then
        return;
    end if;
    -- Taken first, so that every statement below sees the transactions that had ended by then.
    _snapshot := pg_current_snapshot();
    _cursor := hooks.read_stat_cursor();
    with taken as (
        delete from hooks.stat_changes
        where ctid = any (array(select row_id from hooks.unmerged_changes))
        returning changes
    )
    select array(select unnest(changes) from taken) into _changes;
    if cardinality(_changes) = 0 then
        return;
    end if;
    perform hooks.merge_counts(_changes);
    perform hooks.merge_activity(_changes);

    -- After a crash, transaction ids above this transaction's may be issued again.
    _next_xact := least(pg_snapshot_xmax(_snapshot), pg_current_xact_id());
    delete from hooks.stat_cursor where version = _cursor.version;
    insert into hooks.stat_cursor
    select _cursor.version + 1, _next_xact,
        array(select xact from pg_snapshot_xip(_snapshot) xact where xact < _next_xact),
        pg_postmaster_start_time(), _cursor.unfinished + sum(unfinished)
    from unnest(_changes);
end $$;

-- Records `_changes`. About every 49,152 changes, and at least every 64 calls, it also merges,
-- which bounds the work of readers.
create function hooks.record_stat_changes(_changes hooks.stat_change[]) returns void
language plpgsql as $$
declare
    _sequence_number bigint;
begin
    if coalesce(cardinality(_changes), 0) = 0 then
        return;
    end if;
    insert into hooks.stat_changes (changes) values (_changes)
    returning sequence_number into _sequence_number;
    if _sequence_number % least(64, 1 + 49152 / cardinality(_changes)) = 0 then
        perform hooks.merge_stat_changes();
    end if;
end $$;

-- Counts the rows of `_endpoint` whose event ids are at least `_low` and below `_before`.
create function hooks.count_delivery_rows(_endpoint bigint, _low uuid, _before uuid)
returns table (unfinished bigint, delivered bigint, failed bigint) language sql stable as $$
    select
        (select count(*) from hooks.queued_deliveries
            where endpoint = _endpoint and event >= _low and event < _before),
        (select count(*) from hooks.history
            where endpoint = _endpoint and status_class = 1 and event >= _low and event < _before),
        (select count(*) from hooks.history
            where endpoint = _endpoint and status_class = 2 and event >= _low and event < _before)
$$;

-- Counts the deliveries to `_endpoint` whose event ids are at least `_low` and below `_before`.
create function hooks.count_deliveries(_endpoint bigint, _low uuid, _before uuid)
returns table (unfinished bigint, delivered bigint, failed bigint) language plpgsql stable as $$
declare
    _inner record; -- the sum of the buckets inside the range; all null if there are none
begin
    select min(d.first_prefix) as first_prefix, max(d.last_prefix) as last_prefix,
        sum(d.unfinished) as unfinished, sum(d.delivered) as delivered, sum(d.failed) as failed
    into _inner from hooks.delivery_counts d
    where d.endpoint = _endpoint and d.first_prefix > hooks.get_id_prefix(_low)
        and d.last_prefix < hooks.get_id_prefix(_before);

    return query
    select sum(part.unfinished)::bigint, sum(part.delivered)::bigint, sum(part.failed)::bigint
    from (
        select _inner.unfinished, _inner.delivered, _inner.failed
        union all
        select c.unfinished, c.delivered, c.failed from hooks.unmerged_changes, unnest(changes) c
        where c.endpoint = _endpoint
            and c.id_prefix between _inner.first_prefix and _inner.last_prefix
        union all
        select * from hooks.count_delivery_rows(
            _endpoint, _low, coalesce(hooks.get_first_id(_inner.first_prefix), _before))
        union all
        select * from hooks.count_delivery_rows(
            _endpoint, coalesce(hooks.get_first_id(_inner.last_prefix + 1), _before), _before)
        union all
        select count(*), 0, 0 from hooks.live_staged_deliveries, unnest(events) e
        where _endpoint = any (e.endpoints) and e.event >= _low and e.event < _before
    ) part (unfinished, delivered, failed);
end $$;

create function hooks.count_unfinished() returns bigint language plpgsql stable as $$
begin
    return (hooks.read_stat_cursor()).unfinished
        + (select coalesce(sum(c.unfinished), 0) from hooks.unmerged_changes, unnest(changes) c)
        + (select coalesce(sum(cardinality(e.endpoints)), 0)
            from hooks.live_staged_deliveries, unnest(events) e);
end $$;

-- Returns the activity of `_endpoint`, or the total if that is 0, in the periods that begin at
-- `_starts`. The caller sums the rows of each period, and ignores those of other periods.
create function hooks.get_activity(_endpoint bigint, _period integer, _starts bigint[])
returns table (start bigint, delivered bigint, failed bigint, failed_attempts bigint)
language plpgsql stable as $$
begin
    return query
    select t.start, t.delivered, t.failed, t.failed_attempts
    from (select distinct unnest(_starts)) s (start), lateral (
        select * from hooks.activity t
        where t.period = _period and t.start = s.start and t.endpoint = _endpoint offset 0
    ) t
    union all
    select c.minute - c.minute % (_period * 1000000::bigint), sum(c.delivered), sum(c.failed),
        sum(c.failed_attempts)
    from hooks.unmerged_changes, unnest(changes) c
    where c.minute is not null and (
        _endpoint = 0
        or c.endpoint = _endpoint and exists (select from hooks.endpoints where id = _endpoint))
    group by 1;
end $$;

create function hooks.remove_activity(_period integer, _before bigint, _limit bigint)
returns bigint language plpgsql as $$
declare
    _removed_count bigint;
begin
    perform hooks.begin_write();
    perform hooks.merge_stat_changes();
    delete from hooks.activity where ctid = any (array(
        select ctid from hooks.activity where period = _period and start < _before
        limit _limit for update skip locked
    ));
    get diagnostics _removed_count = row_count;
    return _removed_count;
end $$;

create function hooks.remove_tenant_activity(_tenant bigint, _limit bigint)
returns bigint language plpgsql as $$
declare
    _removed_count bigint;
begin
    perform hooks.begin_write();
    delete from hooks.activity where ctid = any (array(
        select ctid from hooks.activity where tenant = _tenant limit _limit for update skip locked
    ));
    get diagnostics _removed_count = row_count;
    return _removed_count;
end $$;

-- Returns each endpoint's earliest `due_at`. The skip scan reads one row of each queue.
create function hooks.list_queue_heads(_limit bigint)
returns table (endpoint bigint, due_at bigint, not_before bigint) language plpgsql as $$
begin
    perform hooks.flush_staged_deliveries();
    return query
    with recursive heads as (
        (
            select p.endpoint, p.due_at from hooks.queued_deliveries p where p.position >= 0
            order by p.endpoint, p.scheduled, p.position limit 1
        ) union all
        select next.* from heads f, lateral (
            select p.endpoint, p.due_at from hooks.queued_deliveries p
            where p.position >= 0 and p.endpoint > f.endpoint
            order by p.endpoint, p.scheduled, p.position limit 1
        ) next
    )
    select f.endpoint,
        least(f.due_at, (
            select p.due_at from hooks.queued_deliveries p
            where p.endpoint = f.endpoint and p.scheduled and p.position >= 0
            order by p.position limit 1
        )),
        coalesce((
            select case when q.lease_owner is null then q.not_before end
            from hooks.queues q where q.endpoint = f.endpoint
        ), 0)
    from heads f limit _limit;
end $$;

-- Lists failed deliveries, newest first, before (`_ended_at`, `_event`, `_endpoint`).
create function hooks.list_failures(_ended_at bigint, _event uuid, _endpoint bigint, _limit bigint)
returns table (
    tenant bigint, endpoint bigint, event uuid, attempts integer, due_at bigint,
    terminal_state smallint, ended_at bigint
) language plpgsql stable as $$
begin
    return query
    select e.tenant, h.endpoint, h.event, h.attempts, null::bigint, h.terminal_state, h.ended_at
    from hooks.history h,
        lateral (select e.tenant from hooks.events e where e.id = h.event offset 0) e
    where h.terminal_state > 0
        and (h.ended_at, h.event, h.endpoint) < (_ended_at, _event, _endpoint)
    order by h.ended_at desc, h.event desc, h.endpoint desc limit _limit;
end $$;

create function hooks.list_failing_endpoints(_limit bigint, _max_bytes bigint)
returns setof hooks.endpoints language plpgsql stable as $$
declare
    _endpoint hooks.endpoints;
begin
    for _endpoint in
        select * from hooks.endpoints where consecutive_failures > 0
        order by consecutive_failures desc, id desc limit _limit
    loop
        exit when _max_bytes <= 0;
        return next _endpoint;
        _max_bytes := _max_bytes - octet_length(_endpoint.document);
    end loop;
end $$;
