-- Tenants and endpoints. A conditional write returns the tenant's new revision, 0 if `_revision` is
-- stale, or -1 if `_uid` is already in use.

-- Returns a revision above `_revision`. A failover or a restore can revert the store to an older
-- revision than a node has cached, and a fixed increment would then reuse the cached one.
create function hooks.generate_revision(_revision bigint) returns bigint language sql volatile
return _revision + 1 + (random() * 2147483647)::bigint;

create function hooks.put_tenant(_id bigint, _uid text, _revision bigint, _document bytea)
returns bigint language plpgsql as $$
declare
    _new_revision constant bigint :=
        case when _revision = 0 then 1 else hooks.generate_revision(_revision) end;
begin
    perform hooks.begin_write();
    if _revision = 0 then
        insert into hooks.tenants (id, revision, uid, document)
        values (_id, _new_revision, _uid, _document)
        on conflict (id) do nothing;
    else
        update hooks.tenants set revision = _new_revision, uid = _uid, document = _document
        where id = _id and revision = _revision;
    end if;
    return case when found then _new_revision else 0 end;
exception when unique_violation then
    -- Concurrent inserts of the same tenant can conflict in `tenants_by_uid` first.
    return case when _revision = 0 and exists (select from hooks.tenants where id = _id)
        then 0 else -1 end;
end $$;

-- A merge keeps only the activity of endpoints that exist, so it must precede their removal. This
-- waits for the merge lock, so it must come before any row lock.
create function hooks.begin_endpoint_removal() returns void language plpgsql as $$
begin
    perform hooks.acquire_lock(4);
    perform hooks.merge_stat_changes();
end $$;

create function hooks.remove_tenant(_id bigint) returns boolean language plpgsql as $$
declare
    _revision  bigint;
    _endpoints bigint[];
begin
    perform hooks.begin_endpoint_removal();
    delete from hooks.tenants where id = _id returning revision + 1 into _revision;
    if not found then
        return false;
    end if;
    with removed as (delete from hooks.endpoints where tenant = _id returning id)
    select array_agg(id) into _endpoints from removed;
    if _endpoints is not null then
        perform hooks.schedule_removed_endpoints(_id, _revision, _endpoints);
    end if;
    return true;
end $$;

create function hooks.put_endpoint(
    _id bigint, _tenant bigint, _uid text, _revision bigint, _document bytea
) returns bigint language plpgsql as $$
declare
    _new_revision bigint;
begin
    perform hooks.begin_write();
    select hooks.generate_revision(revision) into _new_revision from hooks.tenants
    where id = _tenant for no key update;
    if not found then
        return 0;
    elsif _revision = 0 then
        insert into hooks.endpoints (id, tenant, revision, uid, document)
        values (_id, _tenant, _new_revision, _uid, _document)
        on conflict (id) do nothing;
    else
        update hooks.endpoints set revision = _new_revision, uid = _uid, document = _document
        where id = _id and tenant = _tenant and revision = _revision;
    end if;
    if not found then
        return 0;
    end if;
    update hooks.tenants set revision = _new_revision where id = _tenant;
    perform hooks.invalidate_endpoints(_tenant, _new_revision, array[_id]);
    return _new_revision;
exception when unique_violation then
    return -1;
end $$;

create function hooks.remove_endpoint(_tenant bigint, _id bigint)
returns boolean language plpgsql as $$
declare
    _new_revision bigint;
begin
    perform hooks.begin_endpoint_removal();
    select hooks.generate_revision(revision) into _new_revision from hooks.tenants
    where id = _tenant for no key update;
    if found then
        delete from hooks.endpoints where id = _id and tenant = _tenant;
    end if;
    if not found then
        return false;
    end if;
    update hooks.tenants set revision = _new_revision, last_removal = _new_revision
    where id = _tenant;
    perform hooks.schedule_removed_endpoints(_tenant, _new_revision, array[_id]);
    return true;
end $$;

