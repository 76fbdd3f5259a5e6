-- Event logs, and appends that commit together with a checkpoint, which is a document.

-- Appends the events in the parallel arrays, of which an all-null one may be empty. `_kind` to
-- `_body` are the optional checkpoint. Returns nulls if its `_revision` is stale.
create function hooks.append_log(
    _log text, _system_times bigint[], _emitters text[], _aggregates text[], _causes text[],
    _processors text[], _payloads bytea[],
    _kind text default null, _tenant bigint default null, _key bytea default null,
    _revision bigint default null, _expires_at bigint default null, _body bytea default null,
    out first_sequence bigint, out revision bigint
) language plpgsql as $$
declare
    _count constant integer := cardinality(_payloads);
    _id    bigint;
begin
    perform hooks.begin_write();
    revision := case when _kind is null then 0
        else hooks.put_document(_kind, _tenant, _key, _revision, _expires_at, _body) end;
    if revision is null then
        return;
    end if;

    insert into hooks.logs as l (name, last_sequence) values (_log, _count)
    on conflict (name) do update set last_sequence = l.last_sequence + _count
    returning id, last_sequence - _count + 1 into _id, first_sequence;

    insert into hooks.log_events
    select _id, generate_series(first_sequence, first_sequence + _count - 1), unnest(_system_times),
        unnest(_emitters), unnest(_aggregates), unnest(_causes), unnest(_processors),
        unnest(_payloads);
end $$;

-- Every row repeats the log's bounds. If no event matches, one row holds only the bounds.
create function hooks.read_log(
    _log text, _from bigint, _aggregate text, _limit bigint, _max_bytes bigint
) returns table (
    truncated bigint, last_sequence bigint, sequence bigint, system_time bigint, emitter text,
    aggregate text, cause text, processors text, payload bytea
) language plpgsql stable as $$
begin
    return query
    select l.truncated, l.last_sequence, page.sequence, page.system_time, page.emitter,
        page.aggregate, page.cause, page.processors, page.payload
    from hooks.logs l left join lateral (
        select *, sum(octet_length(matching.payload)) over (rows unbounded preceding) as total_bytes
        from (
            (
                select * from hooks.log_events e
                where _aggregate is null
                    and e.log = l.id and e.sequence >= greatest(_from, l.truncated + 1)
                order by e.sequence limit _limit
            ) union all (
                -- A range ordered by aggregate forces `log_events_by_aggregate`.
                select * from hooks.log_events e
                where _aggregate is not null and e.log = l.id and e.aggregate <= _aggregate
                    and (e.aggregate, e.sequence) >= (_aggregate, greatest(_from, l.truncated + 1))
                order by e.aggregate, e.sequence limit _limit
            )
        ) matching
    ) page on page.total_bytes - octet_length(page.payload) < _max_bytes
    where l.name = _log;
end $$;

-- Removes up to `_limit` events whose sequence is below `_before`, and returns their count.
create function hooks.truncate_log(_log text, _before bigint, _limit bigint)
returns bigint language plpgsql as $$
declare
    _old   hooks.logs;
    _count bigint;
begin
    perform hooks.begin_write();
    select * into _old from hooks.logs where name = _log for no key update;
    if not found then
        return 0;
    end if;
    _count := greatest(0, least(_limit, least(_before - 1, _old.last_sequence) - _old.truncated));
    update hooks.logs set truncated = truncated + _count where name = _log;
    delete from hooks.log_events
    where log = _old.id and sequence between _old.truncated + 1 and _old.truncated + _count;
    return _count;
end $$;

-- Calls `put_document` and `append`, and rolls both back unless every event is stored. `revision`
-- is null if the checkpoint's `_revision` is stale.
create function hooks.append_with_checkpoint(
    _ids uuid[], _tenants bigint[], _revisions bigint[], _endpoints text[], _created_at bigint[],
    _deliver_at bigint[], _event_types text[], _content_types text[], _headers text[],
    _topics text[], _keys text[], _uids text[], _payloads bytea[], _payload_bytes integer[],
    _newest_endpoints bigint[], _routings text[], _ordering_keys text[],
    _kind text, _tenant bigint, _key bytea, _revision bigint, _expires_at bigint, _body bytea,
    out revision bigint, out first_sequence_number bigint, out status_codes smallint[],
    out existing_events uuid[]
) language plpgsql as $$
begin
    revision := hooks.put_document(_kind, _tenant, _key, _revision, _expires_at, _body);
    if revision is null then
        return;
    end if;
    select * into first_sequence_number, status_codes, existing_events
    from hooks.append(
        _ids, _tenants, _revisions, _endpoints, _created_at, _deliver_at, _event_types,
        _content_types, _headers, _topics, _keys, _uids, _payloads, _payload_bytes,
        _newest_endpoints, _routings, _ordering_keys);
    if 0 <> any (status_codes) then
        raise sqlstate 'HK0RB';
    end if;
exception when sqlstate 'HK0RB' then
    -- The writes are rolled back, and the variables keep their values.
    return;
end $$;
