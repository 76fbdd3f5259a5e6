-- Writing to the outbox. This runs in the application's own transaction, at any isolation level.
-- It locks only the keys that it reserves, and sends no NOTIFY.
--
-- A caller in SQL has no dispatcher. So, unlike the rest of the store, these functions validate
-- the event, read the database's clock, and generate the event's id.

-- Formats an event id as `EventId` does: `evt_` and 26 base-32 digits.
create function hooks.format_event_id(_id uuid) returns text language sql immutable strict
return 'evt_' || (
    select string_agg(substr(
        '0123456789abcdefghijklmnopqrstuv',
        substring(bits from start_index for 5)::bit(5)::integer + 1, 1
    ), '' order by start_index)
    from (select ('x' || encode(uuid_send(_id), 'hex'))::bit(130) offset 0) id (bits),
        generate_series(1, 126, 5) start_index
);

-- Parses a tenant id, `ten_…`. Returns null if `_text` is malformed.
create function hooks.parse_tenant_id(_text text) returns bigint language sql immutable
return (
    select string_agg(
        (strpos('0123456789abcdefghijklmnopqrstuv', substr(_text, start_index, 1)) - 1)
            ::bit(5)::text,
        '' order by start_index
    )::bit(64)::bigint
    from generate_series(5, 17) start_index
    where _text collate "C" ~ '^ten_[0-9a-v]{12}[02468acegikmoqsu]$'
);

-- Returns whether `_text` is 1 to `_max_bytes` bytes of UTF-8 with no control characters, in any
-- database encoding and locale.
create function hooks.is_valid_text(_text text, _max_bytes integer)
returns boolean language sql stable
return coalesce(
    octet_length(convert_to(_text, 'UTF8')) between 1 and _max_bytes
        and encode(convert_to(_text, 'UTF8'), 'hex') !~ '^(?:..)*(?:[01].|7f|c2[89].)',
    false
);

-- Formats `_text` for an error message: a JSON string, or its size if it is long or has a control
-- character that JSON does not escape. `describe_text` in hooks-core returns the same.
create function hooks.describe_text(_text text) returns text language sql stable
return case
    when _text is null then 'null'
    when octet_length(convert_to(_text, 'UTF8')) > 64
        or encode(convert_to(_text, 'UTF8'), 'hex') ~ '^(?:..)*(?:7f|c2[89].)'
        then format('%s bytes', octet_length(convert_to(_text, 'UTF8')))
    else to_json(_text)::text
end;

-- Returns the error message of `Event::check`, or null if the event is valid. A test compares them.
create function hooks.validate_event(
    _event_type text, _payload bytea, _key text, _topics text[], _content_type text, _uid text,
    _ordering_key text
) returns text language plpgsql stable as $$
declare
    _max_payload_bytes constant integer := 4 * 1024 * 1024;
begin
    return case
        when _payload is null then 'invalid payload: it must not be null'
        when octet_length(_payload) > _max_payload_bytes then format(
            'the payload is %s bytes and the limit is %s: send a link to the data instead',
            octet_length(_payload), _max_payload_bytes)
        when (length(_event_type) <= 256 and _event_type collate "C" ~ '^[!-)+-~]+$') is not true
            then 'invalid event type: it must be 1 to 256 ASCII characters with no space or `*`, got '
                || hooks.describe_text(_event_type)
        when (length(_content_type) <= 256 and _content_type collate "C" ~ '^[ -~]*/[ -~]*$')
            is not true
            then 'invalid content type: it must be a media type such as text/plain, got '
                || hooks.describe_text(_content_type)
        when array_ndims(_topics) > 1 then 'invalid topics: it must be an array of one dimension'
        when cardinality(_topics) > 256
            then 'invalid topics: it must number at most 256, got ' || cardinality(_topics)
        when exists (select from unnest(_topics) topic where not hooks.is_valid_text(topic, 2048))
            then 'invalid topic: it must be 1 to 2048 bytes with no control characters, got '
                || (select hooks.describe_text(topic) from unnest(_topics) topic
                    where not hooks.is_valid_text(topic, 2048) limit 1)
        when _uid is not null and not hooks.is_valid_text(_uid, 512)
            then 'invalid uid: it must be 1 to 512 bytes with no control characters, got '
                || hooks.describe_text(_uid)
        when _uid collate "C" ~ '^evt_[0-9a-vA-V]{25}[048cgkosCGKOS]$'
            then 'invalid uid: it must not have the form of a generated id, got '
                || hooks.describe_text(_uid)
        when _key is not null and not hooks.is_valid_text(_key, 512)
            then 'invalid idempotency key: it must be 1 to 512 bytes with no control characters, got '
                || octet_length(convert_to(_key, 'UTF8')) || ' bytes'
        when _ordering_key is not null and not hooks.is_valid_text(_ordering_key, 512)
            then 'invalid ordering key: it must be 1 to 512 bytes with no control characters, got '
                || hooks.describe_text(_ordering_key)
    end;