-- Returns, for each of `_tenants` that exists, a row with a null `id` and then a row for each
-- endpoint that changed after its entry in `_revisions`. The first row has a `document` only if the
-- tenant's revision differs. The function is `stable`, so all rows come from one snapshot.
-- Once the endpoints' documents total `_max_bytes`, the others are null.
create function hooks.get_snapshots(_tenants bigint[], _revisions bigint[], _max_bytes bigint)
returns table (
    request_index bigint, id bigint, tenant bigint, revision bigint, uid text, document bytea,
    document_bytes bigint, health text, remaining bigint[], checksum bigint
) language plpgsql stable as $$
begin
    return query
    select cached.request_index, part.id, part.tenant, part.revision, part.uid,
        case when part.id is null
            or sum(part.document_bytes) over (rows unbounded preceding) - part.document_bytes
                < _max_bytes
        then part.document end,
        part.document_bytes, part.health, part.remaining, part.checksum
    from unnest(_tenants, _revisions) with ordinality cached (tenant, revision, request_index),
        lateral (select * from hooks.tenants t where t.id = cached.tenant offset 0) t,
        lateral (
            select null::bigint, t.id, t.revision, t.uid,
                case when t.revision <> cached.revision then t.document end, 0::bigint, null::text,
                case when t.last_removal > cached.revision then
                    array(select e.id from hooks.endpoints e where e.tenant = t.id order by e.id)
                end,
                case when t.revision <> cached.revision then (
                    select coalesce(sum(e.revision & 4294967295), 0)::bigint from hooks.endpoints e
                    where e.tenant = t.id and e.revision > 0
                ) end
            union all (
                select e.id, e.tenant, e.revision, e.uid, e.document, octet_length(e.document),
                    e.health, null, null
                from hooks.endpoints e
                where t.revision <> cached.revision
                    and e.tenant = t.id and e.revision > cached.revision and e.revision > 0
                order by e.revision
            )
        ) part (id, tenant, revision, uid, document, document_bytes, health, remaining, checksum);
end $$;

-- Returns a row for each of `_ids`, all null if its tenant has no such endpoint, until the
-- documents total `_max_bytes`.
create function hooks.get_endpoints(_tenants bigint[], _ids bigint[], _max_bytes bigint)
returns setof hooks.endpoints language plpgsql stable as $$
declare
    _endpoint hooks.endpoints;
begin
    for _index in 1 .. cardinality(_ids) loop
        exit when _max_bytes <= 0;
        select * into _endpoint from (select * from hooks.endpoints where id = _ids[_index] offset 0) e
        where tenant = _tenants[_index];
        return next _endpoint;
        _max_bytes := _max_bytes - coalesce(octet_length(_endpoint.document), 0);
    end loop;
end $$;

create function hooks.find_tenant(_uid text) returns bigint language plpgsql stable as $$
begin
    return (select id from hooks.tenants where uid = _uid);
end $$;

create function hooks.find_endpoint(_tenant bigint, _uid text)
returns bigint language plpgsql stable as $$
begin
    -- A range ordered by uid forces `endpoints_by_uid`.
    return (
        select id from hooks.endpoints where tenant = _tenant and uid between _uid and _uid
        order by uid
    );
end $$;

create function hooks.count_endpoints(_tenant bigint) returns bigint language plpgsql stable as $$
begin
    return (select count(*) from hooks.endpoints where tenant = _tenant);
end $$;

-- Every paged listing takes the inclusive id range `_low` to `_high`, `_descending` and `_limit`.
create function hooks.get_sort_direction(_descending boolean) returns text language sql immutable
return case when _descending then 'desc' else 'asc' end;

create function hooks.list_tenants(_low bigint, _high bigint, _descending boolean, _limit bigint)
returns setof hooks.tenants language plpgsql stable as $$
begin
    return query execute format(
        'select * from hooks.tenants where id between $1 and $2 order by id %s limit $3',
        hooks.get_sort_direction(_descending)
    ) using _low, _high, _limit;
end $$;

create function hooks.list_endpoints(
    _tenant bigint, _low bigint, _high bigint, _descending boolean, _limit bigint
) returns setof hooks.endpoints language plpgsql stable as $$
begin
    -- With `tenant = $4`, the planner could scan the primary key and filter by tenant.
    return query execute format(
        'select * from hooks.endpoints where tenant = any (array[$4]) and id between $1 and $2
        order by tenant %1$s, id %1$s limit $3',
        hooks.get_sort_direction(_descending)
    ) using _low, _high, _limit, _tenant;
end $$;

create function hooks.list_endpoint_ids(
    _tenant bigint, _low bigint, _high bigint, _descending boolean, _limit bigint
) returns table (id bigint) language plpgsql stable as $$
begin
    -- With `tenant = $4`, the planner could scan the primary key and filter by tenant.
    return query execute format(
        'select id from hooks.endpoints where tenant = any (array[$4]) and id between $1 and $2
        order by tenant %1$s, id %1$s limit $3',
        hooks.get_sort_direction(_descending)
    ) using _low, _high, _limit, _tenant;
end $$;
