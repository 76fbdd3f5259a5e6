-- Documents: small opaque records that are updated by compare-and-swap.

create function hooks.get_documents(_kinds text[], _tenants bigint[], _keys bytea[])
returns table (
    request_index bigint, kind text, has_tenant boolean, tenant bigint, key bytea, revision bigint,
    expires_at bigint, body bytea
) language plpgsql stable as $$
begin
    return query
    select r.request_index, d.*
    from unnest(_kinds, _tenants, _keys) with ordinality r (kind, tenant, key, request_index),
        lateral (
            select * from hooks.documents d
            where (d.kind, d.has_tenant, d.tenant, d.key)
                = (r.kind, r.tenant is not null, coalesce(r.tenant, 0), r.key)
            offset 0
        ) d;
end $$;

-- Returns the new revision, or null if `_revision` is stale. A `_revision` of 0 creates the document.
create function hooks.put_document(
    _kind text, _tenant bigint, _key bytea, _revision bigint, _expires_at bigint, _body bytea
) returns bigint language plpgsql as $$
declare
    _new_revision bigint;
begin
    perform hooks.begin_write();
    if _revision = 0 then
        insert into hooks.documents (kind, has_tenant, tenant, key, expires_at, body)
        values (_kind, _tenant is not null, coalesce(_tenant, 0), _key, _expires_at, _body)
        on conflict do nothing
        returning revision into _new_revision;
    else
        update hooks.documents set revision = default, expires_at = _expires_at, body = _body
        where (kind, has_tenant, tenant, key)
            = (_kind, _tenant is not null, coalesce(_tenant, 0), _key) and revision = _revision
        returning revision into _new_revision;
    end if;
    return _new_revision;
end $$;

create function hooks.remove_document(_kind text, _tenant bigint, _key bytea, _revision bigint)
returns boolean language plpgsql as $$
begin
    perform hooks.begin_write();
    delete from hooks.documents
    where (kind, has_tenant, tenant, key) = (_kind, _tenant is not null, coalesce(_tenant, 0), _key)
        and revision = coalesce(_revision, revision);
    return found;
end $$;

-- Lists the keys from `_low`, inclusive, to `_before`, exclusive.
create function hooks.list_documents(
    _kind text, _tenant bigint, _low bytea, _before bytea, _descending boolean, _limit bigint
) returns setof hooks.documents language plpgsql stable as $$
begin
    return query execute format(
        'select * from hooks.documents
        where (kind, has_tenant, tenant) = ($1, $2, $3) and key >= $4 and key < $5
        order by key %s limit $6',
        hooks.get_sort_direction(_descending)
    ) using _kind, _tenant is not null, coalesce(_tenant, 0), _low, _before, _limit;
end $$;

-- Lists the documents of all tenants in order of (tenant, key), starting at (`_tenant`, `_low`).
create function hooks.list_all_documents(_kind text, _tenant bigint, _low bytea, _limit bigint)
returns setof hooks.documents language plpgsql stable as $$
begin
    return query
    select * from hooks.documents
    where kind = _kind
        and (has_tenant, tenant, key) >= (_tenant is not null, coalesce(_tenant, 0), _low)
    order by has_tenant, tenant, key limit _limit;
end $$;

create function hooks.remove_expired_documents(_now bigint, _limit bigint)
returns bigint language plpgsql as $$
declare
    _removed_count bigint;
begin
    perform hooks.begin_write();
    delete from hooks.documents where ctid = any (array(
        select ctid from hooks.documents where expires_at <= _now
        order by expires_at limit _limit for update skip locked
    ));
    get diagnostics _removed_count = row_count;
    return _removed_count;
end $$;

create function hooks.remove_tenant_documents(_tenant bigint, _limit bigint)
returns bigint language plpgsql as $$
declare
    _removed_count bigint;
begin
    perform hooks.begin_write();
    -- A range ordered by tenant forces `documents_by_tenant`.
    delete from hooks.documents where ctid = any (array(
        select ctid from hooks.documents
        where has_tenant and revision > 0 and tenant between _tenant and _tenant
        order by tenant limit _limit for update skip locked
    ));
    get diagnostics _removed_count = row_count;
    return _removed_count;
end $$;