end $$;

-- Reserves a key or uid for `_event` and returns null, or returns the event that already has it.
-- Waits for an open transaction that has reserved the same one.
create function hooks.reserve_key(_tenant bigint, _is_uid boolean, _key text, _event uuid)
returns uuid language plpgsql as $$
declare
    _existing_event uuid;
begin
    -- Repeats if the existing event is pruned between the two statements.
    while _existing_event is null loop
        insert into hooks.event_keys (tenant, event, is_uid, key)
        values (_tenant, _event, _is_uid, _key) on conflict do nothing;
        exit when found;
        select event into _existing_event from hooks.event_keys
        where tenant = _tenant and is_uid = _is_uid and key = _key collate "C";
    end loop;
    return _existing_event;
end $$;

-- Writes one event for the tenant whose uid is `_tenant` or, if that is null, whose id is
-- `_tenant_id`. Only invalid input raises an exception. `verdict` is the status code:
--
--   0  accepted as `event`, now or by an earlier call with the same `_key`
--   1  tenant not found
--   2  `_key` belongs to `event`, which has different content
--   3  `_uid` is already in use
--
-- Applications link the Rust caller and upgrade on their own schedule, so the names of the
-- parameters and result columns must not change. `security definer` lets a role publish without
-- the privilege to read any table.
create function hooks.write_outbox(
    _tenant text, _event_type text, _payload bytea, _key text, _topics text[], _content_type text,
    _deliver_at bigint, _uid text, _tenant_id bigint default null, _ordering_key text default null,
    out verdict integer, out event uuid
) language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    _error constant text :=
        hooks.validate_event(_event_type, _payload, _key, _topics, _content_type, _uid, _ordering_key);
    _found_tenant constant bigint := case when _tenant is null
        then (select id from hooks.tenants where id = _tenant_id)
        else (select id from hooks.tenants where uid = _tenant collate "C") end;
    _topics_json constant text := nullif(to_json(_topics)::text, '[]');
    _now constant bigint := extract(epoch from clock_timestamp()) * 1000000;
    -- 48 bits of milliseconds, 16 of microseconds so that a writer's ids increase, and 64 random.
    _id constant uuid := encode(
        int8send(_now / 1000 << 16 | _now % 1000) || substr(uuid_send(gen_random_uuid()), 9), 'hex');
