-- Reservation of idempotency keys and event uids for `append`, which defines the status codes.

-- Returns the keys and uids of the events with status code 0, as `event_keys` rows in index order.
create function hooks.list_requested_keys(
    _ids uuid[], _tenants bigint[], _keys text[], _uids text[], _status_codes smallint[]
) returns table (tenant bigint, event uuid, is_uid boolean, key text) language sql immutable as $$
    select e.tenant, e.id, k.is_uid, k.key
    from (
        select unnest(_ids) as id, unnest(_tenants) as tenant, unnest(_keys) as key,
            unnest(_uids) as uid, unnest(_status_codes) as status_code
    ) e, lateral (values (false, e.key), (true, e.uid)) k (is_uid, key)
    where e.status_code = 0 and k.key is not null
    order by e.tenant, k.is_uid, k.key collate "C"
$$;

-- Inserts the requested keys. An event with a conflict gets status code 2 or 3, and its entry in
-- `existing_events`. Raises `lock_not_available` if an open transaction has inserted one of them.
create function hooks.reserve_keys(
    _ids uuid[], _tenants bigint[], _keys text[], _uids text[],
    inout status_codes smallint[], out existing_events uuid[]
) language plpgsql set lock_timeout = '2ms' as $$
declare
    _inserted tid[];
    _existing record;
begin
    -- All publishers insert in the same order, so they may wait for each other but never deadlock.
    begin
        insert into hooks.event_keys (tenant, event, is_uid, key)
        select * from hooks.list_requested_keys(_ids, _tenants, _keys, _uids, status_codes);
        return;
    exception when unique_violation then
        -- Usually every key is new, and `on conflict` would search the index twice for each.
    end;

    -- A rejected event reserves neither its key nor its uid, so a later event may use them. That
    -- needs one event at a time. Inserting and deleting the unused keys first locks them in order.
    with inserted as (
        insert into hooks.event_keys (tenant, event, is_uid, key)
        select * from hooks.list_requested_keys(_ids, _tenants, _keys, _uids, status_codes)
        on conflict do nothing
        returning ctid
    )
    select array(select ctid from inserted) into _inserted;
    delete from hooks.event_keys where ctid = any (_inserted);
    existing_events := array_fill(null::uuid, array[cardinality(_ids)]);
    for _i in 1 .. cardinality(_ids) loop
        continue when status_codes[_i] <> 0 or coalesce(_keys[_i], _uids[_i]) is null;
        select k.is_uid, existing.event into _existing
        from (values (false, _keys[_i]), (true, _uids[_i])) k (is_uid, key),
            lateral (
                select event from hooks.event_keys
                where tenant = _tenants[_i] and is_uid = k.is_uid and key = k.key offset 0
            ) existing
        order by k.is_uid limit 1;
        if found then
            status_codes[_i] := case when _existing.is_uid then 3 else 2 end;
            existing_events[_i] := _existing.event;
        else
            insert into hooks.event_keys (tenant, event, is_uid, key)
            select _tenants[_i], _ids[_i], k.is_uid, k.key
            from (values (false, _keys[_i]), (true, _uids[_i])) k (is_uid, key)
            where k.key is not null;
        end if;
    end loop;
end $$;

-- Calls `reserve_keys` without waiting for an application's transaction, which may stay open
-- indefinitely. An event whose key or uid such a transaction has locked gets status code 4. Its
-- tenant's later events get status code 1, so that the caller retries them in order.
--
-- Only an insert reveals that a key is locked. An advisory lock for each key would too, but a bulk
-- transaction would overflow the lock table.
create function hooks.try_reserve_keys(
    _ids uuid[], _tenants bigint[], _keys text[], _uids text[],
    inout status_codes smallint[], out existing_events uuid[]
) language plpgsql as $$
declare
    _result          record;
    _blocked_tenants bigint[] := '{}';
begin
    begin
        perform pg_advisory_xact_lock_shared(1752133483, 21);
        select * into status_codes, existing_events
        from hooks.reserve_keys(_ids, _tenants, _keys, _uids, status_codes);
        return;
    exception when lock_not_available then
        -- The rollback released the shared lock. The exclusive lock waits for every other `append`
        -- with keys, so any lock timeout after it is caused by an application's transaction.
        perform pg_advisory_xact_lock(1752133483, 21);
    end;
    existing_events := array_fill(null::uuid, array[cardinality(_ids)]);
    for _i in 1 .. cardinality(_ids) loop
        if _tenants[_i] = any (_blocked_tenants) then
            status_codes[_i] := 1;
        end if;
        continue when status_codes[_i] <> 0 or coalesce(_keys[_i], _uids[_i]) is null;
        begin
            _result := hooks.reserve_keys(
                _ids[_i:_i], _tenants[_i:_i], _keys[_i:_i], _uids[_i:_i], status_codes[_i:_i]);
            status_codes[_i] := _result.status_codes[1];
            existing_events[_i] := _result.existing_events[1];
        exception when lock_not_available then
            status_codes[_i] := 4;
            _blocked_tenants := _blocked_tenants || _tenants[_i];
        end;
    end loop;
end $$;
