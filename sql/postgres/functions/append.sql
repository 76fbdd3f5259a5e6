-- Publishing. It locks only the keys that it reserves, and sends no NOTIFY.
-- crates/hooks-postgres/src/queue/mod.rs explains the queue tables.

-- Inserts the deliveries of `_events` into their queues, and one queue change with the watermarks.
create function hooks.enqueue_deliveries(_events hooks.routed_event[])
returns void language plpgsql as $$
begin
    with inserted as (
        insert into hooks.queued_deliveries (
            endpoint, event, scheduled, position, due_at, payload_bytes, ordering_key
        )
        select unnest(endpoints), event, scheduled, position, due_at, payload_bytes, ordering_key
        from unnest(_events)
    )
    insert into hooks.queue_changes (
        endpoints, tenants, revisions, ready_watermarks, scheduled_watermarks
    )
    select array_agg(endpoint), array_agg(tenant), array_agg(revision), array_agg(ready_watermark),
        array_agg(scheduled_watermark)
    from (
        select endpoint, min(tenant) as tenant, min(revision) as revision,
            min(position) filter (where not scheduled) as ready_watermark,
            min(position) filter (where scheduled) as scheduled_watermark
        from (
            select unnest(endpoints) as endpoint, tenant, revision, scheduled, position
            from unnest(_events)
        ) deliveries
        group by endpoint
    ) watermarks
    having count(*) > 0;
    perform hooks.record_stat_changes(array(
        select row(endpoint, hooks.decode_id_prefix(prefix), count(*), 0, 0, null, 0)
            ::hooks.stat_change
        from (
            select unnest(endpoints) as endpoint, hooks.get_id_prefix_bytes(event) as prefix
            from unnest(_events)
        ) deliveries
        group by endpoint, prefix
    ));
end $$;

-- Stores events and their deliveries. The arrays are parallel, and an all-null one may be empty.
-- Each of `_endpoints` is an array literal, because SQL arrays cannot be ragged. The events are
-- numbered from `first_sequence_number`, and each gets a status code:
--
--   0  stored
--   1  its entry in `_revisions` is stale
--   2  its idempotency key belongs to its entry in `existing_events`
--   3  its uid belongs to its entry in `existing_events`
--   4  an application's open transaction has locked its key or uid
--
-- `unnest` is in the select list, because in `from` it would copy every payload to a tuplestore.
create function hooks.append(
    _ids uuid[], _tenants bigint[], _revisions bigint[], _endpoints text[], _created_at bigint[],
    _deliver_at bigint[], _event_types text[], _content_types text[], _headers text[],
    _topics text[], _keys text[], _uids text[], _payloads bytea[], _payload_bytes integer[],
    _newest_endpoints bigint[], _routings text[], _ordering_keys text[],
    _keys_reserved boolean default false, -- true for events from the outbox
    _stage boolean default false,         -- use `staged_deliveries`; no event may be scheduled
    out first_sequence_number bigint, out status_codes smallint[], out existing_events uuid[]
) language plpgsql as $$
declare
    _routed hooks.routed_event[];
begin
    perform hooks.begin_write();
    status_codes := array(
        select case when e.revision = (select revision from hooks.tenants where id = e.tenant)
            then 0 else 1 end
        from (select unnest(_tenants) as tenant, unnest(_revisions) as revision) e
    );
    if not _keys_reserved and cardinality(_keys) + cardinality(_uids) > 0 then
        select * into status_codes, existing_events
        from hooks.try_reserve_keys(_ids, _tenants, _keys, _uids, status_codes);
    end if;
    first_sequence_number := nextval('hooks.sequence_numbers');

    insert into hooks.events (
        id, tenant, created_at, deliver_at, endpoints, event_type, content_type, headers, topics,
        idempotency_key, uid, payload, newest_endpoint, routing, ordering_key
    )
    select id, tenant, created_at, deliver_at, endpoints::bigint[], event_type, content_type,
        headers, topics, key, uid, payload, newest_endpoint, routing, ordering_key
    from (
        select unnest(status_codes) as status_code, unnest(_ids) as id, unnest(_tenants) as tenant,
            unnest(_created_at) as created_at, unnest(_deliver_at) as deliver_at,
            unnest(_endpoints) as endpoints, unnest(_event_types) as event_type,
            unnest(_content_types) as content_type, unnest(_headers) as headers,
            unnest(_topics) as topics, unnest(_keys) as key, unnest(_uids) as uid,
            unnest(_payloads) as payload, unnest(_ordering_keys) as ordering_key,
            unnest(_newest_endpoints) as newest_endpoint, unnest(_routings) as routing
    ) e
    where status_code = 0;

    select array_agg(row(
        id, tenant, revision, deliver_at is not null, coalesce(deliver_at, sequence_number),
        coalesce(deliver_at, created_at), payload_bytes, endpoints::bigint[],
        hooks.hash_ordering_key(ordering_key)
    )::hooks.routed_event) into _routed
    from (
        select unnest(status_codes) as status_code, unnest(_ids) as id, unnest(_tenants) as tenant,
            unnest(_revisions) as revision, unnest(_endpoints) as endpoints,
            unnest(_created_at) as created_at, unnest(_deliver_at) as deliver_at,
            unnest(_payload_bytes) as payload_bytes, unnest(_ordering_keys) as ordering_key,
            generate_series(first_sequence_number, first_sequence_number + cardinality(_ids) - 1)
                as sequence_number
    ) e
    where status_code = 0 and endpoints <> '{}';
    if _routed is not null and _stage then
        insert into hooks.staged_deliveries (events) values (_routed);
    elsif _routed is not null then
        perform hooks.enqueue_deliveries(_routed);
    end if;
end $$;

-- Runs in its own transaction, because Postgres serializes the commits of all that notify.
create function hooks.notify_nodes(_node text) returns void language plpgsql as $$
begin
    perform pg_notify('hooks', _node);
end $$;