begin
    if _error is not null then
        raise invalid_parameter_value using message = _error;
    elsif _found_tenant is null then
        verdict := 1;
        return;
    end if;

    if _key is not null then
        event := hooks.reserve_key(_found_tenant, false, _key, _id);
    end if;
    if event is not null then
        -- Compares as `Event::repeats`. One statement sees the event in exactly one of the tables.
        verdict := case when exists (
            select from (
                select event_type, payload, content_type, topics, uid, ordering_key
                from hooks.outbox where id = event
                union all
                select event_type, case when erased_at is null then payload else _payload end,
                    content_type, topics, uid, ordering_key
                from hooks.events where id = event
            ) existing
            where (event_type, payload, content_type, topics, uid, ordering_key) is distinct from
                (_event_type, _payload, _content_type, _topics_json, _uid, _ordering_key)
        ) then 2 else 0 end;
        return;
    end if;

    if _uid is not null and hooks.reserve_key(_found_tenant, true, _uid, _id) is not null then
        delete from hooks.event_keys
        where tenant = _found_tenant and not is_uid and key = _key collate "C";
        verdict := 3;
        return;
    end if;

    insert into hooks.outbox (
        id, tenant, created_at, deliver_at, event_type, content_type, topics, idempotency_key, uid,
        payload, ordering_key
    ) values (
        _id, _found_tenant, _now,
        -- Clamp to the range of `Timestamp`.
        case when _deliver_at is not null then least(greatest(_deliver_at, 0), 253402207200000000) end,
        _event_type, _content_type, _topics_json, _key, _uid, _payload, _ordering_key
    );
    verdict := 0;
    event := _id;
end $$;

-- Calls `write_outbox` with SQL's types, and raises an exception for each status code except 0.
-- Either `_tenant` or `_tenant_id` is null.
create function hooks.write_outbox_or_raise(
    _tenant text, _tenant_id text, _event_type text, _payload bytea, _key text, _topics text[],
    _content_type text, _deliver_at timestamptz, _uid text, _ordering_key text
) returns text language plpgsql as $$
declare
    _result record;
begin
    _result := hooks.write_outbox(
        _tenant, _event_type, _payload, _key, _topics, coalesce(_content_type, 'application/json'),
        case when _deliver_at is not null
            then least(greatest(extract(epoch from _deliver_at), 0), 1e12) * 1000000 end::bigint,
        _uid, case when _tenant_id is not null then hooks.parse_tenant_id(_tenant_id) end,
        _ordering_key);
    case _result.verdict
    when 0 then
        return hooks.format_event_id(_result.event);
    when 1 then
        raise foreign_key_violation using message = format(
            'there is no tenant %s: create it, or register an endpoint for it, first',
            coalesce(to_json(left(coalesce(_tenant, _tenant_id), 512))::text, 'null')),
            hint = 'hooks.publish takes a uid, and hooks.publish_by_tenant_id an id.';
    when 2 then
        raise unique_violation using message = format(
            'this idempotency key belongs to a different event, %s: use a new key',
            hooks.format_event_id(_result.event));
    else
        raise unique_violation using
            message = format('the uid %s is taken: choose another', to_json(_uid));
    end case;
end $$;

-- `publish` and `publish_by_tenant_id` publish an event if the calling transaction commits, and
-- return its id. Each is overloaded for four payload types. Text is sent as UTF-8, and an untyped
-- literal resolves to `text`.
do $$
declare
    _type     text;
    _function record;
begin
    foreach _type in array array['bytea', 'text', 'json', 'jsonb'] loop
        for _function in
            select * from (values
                ('publish', 'tenant text default ''default''', 'tenant, null'),
                ('publish_by_tenant_id', 'tenant_id text', 'null, tenant_id')
            ) f (name, tenant_parameter, tenant_arguments)
        loop
            execute format($function$
                create function hooks.%s(
                    event_type text, payload %s, %s, idempotency_key text default null,
                    topics text[] default null, content_type text default null,
                    deliver_at timestamptz default null, uid text default null,
                    ordering_key text default null
                ) returns text language sql
                return hooks.write_outbox_or_raise(
                    %s, event_type, %s, idempotency_key, topics, content_type, deliver_at, uid,
                    ordering_key)
            $function$,
                _function.name, _type, _function.tenant_parameter, _function.tenant_arguments,
                case when _type = 'bytea' then 'payload'
                    else 'convert_to(payload::text, ''UTF8'')' end);
        end loop;
    end loop;
end $$;
