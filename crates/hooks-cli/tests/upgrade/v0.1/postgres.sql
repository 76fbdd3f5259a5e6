--
-- PostgreSQL database dump
--



SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: hooks; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA hooks;


--
-- Name: mark; Type: TYPE; Schema: hooks; Owner: -
--

CREATE TYPE hooks.mark AS (
	endpoint bigint,
	tenant bigint,
	fresh bigint,
	timed bigint,
	changed boolean,
	holder uuid
);


--
-- Name: routed; Type: TYPE; Schema: hooks; Owner: -
--

CREATE TYPE hooks.routed AS (
	event uuid,
	tenant bigint,
	revision bigint,
	timed boolean,
	"position" bigint,
	due bigint,
	payload_bytes integer,
	endpoints bigint[]
);


--
-- Name: unrouted; Type: TYPE; Schema: hooks; Owner: -
--

CREATE TYPE hooks.unrouted AS (
	id uuid,
	tenant bigint,
	created_at bigint,
	deliver_at bigint,
	event_type text,
	content_type text,
	headers text,
	topics text,
	idempotency_key text,
	uid text,
	payload bytea
);


--
-- Name: add_tallies(bigint[], bigint[], bigint[], bigint[], bigint[], integer[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.add_tallies(_starts bigint[], _endpoints bigint[], _delivered bigint[], _failed bigint[], _failed_attempts bigint[], _periods integer[]) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    perform hooks.begin_write();
    insert into hooks.tallies as t (
        start, endpoint, delivered, failed, failed_attempts, period, tenant
    )
    select * from unnest(_starts, _endpoints, _delivered, _failed, _failed_attempts, _periods)
            e (start, endpoint, delivered, failed, failed_attempts, period)
        left join lateral (
            select tenant from hooks.endpoints where id = e.endpoint offset 0
        ) owner on true
    where e.endpoint = 0 or owner.tenant is not null
    order by period, start, endpoint
    on conflict (period, start, endpoint) do update set
        delivered = t.delivered + excluded.delivered,
        failed = t.failed + excluded.failed,
        failed_attempts = t.failed_attempts + excluded.failed_attempts;
end $$;


--
-- Name: admit(uuid, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.admit(_worker uuid, _until bigint) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    perform hooks.begin_write();
    insert into hooks.workers (id, until) values (_worker, _until) on conflict do nothing;
end $$;


--
-- Name: advance_outbox_cursor(); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.advance_outbox_cursor() RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    -- Taken first: whatever had ended by then is visible to every statement below.
    _snapshot constant pg_snapshot := pg_current_snapshot();
    -- A crash can give out again the ids above our own.
    _end      constant xid8 := least(pg_snapshot_xmax(_snapshot), pg_current_xact_id());
    _old      record;
    _next     record;
begin
    select ctid, * into _old from hooks.outbox_cursor order by version desc limit 1;
    delete from hooks.outbox_cursor where ctid = _old.ctid;
    if _old.server_started is distinct from pg_postmaster_start_time() then
        _old.xact := '0';
        _old.number := 0;
        _old.late_xacts := '{}';
        _old.late_numbers := '{}';
    end if;

    select xact, number into _next from hooks.outbox
    where (xact, number) >= (_old.xact, _old.number) and xact < _end order by xact, number limit 1;

    insert into hooks.outbox_cursor
    select coalesce(_old.version, 0) + 1, coalesce(_next.xact, _end), coalesce(_next.number, 0),
        coalesce(array_agg(xact order by xact), '{}'), coalesce(array_agg(number order by xact), '{}'),
        pg_postmaster_start_time()
    from (
        select xact, min(number) as number from (
            select xact, 0 as number from pg_snapshot_xip(_snapshot) xact
            where xact < coalesce(_next.xact, _end)
            union all
            select o.* from unnest(_old.late_xacts, _old.late_numbers) late (xact, number),
                lateral (
                    select xact, number from hooks.outbox
                    where xact = late.xact and number >= late.number order by number limit 1
                ) o
        ) late
        group by xact
    ) late;
end $$;


--
-- Name: announce(text); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.announce(_node text) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    perform pg_notify('hooks', _node);
end $$;


--
-- Name: append(uuid[], bigint[], bigint[], text[], bigint[], bigint[], text[], text[], text[], text[], text[], text[], bytea[], integer[], boolean, boolean); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.append(_ids uuid[], _tenants bigint[], _revisions bigint[], _endpoints text[], _created_at bigint[], _deliver_at bigint[], _event_types text[], _content_types text[], _headers text[], _topics text[], _keys text[], _uids text[], _payloads bytea[], _payload_bytes integer[], _keys_taken boolean DEFAULT false, _arrive boolean DEFAULT false, OUT first_number bigint, OUT verdicts smallint[], OUT earlier uuid[]) RETURNS record
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _routed hooks.routed[];
begin
    perform hooks.begin_write();
    verdicts := array(
        select case when e.revision = (select revision from hooks.tenants where id = e.tenant)
            then 0 else 1 end
        from (select unnest(_tenants) as tenant, unnest(_revisions) as revision) e
    );
    if not _keys_taken and cardinality(_keys) + cardinality(_uids) > 0 then
        select * into verdicts, earlier
        from hooks.take_free_keys(_ids, _tenants, _keys, _uids, verdicts);
    end if;
    first_number := nextval('hooks.numbers');

    insert into hooks.events (
        id, tenant, created_at, deliver_at, endpoints, event_type, content_type, headers, topics,
        idempotency_key, uid, payload
    )
    select id, tenant, created_at, deliver_at, endpoints::bigint[], event_type, content_type,
        headers, topics, key, uid, payload
    from (
        select unnest(verdicts) as verdict, unnest(_ids) as id, unnest(_tenants) as tenant,
            unnest(_created_at) as created_at, unnest(_deliver_at) as deliver_at,
            unnest(_endpoints) as endpoints, unnest(_event_types) as event_type,
            unnest(_content_types) as content_type, unnest(_headers) as headers,
            unnest(_topics) as topics, unnest(_keys) as key, unnest(_uids) as uid,
            unnest(_payloads) as payload
    ) e
    where verdict = 0;

    select array_agg(row(
        id, tenant, revision, deliver_at is not null, coalesce(deliver_at, number),
        coalesce(deliver_at, created_at), payload_bytes, endpoints::bigint[]
    )::hooks.routed) into _routed
    from (
        select unnest(verdicts) as verdict, unnest(_ids) as id, unnest(_tenants) as tenant,
            unnest(_revisions) as revision, unnest(_endpoints) as endpoints,
            unnest(_created_at) as created_at, unnest(_deliver_at) as deliver_at,
            unnest(_payload_bytes) as payload_bytes,
            generate_series(first_number, first_number + cardinality(_ids) - 1) as number
    ) e
    where verdict = 0 and endpoints <> '{}';
    if _routed is not null and _arrive then
        insert into hooks.arrivals (events) values (_routed);
    elsif _routed is not null then
        perform hooks.enqueue(_routed);
    end if;
end $$;


--
-- Name: append_log(text, bigint[], text[], text[], text[], text[], bytea[], text, bigint, bytea, bigint, bigint, bytea); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.append_log(_log text, _system_times bigint[], _emitters text[], _aggregates text[], _causes text[], _processors text[], _payloads bytea[], _kind text DEFAULT NULL::text, _tenant bigint DEFAULT NULL::bigint, _key bytea DEFAULT NULL::bytea, _revision bigint DEFAULT NULL::bigint, _expires_at bigint DEFAULT NULL::bigint, _body bytea DEFAULT NULL::bytea, OUT first_sequence bigint, OUT revision bigint) RETURNS record
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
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

    insert into hooks.logs as l (name, last) values (_log, _count)
    on conflict (name) do update set last = l.last + _count
    returning id, last - _count + 1 into _id, first_sequence;

    insert into hooks.log_events
    select _id, generate_series(first_sequence, first_sequence + _count - 1), unnest(_system_times),
        unnest(_emitters), unnest(_aggregates), unnest(_causes), unnest(_processors),
        unnest(_payloads);
end $$;


--
-- Name: append_recorded(uuid[], bigint[], bigint[], text[], bigint[], bigint[], text[], text[], text[], text[], text[], text[], bytea[], integer[], text, bigint, bytea, bigint, bigint, bytea); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.append_recorded(_ids uuid[], _tenants bigint[], _revisions bigint[], _endpoints text[], _created_at bigint[], _deliver_at bigint[], _event_types text[], _content_types text[], _headers text[], _topics text[], _keys text[], _uids text[], _payloads bytea[], _payload_bytes integer[], _kind text, _tenant bigint, _key bytea, _revision bigint, _expires_at bigint, _body bytea, OUT revision bigint, OUT first_number bigint, OUT verdicts smallint[], OUT earlier uuid[]) RETURNS record
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    revision := hooks.put_document(_kind, _tenant, _key, _revision, _expires_at, _body);
    if revision is null then
        return;
    end if;
    select a.first_number, a.verdicts, a.earlier into first_number, verdicts, earlier
    from hooks.append(
        _ids, _tenants, _revisions, _endpoints, _created_at, _deliver_at, _event_types,
        _content_types, _headers, _topics, _keys, _uids, _payloads, _payload_bytes) a;
    if 0 <> any (verdicts) then
        raise sqlstate 'HK0RB';
    end if;
exception when sqlstate 'HK0RB' then
    -- The writes are rolled back, and the variables keep their values.
    return;
end $$;


--
-- Name: begin_write(); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.begin_write() RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    -- After waiting for a lock, the next statement has to see what its holder wrote.
    if current_setting('transaction_isolation') <> 'read committed' then
        raise 'hooks needs read committed transactions: run ALTER ROLE % SET %',
            quote_ident(session_user), 'default_transaction_isolation = ''read committed''';
    end if;
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
end $$;


--
-- Name: cancel(bigint, bigint, uuid[], smallint, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.cancel(_tenant bigint, _endpoint bigint, _events uuid[], _ending smallint, _now bigint) RETURNS uuid[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _rows    tid[];
    _applied uuid[];
begin
    perform hooks.begin_write();
    perform hooks.line_up(array[_endpoint]);
    _rows := array(
        select p.ctid from unnest(_events) wanted, lateral (
            select ctid from hooks.pending
            where endpoint = _endpoint and event = wanted and not sending
            for update skip locked
        ) p
    );
    with taken as (
        delete from hooks.pending where ctid = any (_rows) returning event, attempts
    ), logged as (
        insert into hooks.history (endpoint, event, attempts, standing, ending, ended_at)
        select _endpoint, event, attempts, 2, _ending, _now from taken
    )
    select array(select event from taken) into _applied;
    perform hooks.rouse(id, revision, array[_endpoint])
    from hooks.tenants where id = _tenant and cardinality(_applied) > 0;
    return _applied;
end $$;


--
-- Name: choose(bigint, bigint, bigint, bigint, bigint, bigint[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.choose(_floor bigint, _now bigint, _oldest bigint, _sweep_after bigint, _sweep_tenants bigint, _skip bigint[], OUT chosen bigint[], OUT swept_to bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    _next record;
begin
    chosen := array(
        select endpoint from hooks.queues
        where due between _floor and _now and endpoint <> all (_skip)
        order by due, endpoint limit _oldest
    );
    _skip := _skip || chosen;
    swept_to := _sweep_after;
    while swept_to is not null and _sweep_tenants > 0 loop
        select tenant, due, endpoint into _next from hooks.queues
        where tenant > swept_to and due >= _floor and endpoint <> all (_skip)
        order by tenant, due, endpoint limit 1;
        swept_to := _next.tenant;
        _sweep_tenants := _sweep_tenants - 1;
        if _next.due <= _now then
            chosen := chosen || _next.endpoint;
        end if;
    end loop;
end $$;


--
-- Name: close(bigint, bigint, bigint[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.close(_tenant bigint, _revision bigint, _endpoints bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _shape integer[] := array[cardinality(_endpoints)];
begin
    perform hooks.rouse(_tenant, _revision, _endpoints);
    insert into hooks.signals (endpoints, tenants, revisions, timed) values (
        _endpoints, array_fill(_tenant, _shape), array_fill(_revision, _shape), array_fill(0, _shape)
    );
end $$;


--
-- Name: count_deliveries(bigint, smallint, uuid, uuid, boolean, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.count_deliveries(_endpoint bigint, _standing smallint, _low uuid, _high uuid, _descending boolean, _limit bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    perform hooks.line_up(array[_endpoint]) where _standing = 0;
    return (select count(*) from (
        select from hooks.pending
        where _standing = 0 and endpoint = _endpoint and event between _low and _high
        union all
        select from hooks.history
        where _standing <> 0 and endpoint = _endpoint and standing = _standing
            and event between _low and _high
        limit _limit
    ) counted);
end $$;


--
-- Name: count_endpoints(bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.count_endpoints(_tenant bigint) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    return (select count(*) from hooks.endpoints where tenant = _tenant);
end $$;


--
-- Name: count_unfinished(bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.count_unfinished(_limit bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    perform hooks.line_up();
    return (select count(*) from (
        select from hooks.pending order by endpoint, event limit _limit
    ) counted);
end $$;


--
-- Name: direction(boolean); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.direction(_descending boolean) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN CASE WHEN _descending THEN 'desc'::text ELSE 'asc'::text END;


--
-- Name: due(bigint, bigint, bigint, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.due(_fresh bigint, _timed bigint, _not_before bigint, _now bigint) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    RETURN GREATEST(_not_before, LEAST(CASE WHEN (_fresh IS NOT NULL) THEN _now ELSE NULL::bigint END, _timed));


--
-- Name: end_arrivals(bigint[], uuid[], bigint[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.end_arrivals(_endpoints bigint[], _events uuid[], _positions bigint[]) RETURNS integer[]
    LANGUAGE plpgsql
    AS $$
declare
    _payload_bytes integer[];
    _left          hooks.routed[];
begin
    if not exists (select from hooks.live_arrivals) then
        return array_fill(null::integer, array[cardinality(_endpoints)]);
    end if;
    select array_agg(payload_bytes order by n) filter (where n is not null),
        array_agg(
            row(event, tenant, revision, false, position, due, payload_bytes, array[endpoint])
                ::hooks.routed
        ) filter (where n is null)
    into _payload_bytes, _left
    from (
        select generate_series(1, cardinality(_endpoints)) as n, unnest(_endpoints) as endpoint,
            unnest(_events) as event, unnest(_positions) as position
    ) asked full join (
        select unnest(endpoints) as endpoint, event, tenant, revision, position, due, payload_bytes
        from unnest(hooks.take_arrivals())
    ) arrived using (endpoint, event, position);

    -- The next settlement will end most of the rest. But none carries along more than its own size.
    if cardinality(_left) <= cardinality(_endpoints) then
        insert into hooks.arrivals (events) values (_left);
    elsif _left is not null then
        perform hooks.enqueue(_left);
    end if;
    return _payload_bytes;
end $$;


--
-- Name: enqueue(hooks.routed[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.enqueue(_events hooks.routed[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    with queued as (
        insert into hooks.pending (endpoint, event, timed, position, due, payload_bytes)
        select unnest(endpoints), event, timed, position, due, payload_bytes from unnest(_events)
    )
    insert into hooks.signals (endpoints, tenants, revisions, fresh, timed)
    select array_agg(endpoint), array_agg(tenant), array_agg(revision), array_agg(fresh),
        array_agg(timed)
    from (
        select endpoint, min(tenant) as tenant, min(revision) as revision,
            min(position) filter (where not timed) as fresh,
            min(position) filter (where timed) as timed
        from (
            select unnest(endpoints) as endpoint, tenant, revision, timed, position
            from unnest(_events)
        ) deliveries
        group by endpoint
    ) marks
    having count(*) > 0;
end $$;


--
-- Name: erase_payload(bigint, uuid, bigint, smallint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.erase_payload(_tenant bigint, _event uuid, _now bigint, _ending smallint) RETURNS boolean
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _routed    bigint[];
    _cancelled bigint[];
begin
    perform hooks.begin_write();
    perform hooks.line_up();
    -- The same lock as a pruner's, which an update alone would not take.
    select endpoints into _routed from hooks.events
    where id = _event and tenant + 0 = _tenant for update;
    if not found then
        return null;
    end if;
    update hooks.events set payload = '', erased_at = _now where id = _event and erased_at is null;

    with taken as (
        delete from hooks.pending where ctid = any (array(
            select ctid from hooks.pending where endpoint = any (_routed) and event = _event
            for update skip locked
        ))
        returning endpoint, attempts
    ), logged as (
        insert into hooks.history (endpoint, event, attempts, standing, ending, ended_at)
        select endpoint, _event, attempts, 2, _ending, _now from taken
    )
    select array_agg(endpoint) into _cancelled from taken;

    -- Above the revision that any of them was routed by.
    perform hooks.rouse(_tenant, revision + 1, _cancelled) from hooks.tenants
    where id = _tenant and _cancelled is not null;
    return not exists (select from hooks.pending where endpoint = any (_routed) and event = _event);
end $$;


--
-- Name: event_id_text(uuid); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.event_id_text(_id uuid) RETURNS text
    LANGUAGE sql IMMUTABLE STRICT
    RETURN ('evt_'::text || (SELECT string_agg(substr('0123456789abcdefghijklmnopqrstuv'::text, (((SUBSTRING(id.bits FROM n.n FOR 5))::bit(5))::integer + 1), 1), ''::text ORDER BY n.n) AS string_agg FROM (SELECT (('x'::text || encode(uuid_send(event_id_text._id), 'hex'::text)))::bit(130) AS "bit" OFFSET 0) id(bits), generate_series(1, 126, 5) n(n)));


--
-- Name: event_problem(text, bytea, text, text[], text, text); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.event_problem(_event_type text, _payload bytea, _key text, _topics text[], _content_type text, _uid text) RETURNS text
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $_$
declare
    _payload_limit constant integer := 4 * 1024 * 1024;
begin
    return case
        when _payload is null then 'invalid payload: it must not be null'
        when octet_length(_payload) > _payload_limit then format(
            'the payload is %s bytes and the limit is %s: send a link to the data instead',
            octet_length(_payload), _payload_limit)
        when (length(_event_type) <= 256 and _event_type collate "C" ~ '^[!-)+-~]+$') is not true
            then 'invalid event type: it must be 1 to 256 ASCII characters with no space or `*`'
        when (length(_content_type) <= 256 and _content_type collate "C" ~ '^[ -~]*/[ -~]*$') is not true
            then 'invalid content type: it must be a media type such as text/plain'
        when array_ndims(_topics) > 1 then 'invalid topics: it must be an array of one dimension'
        when cardinality(_topics) > 256 then 'invalid topics: it must number at most 256'
        when exists (select from unnest(_topics) topic where not hooks.is_plain(topic, 2048))
            then 'invalid topic: it must be 1 to 2048 bytes with no control characters'
        when _uid is not null and not hooks.is_plain(_uid, 512)
            then 'invalid uid: it must be 1 to 512 bytes with no control characters'
        when _uid collate "C" ~ '^evt_[0-9a-vA-V]{25}[048cgkosCGKOS]$'
            then 'invalid uid: it must not have the form of a generated id'
        when _key is not null and not hooks.is_plain(_key, 512)
            then 'invalid idempotency key: it must be 1 to 512 bytes with no control characters'
    end;
end $_$;


--
-- Name: events_to_prune(bigint, uuid, uuid, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.events_to_prune(_tenant bigint, _from uuid, _before uuid, _budget bigint, OUT ids uuid[], OUT stopped_at uuid) RETURNS record
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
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
                -- With `=`, walking the primary key and filtering would give the same order.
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


--
-- Name: evict(uuid); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.evict(_worker uuid) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    delete from hooks.workers where id = _worker;
    update hooks.queues set holder = null, fresh = 0, timed = 0, not_before = 0, due = 0
    where holder = _worker;
    perform hooks.set_floor(0) where found;
    delete from hooks.mail where holder = _worker and marks is not null;
    delete from hooks.mail where holder = _worker and marks is null;
end $$;


--
-- Name: fence(uuid, bigint, bigint[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.fence(_worker uuid, _epoch bigint, _endpoints bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
begin
    perform from hooks.workers where id = _worker for key share;
    -- A statement of its own, to see what happened while we waited for the lock.
    if not found or (select epoch from hooks.workers where id = _worker) > _epoch then
        raise 'the leases have passed to another worker' using errcode = 'HK001';
    end if;
    return array(
        select e.id from (select distinct unnest(_endpoints) as id) e
        where (select holder from hooks.queues where endpoint = e.id) is distinct from _worker
    );
end $$;


--
-- Name: find_endpoint(bigint, text); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.find_endpoint(_tenant bigint, _uid text) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    -- Asking for a range in order of uid rules out the tenant's other indexes.
    return (
        select id from hooks.endpoints where tenant = _tenant and uid between _uid and _uid
        order by uid
    );
end $$;


--
-- Name: find_event(bigint, text); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.find_event(_tenant bigint, _uid text) RETURNS uuid
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    return (select event from hooks.event_keys where tenant = _tenant and is_uid and key = _uid);
end $$;


--
-- Name: find_tenant(text); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.find_tenant(_uid text) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    return (select id from hooks.tenants where uid = _uid);
end $$;


--
-- Name: get_documents(text[], bigint[], bytea[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.get_documents(_kinds text[], _tenants bigint[], _keys bytea[]) RETURNS TABLE(n bigint, kind text, owned boolean, tenant bigint, key bytea, revision bigint, expires_at bigint, body bytea)
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    return query
    select wanted.n, d.*
    from unnest(_kinds, _tenants, _keys) with ordinality wanted (kind, tenant, key, n),
        lateral (
            select * from hooks.documents d
            where (d.kind, d.owned, d.tenant, d.key)
                = (wanted.kind, wanted.tenant is not null, coalesce(wanted.tenant, 0), wanted.key)
            offset 0
        ) d;
end $$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: events; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.events (
    id uuid NOT NULL,
    tenant bigint NOT NULL,
    created_at bigint NOT NULL,
    deliver_at bigint,
    erased_at bigint,
    endpoints bigint[] NOT NULL,
    event_type text NOT NULL,
    content_type text NOT NULL,
    headers text,
    topics text,
    idempotency_key text,
    uid text,
    payload bytea NOT NULL
)
WITH (toast_tuple_target='4080');
ALTER TABLE ONLY hooks.events ALTER COLUMN payload SET COMPRESSION lz4;


--
-- Name: get_events(uuid[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.get_events(_ids uuid[]) RETURNS SETOF hooks.events
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    return query select * from hooks.events where id = any (_ids);
end $$;


--
-- Name: get_outbox_event(uuid); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.get_outbox_event(_id uuid) RETURNS SETOF hooks.unrouted
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    return query
    select id, tenant, created_at, deliver_at, event_type, content_type, null::text, topics,
        idempotency_key, uid, payload
    from hooks.outbox where id = _id;
end $$;


--
-- Name: get_summaries(uuid[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.get_summaries(_ids uuid[]) RETURNS TABLE(id uuid, tenant bigint, created_at bigint, deliver_at bigint, event_type text, topics text, uid text, payload_bytes integer, erased_at bigint)
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    return query
    select e.id, e.tenant, e.created_at, e.deliver_at, e.event_type, e.topics, e.uid,
        octet_length(e.payload), e.erased_at
    from hooks.events e where e.id = any (_ids);
end $$;


--
-- Name: get_tallies(bigint, integer, bigint[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.get_tallies(_endpoint bigint, _period integer, _starts bigint[]) RETURNS TABLE(n bigint, delivered bigint, failed bigint, failed_attempts bigint)
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    return query
    select s.n, t.delivered, t.failed, t.failed_attempts
    from unnest(_starts) with ordinality s (start, n), lateral (
        select * from hooks.tallies
        where period = _period and start = s.start and endpoint = _endpoint offset 0
    ) t;
end $$;


--
-- Name: is_plain(text, integer); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.is_plain(_text text, _most integer) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN COALESCE((((octet_length(convert_to(_text, 'UTF8'::name)) >= 1) AND (octet_length(convert_to(_text, 'UTF8'::name)) <= _most)) AND (encode(convert_to(_text, 'UTF8'::name), 'hex'::text) !~ '^(?:..)*(?:[01].|7f|c2[89].)'::text)), false);


--
-- Name: keep_marks(hooks.mark[], bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.keep_marks(_marks hooks.mark[], _now bigint, OUT earliest bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    with kept as (
        insert into hooks.queues as q (endpoint, tenant, fresh, timed, changed, due)
        select m.endpoint, min(m.tenant), min(m.fresh), min(m.timed), bool_or(m.changed),
            hooks.due(min(m.fresh), min(m.timed), 0, _now)
        from unnest(_marks) m group by m.endpoint
        on conflict (endpoint) do update set
            fresh = least(q.fresh, excluded.fresh),
            timed = least(q.timed, excluded.timed),
            changed = q.changed or excluded.changed,
            not_before = case when excluded.changed then 0 else q.not_before end,
            due = case when q.holder is null then least(q.due, hooks.due(
                least(q.fresh, excluded.fresh), least(q.timed, excluded.timed),
                case when excluded.changed then 0 else q.not_before end, _now
            )) end
        where excluded.changed
            or least(q.fresh, excluded.fresh) is distinct from q.fresh
            or least(q.timed, excluded.timed) is distinct from q.timed
        returning q.due
    )
    select min(due) into earliest from kept;
end $$;


--
-- Name: lease(uuid, bigint, bigint, bigint, bigint, bigint[], bigint[], bigint[], bigint[], bigint, bigint, bigint, bigint[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.lease(_worker uuid, _epoch bigint, _now bigint, _until bigint, _load bigint, _released bigint[], _fresh bigint[], _timed bigint[], _not_before bigint[], _oldest bigint, _sweep_after bigint, _sweep_tenants bigint, _skip bigint[], OUT behind boolean, OUT horizon bigint, OUT granted integer, OUT next_due bigint, OUT swept_to bigint, OUT peer_loads bigint[], OUT endpoints bigint[], OUT tenants bigint[], OUT fresh_marks bigint[], OUT timed_marks bigint[], OUT changes boolean[], OUT healths text[]) RETURNS record
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _new_epoch boolean;
    _marks     hooks.mark[];
    _direct    hooks.mark[];
    _posted    hooks.mark[];
    _told      bigint[];
    _floor     bigint;
begin
    perform hooks.lock_queues();
    select epoch < _epoch into _new_epoch from hooks.workers where id = _worker and epoch <= _epoch;
    if not found then
        raise 'the leases have passed to another worker' using errcode = 'HK001';
    end if;
    select last_value + 4095 into horizon from hooks.numbers;

    -- Both wait for settlements, which a mere renewal does not. So they come before the arrivals.
    perform from hooks.workers where id = _worker and _new_epoch for update;
    perform hooks.evict(expired)
    from unnest(array(
        select id from hooks.workers where id <> _worker and until <= _now order by id
    )) expired;

    -- Marks for endpoints that the caller keeps go straight into its news, at no write. Those for
    -- other holders go by mail, and only the rest into `queues`.
    select * into _marks, behind from hooks.take_signals(horizon);
    if not behind then
        _marks := _marks || hooks.take_mail(_worker);
    end if;
    select array_agg(m) filter (where way = 'direct'), array_agg(m) filter (where way = 'mail'),
        array_agg(m) filter (where way = 'queues')
    into _direct, _posted, _marks
    from unnest(_marks) m, lateral (
        select case
            when m.holder is null then 'queues'
            when behind or m.holder <> _worker then 'mail'
            when m.endpoint in (select unnest(_released)) then 'queues'
            else 'direct'
        end
    ) w (way);
    perform hooks.post_marks(_posted) where _posted is not null;
    select hooks.keep_marks(_marks, _now) into _floor where _marks is not null;
    if behind then
        perform hooks.set_floor(0);
        return;
    end if;

    if _new_epoch or _until is not null then
        update hooks.workers
        set epoch = _epoch, until = coalesce(_until, until), load = coalesce(_load, load)
        where id = _worker;
    end if;
    if cardinality(_released) > 0 then
        _floor := least(
            _floor, hooks.release(_worker, _now, _released, _fresh, _timed, _not_before)
        );
    end if;
    if _new_epoch then
        _direct := _direct || array(
            select row(endpoint, tenant, 0, 0, false, holder)::hooks.mark
            from hooks.queues where holder = _worker
        );
    end if;

    _floor := least(
        _floor, coalesce((select due from hooks.queue_floor order by n desc limit 1), 0)
    );
    select * into _told, swept_to
    from hooks.choose(_floor, _now, _oldest, _sweep_after, _sweep_tenants, _skip);
    granted := cardinality(_told);

    select array_agg(endpoint), array_agg(tenant), array_agg(fresh), array_agg(timed),
        array_agg(changed), array_agg((
            select health from hooks.endpoints
            where id = news.endpoint and (_new_epoch or news.is_granted)
        ))
    into endpoints, tenants, fresh_marks, timed_marks, changes, healths
    from (
        select endpoint, min(tenant) as tenant, min(fresh) as fresh, min(timed) as timed,
            bool_or(changed) as changed, bool_or(is_granted) as is_granted
        from (
            select endpoint, tenant, fresh, timed, changed, false as is_granted from unnest(_direct)
            union all
            select endpoint, tenant, fresh, timed, changed, true from hooks.queues
            where endpoint = any (_told)
        ) parts
        group by endpoint
    ) news;
    update hooks.queues
    set holder = _worker, due = null, fresh = null, timed = null, changed = false
    where endpoint = any (_told);

    _floor := coalesce(
        (select due from hooks.queues where due >= _floor order by due, endpoint limit 1),
        9223372036854775807
    );
    perform hooks.set_floor(_floor);
    select due into next_due from hooks.queues where due >= _floor and endpoint <> all (_skip)
    order by due, endpoint limit 1;
    peer_loads := array(select load from hooks.workers where id <> _worker order by id);

    -- If a crash undoes a call that only brought news, the news is told again. So it need not keep
    -- the caller, and the lock, waiting for the disk.
    if granted = 0 and cardinality(_released) = 0 and _until is null and not _new_epoch then
        perform set_config('synchronous_commit', 'off', true);
    end if;
end $$;


--
-- Name: leave(uuid); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.leave(_worker uuid) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    perform hooks.lock_queues();
    perform hooks.evict(_worker);
end $$;


--
-- Name: line_up(bigint[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.line_up(_endpoints bigint[] DEFAULT NULL::bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    _wanted hooks.routed[];
    _others hooks.routed[];
begin
    -- Unlike `&&`, `in` hashes the endpoints.
    perform from (
        select unnest(e.endpoints) as endpoint from hooks.live_arrivals, unnest(events) e
    ) arrived
    where _endpoints is null or endpoint in (select unnest(_endpoints)) limit 1;
    if not found then
        return;
    end if;
    select array_agg(e) filter (where wanted), array_agg(e) filter (where not wanted)
    into _wanted, _others
    from unnest(hooks.take_arrivals()) e, lateral (
        select bool_or(_endpoints is null or endpoint in (select unnest(_endpoints)))
        from unnest(e.endpoints) endpoint
    ) w (wanted);
    perform hooks.enqueue(_wanted);
    insert into hooks.arrivals (events) select _others where _others is not null;
end $$;


--
-- Name: document_revisions; Type: SEQUENCE; Schema: hooks; Owner: -
--

CREATE SEQUENCE hooks.document_revisions
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: documents; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.documents (
    kind text NOT NULL COLLATE pg_catalog."C",
    owned boolean NOT NULL,
    tenant bigint NOT NULL,
    key bytea NOT NULL,
    revision bigint DEFAULT nextval('hooks.document_revisions'::regclass) NOT NULL,
    expires_at bigint,
    body bytea NOT NULL
);


--
-- Name: list_all_documents(text, bigint, bytea, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.list_all_documents(_kind text, _tenant bigint, _low bytea, _limit bigint) RETURNS SETOF hooks.documents
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    return query
    select * from hooks.documents
    where kind = _kind and (owned, tenant, key) >= (_tenant is not null, coalesce(_tenant, 0), _low)
    order by owned, tenant, key limit _limit;
end $$;


--
-- Name: history; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.history (
    endpoint bigint NOT NULL,
    event uuid NOT NULL,
    attempt uuid,
    attempted_at bigint,
    duration bigint,
    ended_at bigint,
    attempts integer NOT NULL,
    standing smallint NOT NULL,
    ending smallint,
    outcome smallint,
    succeeded boolean,
    manual boolean,
    retry_after bytea,
    location bytea,
    body bytea
)
WITH (toast_tuple_target='8160');


--
-- Name: list_attempts_of(uuid, bigint, boolean[], uuid, uuid, boolean, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.list_attempts_of(_event uuid, _endpoint bigint, _succeeded boolean[], _low uuid, _high uuid, _descending boolean, _limit bigint) RETURNS SETOF hooks.history
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    return query
    select h.*
    from unnest(case when _endpoint is not null then array[_endpoint]
            else (select endpoints from hooks.events where id = _event) end) routed,
        unnest('{0, 1, 2}'::smallint[]) wanted,
        lateral (
            select * from hooks.history
            where endpoint = routed and standing = wanted and event = _event offset 0
        ) h
    where h.succeeded = any (_succeeded) and h.attempt between _low and _high
    order by case when _descending then h.attempt end desc, h.attempt
    limit _limit;
end $$;


--
-- Name: list_attempts_to(bigint, boolean[], uuid, uuid, boolean, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.list_attempts_to(_endpoint bigint, _succeeded boolean[], _low uuid, _high uuid, _descending boolean, _limit bigint) RETURNS SETOF hooks.history
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $_$
begin
    return query execute format(
        'select h.* from unnest($5) wanted, lateral (
            select * from hooks.history
            where endpoint = $4 and succeeded = wanted and attempt between $1 and $2
            order by attempt %1$s limit $3
        ) h
        order by attempt %1$s limit $3',
        hooks.direction(_descending)
    ) using _low, _high, _limit, _endpoint, _succeeded;
end $_$;


--
-- Name: pending; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.pending (
    endpoint bigint NOT NULL,
    event uuid NOT NULL,
    "position" bigint NOT NULL,
    due bigint NOT NULL,
    payload_bytes integer NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    timed boolean NOT NULL,
    manual boolean DEFAULT false NOT NULL,
    alone boolean DEFAULT false NOT NULL,
    sending boolean DEFAULT false NOT NULL,
    first_attempt_at bigint
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');


--
-- Name: deliveries; Type: VIEW; Schema: hooks; Owner: -
--

CREATE VIEW hooks.deliveries AS
 SELECT pending.endpoint,
    pending.event,
    (0)::smallint AS standing,
    pending.attempts,
    pending.due,
    pending.sending,
    NULL::smallint AS ending,
    NULL::bigint AS ended_at
   FROM hooks.pending
UNION ALL
 SELECT history.endpoint,
    history.event,
    history.standing,
    history.attempts,
    NULL::bigint AS due,
    NULL::boolean AS sending,
    history.ending,
    history.ended_at
   FROM hooks.history
  WHERE (history.standing = ANY (ARRAY[1, 2]));


--
-- Name: list_deliveries_among(uuid[], uuid, bigint, uuid, bigint, boolean, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.list_deliveries_among(_events uuid[], _after_event uuid, _after_endpoint bigint, _before_event uuid, _before_endpoint bigint, _descending boolean, _limit bigint) RETURNS SETOF hooks.deliveries
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    return query
    select d.*
    from unnest(_events) wanted, lateral (
        select id from unnest((select endpoints from hooks.events where id = wanted)) id
        where (_after_event is null or (wanted, id) > (_after_event, _after_endpoint))
            and (_before_event is null or (wanted, id) < (_before_event, _before_endpoint))
        order by case when _descending then id end desc, id offset 0
    ) routed, hooks.routed_delivery(wanted, routed.id) d
    limit _limit;
end $$;


--
-- Name: list_deliveries_of(uuid, bigint, bigint, boolean, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.list_deliveries_of(_event uuid, _low bigint, _high bigint, _descending boolean, _limit bigint) RETURNS SETOF hooks.deliveries
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $_$
begin
    return query execute format(
        'select d.*
        from (
            select id from unnest((select endpoints from hooks.events where id = $4)) id
            where id between $1 and $2 order by id %1$s limit $3
        ) routed, hooks.routed_delivery($4, routed.id) d
        order by d.endpoint %1$s',
        hooks.direction(_descending)
    ) using _low, _high, _limit, _event;
end $_$;


--
-- Name: list_deliveries_to(bigint, smallint[], uuid, uuid, boolean, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.list_deliveries_to(_endpoint bigint, _standings smallint[], _low uuid, _high uuid, _descending boolean, _limit bigint) RETURNS SETOF hooks.deliveries
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $_$
begin
    perform hooks.line_up(array[_endpoint]) where 0 = any (_standings);
    return query execute format(
        '(
            select endpoint, event, 0::smallint, attempts, due, sending, null::smallint,
                null::bigint
            from hooks.pending
            where 0 = any ($5) and endpoint = $4 and event between $1 and $2
            order by event %1$s limit $3
        ) union all (
            select h.* from unnest($5) wanted, lateral (
                select endpoint, event, standing, attempts, null::bigint, null::boolean, ending,
                    ended_at
                from hooks.history
                where endpoint = $4 and standing = wanted and event between $1 and $2
                order by event %1$s limit $3
            ) h
            where wanted <> 0
        )
        order by event %1$s limit $3',
        hooks.direction(_descending)
    ) using _low, _high, _limit, _endpoint, _standings;
end $_$;


--
-- Name: list_documents(text, bigint, bytea, bytea, boolean, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.list_documents(_kind text, _tenant bigint, _low bytea, _before bytea, _descending boolean, _limit bigint) RETURNS SETOF hooks.documents
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $_$
begin
    return query execute format(
        'select * from hooks.documents
        where (kind, owned, tenant) = ($1, $2, $3) and key >= $4 and key < $5
        order by key %s limit $6',
        hooks.direction(_descending)
    ) using _kind, _tenant is not null, coalesce(_tenant, 0), _low, _before, _limit;
end $_$;


--
-- Name: endpoints; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.endpoints (
    id bigint NOT NULL,
    tenant bigint NOT NULL,
    revision bigint NOT NULL,
    uid text COLLATE pg_catalog."C",
    document bytea NOT NULL,
    failures bigint DEFAULT 0 NOT NULL,
    health text
)
WITH (fillfactor='70');


--
-- Name: list_endpoints(bigint, bigint, bigint, boolean, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.list_endpoints(_tenant bigint, _low bigint, _high bigint, _descending boolean, _limit bigint) RETURNS SETOF hooks.endpoints
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $_$
begin
    -- With `=`, walking the primary key and filtering would give the same order.
    return query execute format(
        'select * from hooks.endpoints where tenant = any (array[$4]) and id between $1 and $2
        order by tenant %1$s, id %1$s limit $3',
        hooks.direction(_descending)
    ) using _low, _high, _limit, _tenant;
end $_$;


--
-- Name: list_event_ids(bigint, uuid, uuid, boolean, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.list_event_ids(_tenant bigint, _low uuid, _high uuid, _descending boolean, _limit bigint) RETURNS TABLE(id uuid)
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $_$
begin
    -- With `=`, walking the primary key and filtering would give the same order.
    return query execute format(
        'select id from hooks.events where tenant = any (array[$4]) and id between $1 and $2
        order by tenant %1$s, id %1$s limit $3',
        hooks.direction(_descending)
    ) using _low, _high, _limit, _tenant;
end $_$;


--
-- Name: list_events(bigint, uuid, uuid, boolean, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.list_events(_tenant bigint, _low uuid, _high uuid, _descending boolean, _limit bigint) RETURNS SETOF hooks.events
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $_$
begin
    -- With `=`, walking the primary key and filtering would give the same order.
    return query execute format(
        'select * from hooks.events where tenant = any (array[$4]) and id between $1 and $2
        order by tenant %1$s, id %1$s limit $3',
        hooks.direction(_descending)
    ) using _low, _high, _limit, _tenant;
end $_$;


--
-- Name: list_failing_endpoints(bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.list_failing_endpoints(_limit bigint) RETURNS SETOF hooks.endpoints
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    return query
    select * from hooks.endpoints where failures > 0 order by failures desc, id desc limit _limit;
end $$;


--
-- Name: list_failures(bigint, uuid, bigint, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.list_failures(_ended_at bigint, _event uuid, _endpoint bigint, _limit bigint) RETURNS TABLE(tenant bigint, endpoint bigint, event uuid, attempts integer, due bigint, ending smallint, ended_at bigint)
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    return query
    select e.tenant, h.endpoint, h.event, h.attempts, null::bigint, h.ending, h.ended_at
    from hooks.history h,
        lateral (select e.tenant from hooks.events e where e.id = h.event offset 0) e
    where h.ending > 0 and (h.ended_at, h.event, h.endpoint) < (_ended_at, _event, _endpoint)
    order by h.ended_at desc, h.event desc, h.endpoint desc limit _limit;
end $$;


--
-- Name: list_fronts(bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.list_fronts(_limit bigint) RETURNS TABLE(endpoint bigint, due bigint, not_before bigint)
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    perform hooks.line_up();
    return query
    with recursive firsts as (
        (
            select p.endpoint, p.due from hooks.pending p where p.position >= 0
            order by p.endpoint, p.timed, p.position limit 1
        ) union all
        select next.* from firsts f, lateral (
            select p.endpoint, p.due from hooks.pending p
            where p.position >= 0 and p.endpoint > f.endpoint
            order by p.endpoint, p.timed, p.position limit 1
        ) next
    )
    select f.endpoint,
        least(f.due, (
            select p.due from hooks.pending p
            where p.endpoint = f.endpoint and p.timed and p.position >= 0
            order by p.position limit 1
        )),
        coalesce((
            select case when q.holder is null then q.not_before end
            from hooks.queues q where q.endpoint = f.endpoint
        ), 0)
    from firsts f limit _limit;
end $$;


--
-- Name: tenants; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.tenants (
    id bigint NOT NULL,
    revision bigint NOT NULL,
    last_removal bigint DEFAULT 0 NOT NULL,
    uid text COLLATE pg_catalog."C",
    document bytea NOT NULL
)
WITH (fillfactor='70');


--
-- Name: list_tenants(bigint, bigint, boolean, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.list_tenants(_low bigint, _high bigint, _descending boolean, _limit bigint) RETURNS SETOF hooks.tenants
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $_$
begin
    return query execute format(
        'select * from hooks.tenants where id between $1 and $2 order by id %s limit $3',
        hooks.direction(_descending)
    ) using _low, _high, _limit;
end $_$;


--
-- Name: take_lock(integer); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.take_lock(_which integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    perform hooks.begin_write();
    -- A caller that stops reading its answer would hold the lock for good.
    perform set_config('tcp_user_timeout', '10s', true);
    perform pg_advisory_xact_lock(1752133483, _which); -- "hook" in ASCII
end $$;


--
-- Name: lock_queues(); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.lock_queues() RETURNS void
    LANGUAGE sql
    RETURN hooks.take_lock(2);


--
-- Name: post_marks(hooks.mark[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.post_marks(_marks hooks.mark[]) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    insert into hooks.mail (holder, marks)
    select m.holder, array_agg(m) from unnest(_marks) m group by m.holder;
end $$;


--
-- Name: prune(bigint, uuid, uuid, bigint, boolean, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.prune(_tenant bigint, _from uuid, _before uuid, _ended_by bigint, _abandon boolean, _budget bigint, OUT removed bigint, OUT kept bigint, OUT earliest_end bigint, OUT stopped_at uuid) RETURNS record
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _ids    uuid[];
    _locked tid[];
begin
    perform hooks.begin_write();
    perform hooks.line_up() where _abandon;
    select * into _ids, stopped_at from hooks.events_to_prune(_tenant, _from, _before, _budget);
    _locked := array(select ctid from hooks.events where id = any (_ids) for update skip locked);
    if _abandon then
        delete from hooks.pending where ctid = any (array(
            select p.ctid from hooks.events e, lateral (
                select ctid from hooks.pending where endpoint = any (e.endpoints) and event = e.id
                for update skip locked
            ) p
            where e.ctid = any (_locked)
        ));
    end if;

    with finished as materialized (
        select e.ctid as row_id, e.tenant, e.idempotency_key, e.uid, h.row_ids as history,
            greatest(e.created_at, h.ended_at) as ended_at
        from hooks.events e, lateral (
            select array_agg(h.ctid) as row_ids, max(h.ended_at) as ended_at
            from unnest(e.endpoints) routed, lateral (
                select ctid, ended_at from hooks.history
                where endpoint = routed and standing = any ('{0, 1, 2}') and event = e.id offset 0
            ) h
        ) h
        where e.ctid = any (_locked) and not exists (
            select from hooks.pending where endpoint = any (e.endpoints) and event = e.id offset 0
        ) and e.id not in (select a.event from hooks.live_arrivals, unnest(events) a)
    ), expired as (
        select * from finished where ended_at <= _ended_by
    ), events as (
        delete from hooks.events where ctid = any (array(select row_id from expired))
    ), history as (
        delete from hooks.history where ctid = any (array(select unnest(history) from expired))
    ), keys as (
        delete from hooks.event_keys where ctid = any (array(
            select taken.ctid
            from expired e,
                lateral (values (false, e.idempotency_key), (true, e.uid)) k (is_uid, key),
                lateral (
                    select ctid from hooks.event_keys
                    where tenant = e.tenant and is_uid = k.is_uid and key = k.key offset 0
                ) taken
            where k.key is not null
        ))
    )
    select count(*) filter (where ended_at <= _ended_by),
        min(ended_at) filter (where ended_at > _ended_by)
    into removed, earliest_end from finished;

    kept := cardinality(_ids) - removed;
    if cardinality(_locked) < cardinality(_ids) then
        earliest_end := _ended_by;
    end if;
end $$;


--
-- Name: publish(text, bytea, text, text, text[], text, timestamp with time zone, text); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.publish(event_type text, payload bytea, tenant text DEFAULT 'default'::text, idempotency_key text DEFAULT NULL::text, topics text[] DEFAULT NULL::text[], content_type text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, uid text DEFAULT NULL::text) RETURNS text
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _written record;
begin
    _written := hooks.write_outbox(
        tenant, event_type, payload, idempotency_key, topics,
        coalesce(content_type, 'application/json'),
        case when deliver_at is not null then
            least(greatest(extract(epoch from deliver_at), 0), 1e12) * 1000000
        end::bigint,
        uid);
    case _written.verdict
        when 0 then
            return hooks.event_id_text(_written.event);
        when 1 then
            raise foreign_key_violation using message = format(
                'there is no tenant %s: create it, or register an endpoint for it, first',
                coalesce(to_json(left(tenant, 512))::text, 'null'));
        when 2 then
            raise unique_violation using message = format(
                'this idempotency key belongs to a different event, %s: use a new key',
                hooks.event_id_text(_written.event));
        else
            raise unique_violation using
                message = format('the uid %s is taken: choose another', to_json(uid));
    end case;
end $$;


--
-- Name: publish(text, json, text, text, text[], text, timestamp with time zone, text); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.publish(event_type text, payload json, tenant text DEFAULT 'default'::text, idempotency_key text DEFAULT NULL::text, topics text[] DEFAULT NULL::text[], content_type text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, uid text DEFAULT NULL::text) RETURNS text
    LANGUAGE sql
    RETURN hooks.publish(event_type, convert_to((payload)::text, 'UTF8'::name), tenant, idempotency_key, topics, content_type, deliver_at, uid);


--
-- Name: publish(text, jsonb, text, text, text[], text, timestamp with time zone, text); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.publish(event_type text, payload jsonb, tenant text DEFAULT 'default'::text, idempotency_key text DEFAULT NULL::text, topics text[] DEFAULT NULL::text[], content_type text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, uid text DEFAULT NULL::text) RETURNS text
    LANGUAGE sql
    RETURN hooks.publish(event_type, convert_to((payload)::text, 'UTF8'::name), tenant, idempotency_key, topics, content_type, deliver_at, uid);


--
-- Name: publish(text, text, text, text, text[], text, timestamp with time zone, text); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.publish(event_type text, payload text, tenant text DEFAULT 'default'::text, idempotency_key text DEFAULT NULL::text, topics text[] DEFAULT NULL::text[], content_type text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, uid text DEFAULT NULL::text) RETURNS text
    LANGUAGE sql
    RETURN hooks.publish(event_type, convert_to(payload, 'UTF8'::name), tenant, idempotency_key, topics, content_type, deliver_at, uid);


--
-- Name: put_document(text, bigint, bytea, bigint, bigint, bytea); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.put_document(_kind text, _tenant bigint, _key bytea, _revision bigint, _expires_at bigint, _body bytea) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _next bigint;
begin
    perform hooks.begin_write();
    if _revision = 0 then
        insert into hooks.documents (kind, owned, tenant, key, expires_at, body)
        values (_kind, _tenant is not null, coalesce(_tenant, 0), _key, _expires_at, _body)
        on conflict do nothing
        returning revision into _next;
    else
        update hooks.documents set revision = default, expires_at = _expires_at, body = _body
        where (kind, owned, tenant, key) = (_kind, _tenant is not null, coalesce(_tenant, 0), _key)
            and revision = _revision
        returning revision into _next;
    end if;
    return _next;
end $$;


--
-- Name: put_endpoint(bigint, bigint, text, bigint, bytea); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.put_endpoint(_id bigint, _tenant bigint, _uid text, _revision bigint, _document bytea) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _next bigint;
begin
    perform hooks.begin_write();
    select revision + 1 into _next from hooks.tenants where id = _tenant for no key update;
    if not found then
        return 0;
    elsif _revision = 0 then
        insert into hooks.endpoints (id, tenant, revision, uid, document)
        values (_id, _tenant, _next, _uid, _document)
        on conflict (id) do nothing;
    else
        update hooks.endpoints set revision = _next, uid = _uid, document = _document
        where id = _id and tenant = _tenant and revision = _revision;
    end if;
    if not found then
        return 0;
    end if;
    update hooks.tenants set revision = _next where id = _tenant;
    perform hooks.rouse(_tenant, _next, array[_id]);
    return _next;
exception when unique_violation then
    return -1;
end $$;


--
-- Name: put_tenant(bigint, text, bigint, bytea); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.put_tenant(_id bigint, _uid text, _revision bigint, _document bytea) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    perform hooks.begin_write();
    if _revision = 0 then
        insert into hooks.tenants (id, revision, uid, document) values (_id, 1, _uid, _document)
        on conflict (id) do nothing;
    else
        update hooks.tenants set revision = revision + 1, uid = _uid, document = _document
        where id = _id and revision = _revision;
    end if;
    return case when found then _revision + 1 else 0 end;
exception when unique_violation then
    -- Two creations of one tenant can meet in the index of uids first.
    return case when _revision = 0 and exists (select from hooks.tenants where id = _id)
        then 0 else -1 end;
end $$;


--
-- Name: read(bigint[], boolean[], bigint[], uuid[], bigint[], boolean[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.read(_endpoints bigint[], _timed boolean[], _positions bigint[], _events uuid[], _limits bigint[], _from_back boolean[]) RETURNS TABLE(n bigint, endpoint bigint, event uuid, "position" bigint, due bigint, payload_bytes integer, attempts integer, timed boolean, manual boolean, alone boolean, sending boolean, first_attempt_at bigint)
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    perform hooks.line_up(_endpoints) where false = any (_timed);
    return query
    select r.n, page.*
    from unnest(_endpoints, _timed, _positions, _events, _limits, _from_back)
            with ordinality r (endpoint, timed, position, event, most, from_back, n),
        lateral (
            (
                select * from hooks.pending p
                where not r.from_back and p.endpoint = r.endpoint and p.timed = r.timed
                    and p.position >= 0 and (p.position, p.event) >= (r.position, r.event)
                order by p.position, p.event limit r.most
            ) union all (
                select * from hooks.pending p
                where r.from_back and p.endpoint = r.endpoint and p.timed = r.timed
                    and p.position >= 0 and (p.position, p.event) >= (r.position, r.event)
                order by p.position desc, p.event desc limit r.most
            )
        ) page;
end $$;


--
-- Name: read_log(text, bigint, text, bigint, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.read_log(_log text, _from bigint, _aggregate text, _limit bigint, _bytes bigint) RETURNS TABLE(truncated bigint, last bigint, sequence bigint, system_time bigint, emitter text, aggregate text, cause text, processors text, payload bytea)
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    return query
    select l.truncated, l.last, page.sequence, page.system_time, page.emitter, page.aggregate,
        page.cause, page.processors, page.payload
    from hooks.logs l left join lateral (
        select *, sum(octet_length(matching.payload)) over (rows unbounded preceding) as bytes
        from (
            (
                select * from hooks.log_events e
                where _aggregate is null
                    and e.log = l.id and e.sequence >= greatest(_from, l.truncated + 1)
                order by e.sequence limit _limit
            ) union all (
                -- Asking for a range in order of aggregate rules out the primary key.
                select * from hooks.log_events e
                where _aggregate is not null and e.log = l.id and e.aggregate <= _aggregate
                    and (e.aggregate, e.sequence) >= (_aggregate, greatest(_from, l.truncated + 1))
                order by e.aggregate, e.sequence limit _limit
            )
        ) matching
    ) page on page.bytes - octet_length(page.payload) < _bytes
    where l.name = _log;
end $$;


--
-- Name: read_outbox(bigint, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.read_outbox(_limit bigint, _bytes bigint) RETURNS SETOF hooks.unrouted
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _cursor record;
begin
    select * into _cursor from (select * from hooks.outbox_cursor order by version desc limit 1) c
    where server_started = pg_postmaster_start_time();
    return query
    select id, tenant, created_at, deliver_at, event_type, content_type, null::text, topics,
        idempotency_key, uid, payload
    from (
        select *, sum(octet_length(payload)) over (rows unbounded preceding) as bytes
        from (
            select o.* from unnest(_cursor.late_xacts, _cursor.late_numbers) late (xact, number),
                lateral (
                    select * from hooks.outbox where xact = late.xact and number >= late.number
                    order by number offset 0
                ) o
            union all (
                select * from hooks.outbox
                where xact is not null
                    and (xact, number) >= (coalesce(_cursor.xact, '0'), coalesce(_cursor.number, 0))
                order by xact, number
            )
            limit _limit
        ) waiting
    ) page
    where bytes - octet_length(payload) < _bytes;
end $$;


--
-- Name: signal_cursor; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.signal_cursor (
    below xid8 NOT NULL,
    running xid8[] NOT NULL,
    horizon bigint NOT NULL,
    server_started timestamp with time zone NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');


--
-- Name: read_signal_cursor(); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.read_signal_cursor() RETURNS hooks.signal_cursor
    LANGUAGE plpgsql STABLE
    AS $$
declare
    _cursor hooks.signal_cursor;
begin
    select * into _cursor from hooks.signal_cursor order by below desc limit 1;
    if _cursor.server_started is distinct from pg_postmaster_start_time() then
        _cursor.below := '0';
        _cursor.running := '{}';
    end if;
    return _cursor;
end $$;


--
-- Name: release(uuid, bigint, bigint[], bigint[], bigint[], bigint[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.release(_worker uuid, _now bigint, _endpoints bigint[], _fresh bigint[], _timed bigint[], _not_before bigint[], OUT earliest bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    with freed as (
        select distinct on (r.endpoint) r.endpoint, q.ctid as row_id,
            least(q.fresh, r.fresh) as fresh, least(q.timed, r.timed) as timed,
            case when q.changed then 0 else r.not_before end as not_before
        from unnest(_endpoints, _fresh, _timed, _not_before)
                with ordinality r (endpoint, fresh, timed, not_before, n),
            lateral (select ctid, * from hooks.queues where endpoint = r.endpoint offset 0) q
        where q.holder = _worker
        order by r.endpoint, r.n
    ), forgotten as (
        delete from hooks.queues
        where ctid = any (array(select row_id from freed where coalesce(fresh, timed) is null))
    ), kept as (
        update hooks.queues q
        set holder = null, fresh = f.fresh, timed = f.timed, not_before = f.not_before,
            due = hooks.due(f.fresh, f.timed, f.not_before, _now)
        from freed f
        where q.ctid = f.row_id and coalesce(f.fresh, f.timed) is not null
        returning q.due
    )
    select min(due) into earliest from kept;
end $$;


--
-- Name: remove_document(text, bigint, bytea, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.remove_document(_kind text, _tenant bigint, _key bytea, _revision bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    perform hooks.begin_write();
    delete from hooks.documents
    where (kind, owned, tenant, key) = (_kind, _tenant is not null, coalesce(_tenant, 0), _key)
        and revision = coalesce(_revision, revision);
    return found;
end $$;


--
-- Name: remove_documents_of(bigint, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.remove_documents_of(_tenant bigint, _limit bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _removed bigint;
begin
    perform hooks.begin_write();
    -- Asking for a range in order of tenant rules out the primary key.
    delete from hooks.documents where ctid = any (array(
        select ctid from hooks.documents
        where owned and revision > 0 and tenant between _tenant and _tenant
        order by tenant limit _limit for update skip locked
    ));
    get diagnostics _removed = row_count;
    return _removed;
end $$;


--
-- Name: remove_endpoint(bigint, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.remove_endpoint(_tenant bigint, _id bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _next bigint;
begin
    perform hooks.begin_write();
    select revision + 1 into _next from hooks.tenants where id = _tenant for no key update;
    if found then
        delete from hooks.endpoints where id = _id and tenant = _tenant;
    end if;
    if not found then
        return false;
    end if;
    update hooks.tenants set revision = _next, last_removal = _next where id = _tenant;
    perform hooks.close(_tenant, _next, array[_id]);
    return true;
end $$;


--
-- Name: remove_expired_documents(bigint, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.remove_expired_documents(_now bigint, _limit bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _removed bigint;
begin
    perform hooks.begin_write();
    delete from hooks.documents where ctid = any (array(
        select ctid from hooks.documents where expires_at <= _now
        order by expires_at limit _limit for update skip locked
    ));
    get diagnostics _removed = row_count;
    return _removed;
end $$;


--
-- Name: remove_tallies(integer, bigint, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.remove_tallies(_period integer, _before bigint, _limit bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _removed bigint;
begin
    perform hooks.begin_write();
    delete from hooks.tallies where ctid = any (array(
        select ctid from hooks.tallies where period = _period and start < _before
        limit _limit for update skip locked
    ));
    get diagnostics _removed = row_count;
    return _removed;
end $$;


--
-- Name: remove_tallies_of(bigint, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.remove_tallies_of(_tenant bigint, _limit bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _removed bigint;
begin
    perform hooks.begin_write();
    delete from hooks.tallies where ctid = any (array(
        select ctid from hooks.tallies where tenant = _tenant limit _limit for update skip locked
    ));
    get diagnostics _removed = row_count;
    return _removed;
end $$;


--
-- Name: remove_tenant(bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.remove_tenant(_id bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _revision  bigint;
    _endpoints bigint[];
begin
    perform hooks.begin_write();
    delete from hooks.tenants where id = _id returning revision + 1 into _revision;
    if not found then
        return false;
    end if;
    with removed as (delete from hooks.endpoints where tenant = _id returning id)
    select array_agg(id) into _endpoints from removed;
    perform hooks.close(_id, _revision, _endpoints) where _endpoints is not null;
    return true;
end $$;


--
-- Name: requeue(bigint, bigint, uuid[], bigint[], boolean[], bigint[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.requeue(_tenant bigint, _endpoint bigint, _events uuid[], _due bigint[], _waiting boolean[], _ended_at bigint[]) RETURNS uuid[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _revision constant bigint := coalesce((select revision from hooks.tenants where id = _tenant), 0);
    _applied  uuid[];
    _mark     bigint;
    _rouse    boolean;
begin
    perform hooks.begin_write();
    perform hooks.line_up(array[_endpoint]);
    -- The lock against pruning and other replays. The next statement sees what its holder wrote.
    perform from hooks.events where id = any (_events) order by id for no key update;

    with asked as (
        select *
        from unnest(_events, _due, _waiting, _ended_at) a (event, due, waiting, ended_at), lateral (
            select ctid as event_row, tenant, octet_length(payload) as payload_bytes
            from hooks.events where id = a.event offset 0
        ) e
        where e.tenant = _tenant
    ), brought_forward as (
        update hooks.pending p
        set position = case when p.timed then a.due else p.position end, due = a.due, attempts = 0,
            first_attempt_at = null, manual = true, alone = false
        from asked a, lateral (
            select ctid as row_id from hooks.pending
            where endpoint = _endpoint and event = a.event and due > a.due and not sending
            for update skip locked
        ) was
        where a.waiting and p.ctid = was.row_id
        returning a.event, a.due
    ), routed as (
        update hooks.events e
        set endpoints = array(select unnest(e.endpoints || _endpoint) order by 1)
        from asked a
        where not a.waiting and a.ended_at is null and e.ctid = a.event_row
            and _endpoint <> all (e.endpoints)
        returning a.event, a.due, a.payload_bytes
    ), ended as (
        select a.event, a.due, a.payload_bytes, h.row_id, h.attempt
        from asked a, lateral (
            select ctid as row_id, attempt, ended_at from hooks.history
            where endpoint = _endpoint and standing = any ('{1, 2}') and event = a.event offset 0
        ) h
        where h.ended_at = a.ended_at
    ), forgotten as (
        delete from hooks.history
        where ctid = any (array(select row_id from ended where attempt is null))
    ), reopened as (
        -- The end goes, and its attempt stays.
        update hooks.history set standing = 0, ending = null, ended_at = null
        where ctid = any (array(select row_id from ended where attempt is not null))
    ), queued as (
        insert into hooks.pending (endpoint, event, timed, position, due, payload_bytes, manual)
        select _endpoint, event, true, due, due, payload_bytes, true
        from (table routed union all select event, due, payload_bytes from ended) again
        returning event, due
    )
    select coalesce(array_agg(event), '{}'), min(due), exists (table brought_forward)
    into _applied, _mark, _rouse
    from (table brought_forward union all table queued) applied;

    insert into hooks.signals (endpoints, tenants, revisions, timed)
    select array[_endpoint], array[_tenant], array[_revision], array[_mark] where _mark is not null;
    perform hooks.rouse(_tenant, _revision, array[_endpoint]) where _rouse;
    return _applied;
end $$;


--
-- Name: rouse(bigint, bigint, bigint[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.rouse(_tenant bigint, _revision bigint, _endpoints bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _shape integer[] := array[cardinality(_endpoints)];
begin
    insert into hooks.signals (endpoints, tenants, revisions)
    select _endpoints, array_fill(_tenant, _shape), array_fill(_revision, _shape)
    where cardinality(_endpoints) > 0;
end $$;


--
-- Name: route_outbox(uuid[], bigint[], text[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.route_outbox(_ids uuid[], _revisions bigint[], _endpoints text[]) RETURNS TABLE(n bigint, number bigint)
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _rows     record;
    _appended record;
begin
    perform hooks.begin_write();
    -- One router at a time, which keeps the order and the cursor. No writer takes this lock.
    perform pg_advisory_xact_lock(1752133483, 20);

    select array_agg(e.n) as places, array_agg(e.id) as ids, array_agg(o.tenant) as tenants,
        array_agg(e.revision) as revisions, array_agg(e.endpoints) as endpoints,
        array_agg(o.created_at) as created_at, array_agg(o.deliver_at) as deliver_at,
        array_agg(o.event_type) as event_types, array_agg(o.content_type) as content_types,
        array_agg(o.topics) as topics, array_agg(o.idempotency_key) as keys, array_agg(o.uid) as uids,
        array_agg(o.payload) as payloads, array_agg(octet_length(o.payload)) as payload_bytes,
        array_agg(o.ctid) as ctids
    into _rows
    from unnest(_ids, _revisions, _endpoints) with ordinality e (id, revision, endpoints, n),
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
        _payload_bytes => _rows.payload_bytes, _keys_taken => true);

    -- A row goes if it was stored, or if its tenant is gone: then its keys go too.
    with ended as (
        select e.* from unnest(_rows.ctids, _appended.verdicts, _rows.tenants, _rows.keys, _rows.uids)
            e (place, verdict, tenant, key, uid)
        where e.verdict = 0 or (select id from hooks.tenants where id = e.tenant) is null
    ), removed as (
        delete from hooks.outbox where ctid = any (array(select place from ended))
    )
    delete from hooks.event_keys where ctid = any (array(
        select held.ctid from ended e,
            lateral (values (false, e.key), (true, e.uid)) k (is_uid, key),
            lateral (
                select ctid from hooks.event_keys
                where tenant = e.tenant and is_uid = k.is_uid and key = k.key offset 0
            ) held
        where e.verdict <> 0
    ));
    perform hooks.advance_outbox_cursor();

    return query
    select e.place, _appended.first_number + e.nth - 1
    from unnest(_rows.places, _appended.verdicts) with ordinality e (place, verdict, nth)
    where e.verdict = 0;
end $$;


--
-- Name: routed_delivery(uuid, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.routed_delivery(_event uuid, _endpoint bigint) RETURNS SETOF hooks.deliveries
    LANGUAGE sql STABLE
    AS $$
    select * from hooks.deliveries where endpoint = _endpoint and event = _event
    union all
    select _endpoint, id, 0::smallint, 0, created_at, false, null, null
    from hooks.events where id = _event
    limit 1
$$;


--
-- Name: save_healths(bigint[], bigint[], text[], boolean[], bigint[], bigint[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.save_healths(_endpoints bigint[], _tenants bigint[], _healths text[], _unavailable boolean[], _failures bigint[], _not_held bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _update   record;
    _revision bigint;
begin
    perform from hooks.tenants where id = any (_tenants) order by id for no key update;
    for _update in
        select * from unnest(_endpoints, _tenants, _healths, _unavailable, _failures)
            u (endpoint, tenant, health, unavailable, failures)
        where u.endpoint <> all (_not_held)
    loop
        update hooks.endpoints set health = _update.health, failures = _update.failures
        where id = _update.endpoint and tenant = _update.tenant;
        if found and _update.unavailable then
            update hooks.tenants set revision = revision + 1 where id = _update.tenant
            returning revision into _revision;
            update hooks.endpoints set revision = _revision where id = _update.endpoint;
        end if;
    end loop;
end $$;


--
-- Name: set_floor(bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.set_floor(_due bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    _floor record;
begin
    select ctid, due into _floor from hooks.queue_floor order by n desc limit 1;
    if _floor.due is distinct from _due then
        delete from hooks.queue_floor where ctid = _floor.ctid;
        insert into hooks.queue_floor (due) values (_due);
    end if;
end $$;


--
-- Name: settle(uuid, bigint, bigint[], uuid[], boolean[], bigint[], integer[], integer[], smallint[], bigint[], boolean[], bigint[], bigint[], bigint[], boolean[], boolean[], boolean[], uuid[], bigint[], bigint[], smallint[], boolean[], boolean[], bytea[], bytea[], bytea[], bigint[], bigint[], text[], boolean[], bigint[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.settle(_worker uuid, _epoch bigint, _endpoints bigint[], _events uuid[], _was_timed boolean[], _was_positions bigint[], _was_attempts integer[], _attempts integer[], _endings smallint[], _ended_at bigint[], _timed boolean[], _positions bigint[], _due bigint[], _first_attempt_at bigint[], _manual boolean[], _alone boolean[], _sending boolean[], _attempt_ids uuid[], _attempted_at bigint[], _durations bigint[], _outcomes smallint[], _succeeded boolean[], _attempt_manual boolean[], _retry_after bytea[], _locations bytea[], _bodies bytea[], _health_endpoints bigint[], _health_tenants bigint[], _healths text[], _unavailable boolean[], _failures bigint[]) RETURNS integer[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _not_held bigint[];
    _taken    integer[];
begin
    perform hooks.begin_write();
    _not_held := hooks.fence(_worker, _epoch, _endpoints || _health_endpoints);
    _taken := hooks.take_deliveries(
        _endpoints, _events, _was_timed, _was_positions, _was_attempts, _not_held);

    insert into hooks.pending (
        endpoint, event, timed, position, due, payload_bytes, attempts, first_attempt_at, manual,
        alone, sending
    )
    select endpoint, event, timed, coalesce(position, nextval('hooks.numbers')), due,
        payload_bytes, attempts, first_attempt_at, manual, alone, sending
    from (
        select unnest(_taken) as payload_bytes, unnest(_endpoints) as endpoint,
            unnest(_events) as event, unnest(_attempts) as attempts, unnest(_timed) as timed,
            unnest(_positions) as position, unnest(_due) as due,
            unnest(_first_attempt_at) as first_attempt_at, unnest(_manual) as manual,
            unnest(_alone) as alone, unnest(_sending) as sending
        where cardinality(_timed) > 0
    ) s
    where payload_bytes is not null and timed is not null;

    insert into hooks.history (
        endpoint, event, attempts, standing, ending, ended_at, attempt, attempted_at, duration,
        outcome, succeeded, manual, retry_after, location, body
    )
    select endpoint, event, attempts,
        case when ending is null then 0 when ending = 0 then 1 else 2 end, ending, ended_at,
        attempt, attempted_at, duration, outcome, succeeded, manual, retry_after, location, body
    from (
        select unnest(_taken) as taken, unnest(_endpoints) as endpoint, unnest(_events) as event,
            unnest(_attempts) as attempts, unnest(_endings) as ending,
            unnest(_ended_at) as ended_at, unnest(_attempt_ids) as attempt,
            unnest(_attempted_at) as attempted_at, unnest(_durations) as duration,
            unnest(_outcomes) as outcome, unnest(_succeeded) as succeeded,
            unnest(_attempt_manual) as manual, unnest(_retry_after) as retry_after,
            unnest(_locations) as location, unnest(_bodies) as body
    ) s
    where taken is not null and (attempt is not null or ending is not null);

    -- Last, so that tenants stay locked for as short a time as can be.
    perform hooks.save_healths(
        _health_endpoints, _health_tenants, _healths, _unavailable, _failures, _not_held
    ) where cardinality(_health_endpoints) > 0;
    return _taken;
end $$;


--
-- Name: snapshots(bigint[], bigint[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.snapshots(_tenants bigint[], _revisions bigint[]) RETURNS TABLE(n bigint, id bigint, tenant bigint, revision bigint, uid text, document bytea, health text, remaining bigint[])
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
begin
    return query
    select known.n, part.*
    from unnest(_tenants, _revisions) with ordinality known (tenant, revision, n),
        lateral (select * from hooks.tenants t where t.id = known.tenant offset 0) t,
        lateral (
            select null::bigint, t.id, t.revision, t.uid,
                case when t.revision <> known.revision then t.document end, null::text,
                case when t.last_removal > known.revision then
                    array(select e.id from hooks.endpoints e where e.tenant = t.id order by e.id)
                end
            union all (
                select e.id, e.tenant, e.revision, e.uid, e.document, e.health, null
                from hooks.endpoints e
                where t.revision <> known.revision
                    and e.tenant = t.id and e.revision > known.revision and e.revision > 0
                order by e.revision
            )
        ) part;
end $$;


--
-- Name: take_arrivals(); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.take_arrivals() RETURNS hooks.routed[]
    LANGUAGE plpgsql
    AS $$
declare
    _events hooks.routed[];
begin
    perform hooks.take_lock(3);
    with taken as (
        delete from hooks.arrivals where ctid = any (array(select row_id from hooks.live_arrivals))
        returning events
    )
    select array(select unnest(events) from taken) into _events;
    return _events;
end $$;


--
-- Name: take_deliveries(bigint[], uuid[], boolean[], bigint[], integer[], bigint[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.take_deliveries(_endpoints bigint[], _events uuid[], _timed boolean[], _positions bigint[], _attempts integer[], _not_held bigint[]) RETURNS integer[]
    LANGUAGE plpgsql
    AS $$
declare
    _payload_bytes integer[];
begin
    _payload_bytes := hooks.end_arrivals(_endpoints, _events, array(
        select case when not timed and attempts = 0 and endpoint <> all (_not_held)
            then position end
        from (
            select unnest(_endpoints) as endpoint, unnest(_timed) as timed,
                unnest(_positions) as position, unnest(_attempts) as attempts
        ) asked
    ));
    if array_position(_payload_bytes, null) is null then
        return _payload_bytes;
    end if;

    -- A statement of its own, to see what others lined up while we waited for their locks.
    with taken as (
        delete from hooks.pending p
        using (
            select generate_series(1, cardinality(_endpoints)) as n,
                unnest(_payload_bytes) as arrived, unnest(_endpoints) as endpoint,
                unnest(_events) as event, unnest(_timed) as timed, unnest(_positions) as position,
                unnest(_attempts) as attempts
        ) a, lateral (
            select ctid as row_id from hooks.pending
            where endpoint = a.endpoint and event = a.event and timed = a.timed
                and position = a.position and attempts = a.attempts
            offset 0
        ) was
        where p.ctid = was.row_id and a.arrived is null and a.endpoint <> all (_not_held)
        returning a.n, p.payload_bytes
    )
    select array_agg(coalesce(payload_bytes, arrived) order by n) into _payload_bytes
    from (
        select generate_series(1, cardinality(_endpoints)) as n, unnest(_payload_bytes) as arrived
    ) asked full join taken using (n);
    return _payload_bytes;
end $$;


--
-- Name: take_free_keys(uuid[], bigint[], text[], text[], smallint[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.take_free_keys(_ids uuid[], _tenants bigint[], _keys text[], _uids text[], INOUT verdicts smallint[], OUT earlier uuid[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    _one record;
begin
    begin
        perform pg_advisory_xact_lock_shared(1752133483, 21);
        select * into verdicts, earlier from hooks.take_keys(_ids, _tenants, _keys, _uids, verdicts);
        return;
    exception when lock_not_available then
        -- That gave up the shared lock. Once the other batches have ended, any wait is for an
        -- application.
        perform pg_advisory_xact_lock(1752133483, 21);
    end;
    earlier := array_fill(null::uuid, array[cardinality(_ids)]);
    for _n in 1 .. cardinality(_ids) loop
        continue when verdicts[_n] <> 0 or coalesce(_keys[_n], _uids[_n]) is null;
        begin
            _one := hooks.take_keys(
                _ids[_n:_n], _tenants[_n:_n], _keys[_n:_n], _uids[_n:_n], verdicts[_n:_n]);
            verdicts[_n] := _one.verdicts[1];
            earlier[_n] := _one.earlier[1];
        exception when lock_not_available then
            verdicts[_n] := 4;
        end;
    end loop;
end $$;


--
-- Name: take_key(bigint, boolean, text, uuid); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.take_key(_tenant bigint, _is_uid boolean, _key text, _event uuid) RETURNS uuid
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _owner uuid;
begin
    -- Again, if the owner expires between the two statements.
    while _owner is null loop
        insert into hooks.event_keys (tenant, event, is_uid, key)
        values (_tenant, _event, _is_uid, _key) on conflict do nothing;
        exit when found;
        select event into _owner from hooks.event_keys
        where tenant = _tenant and is_uid = _is_uid and key = _key collate "C";
    end loop;
    return _owner;
end $$;


--
-- Name: take_keys(uuid[], bigint[], text[], text[], smallint[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.take_keys(_ids uuid[], _tenants bigint[], _keys text[], _uids text[], INOUT verdicts smallint[], OUT earlier uuid[]) RETURNS record
    LANGUAGE plpgsql
    SET lock_timeout TO '2ms'
    AS $$
declare
    _taken tid[];
    _owner record;
begin
    -- All publishers insert in one order, so they may wait for each other but never deadlock.
    begin
        insert into hooks.event_keys (tenant, event, is_uid, key)
        select * from hooks.wanted_keys(_ids, _tenants, _keys, _uids, verdicts);
        return;
    exception when unique_violation then
        -- As a rule every key is new, and `on conflict` would search the index twice for each.
    end;

    -- An event that is refused takes neither of its keys, which leaves them to a later one. So go
    -- an event at a time. First take and delete the free keys, which holds off other publishers.
    with taken as (
        insert into hooks.event_keys (tenant, event, is_uid, key)
        select * from hooks.wanted_keys(_ids, _tenants, _keys, _uids, verdicts)
        on conflict do nothing
        returning ctid
    )
    select array(select ctid from taken) into _taken;
    delete from hooks.event_keys where ctid = any (_taken);
    earlier := array_fill(null::uuid, array[cardinality(_ids)]);
    for _n in 1 .. cardinality(_ids) loop
        continue when verdicts[_n] <> 0 or coalesce(_keys[_n], _uids[_n]) is null;
        select k.is_uid, owner.event into _owner
        from (values (false, _keys[_n]), (true, _uids[_n])) k (is_uid, key),
            lateral (
                select event from hooks.event_keys
                where tenant = _tenants[_n] and is_uid = k.is_uid and key = k.key offset 0
            ) owner
        order by k.is_uid limit 1;
        if found then
            verdicts[_n] := case when _owner.is_uid then 3 else 2 end;
            earlier[_n] := _owner.event;
        else
            insert into hooks.event_keys (tenant, event, is_uid, key)
            select _tenants[_n], _ids[_n], k.is_uid, k.key
            from (values (false, _keys[_n]), (true, _uids[_n])) k (is_uid, key)
            where k.key is not null;
        end if;
    end loop;
end $$;


--
-- Name: take_mail(uuid); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.take_mail(_worker uuid) RETURNS hooks.mark[]
    LANGUAGE plpgsql
    AS $$
declare
    _bookmark record;
    _marks    hooks.mark[];
begin
    select ctid, n into _bookmark from hooks.mail where holder = _worker and marks is null
    order by n desc limit 1;
    with taken as (
        delete from hooks.mail
        where holder = _worker and marks is not null and n > coalesce(_bookmark.n, 0)
        returning marks
    )
    select array(select unnest(marks) from taken) into _marks;
    if cardinality(_marks) > 0 then
        delete from hooks.mail where ctid = _bookmark.ctid;
        insert into hooks.mail (holder) values (_worker);
    end if;
    return _marks;
end $$;


--
-- Name: take_signals(bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.take_signals(_horizon bigint, OUT marks hooks.mark[], OUT behind boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    _most     constant integer := 1000;
    _snapshot constant pg_snapshot := pg_current_snapshot();
    _cursor   constant hooks.signal_cursor := hooks.read_signal_cursor();
    _taken    bigint;
    _below    xid8;
begin
    perform hooks.line_up();
    with taken as (
        delete from hooks.signals where ctid = any (array(
            select ctid from hooks.signals where xact = any (_cursor.running)
            union all
            select ctid from hooks.signals where xact >= _cursor.below
            limit _most
        ))
        returning *
    ), entries as (
        select unnest(endpoints) as endpoint, unnest(tenants) as tenant,
            unnest(revisions) as revision, unnest(fresh) as fresh, unnest(timed) as timed
        from taken
    ), summed as (
        select endpoint, min(tenant) as tenant, min(fresh) as fresh, min(timed) as timed,
            min(revision) filter (where coalesce(fresh, timed) is not null) as routed_at,
            max(revision) filter (where coalesce(fresh, timed) is null) as roused_at
        from entries group by endpoint
    )
    select (select count(*) from taken), array(
        select row(
            s.endpoint, s.tenant, s.fresh, s.timed,
            -- A change counts only if there was a queue by then.
            s.roused_at is not null and (q.endpoint is not null or s.routed_at < s.roused_at),
            q.holder
        )::hooks.mark
        from summed s left join lateral (
            select endpoint, holder from hooks.queues where endpoint = s.endpoint offset 0
        ) q on true
        where q.endpoint is not null or s.routed_at is not null
    )
    into _taken, marks;

    behind := _taken = _most;
    -- Arrivals that were settled leave dead rows, and no signal.
    if (_taken > 0 or _horizon > _cursor.horizon) and not behind then
        -- A crash can give out again the ids above our own.
        _below := least(pg_snapshot_xmax(_snapshot), pg_current_xact_id());
        delete from hooks.signal_cursor
        where ctid = (select ctid from hooks.signal_cursor order by below desc limit 1);
        insert into hooks.signal_cursor (below, running, horizon, server_started) values (
            _below,
            array(select xact from pg_snapshot_xip(_snapshot) xact where xact < _below),
            _horizon,
            pg_postmaster_start_time()
        );
    end if;
end $$;


--
-- Name: tenant_named(text); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.tenant_named(_name text) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $_$
declare
    _bits bit varying := '';
begin
    if _name !~ '^ten_[0-9a-v]{12}[02468acegikmoqsu]$' then
        return (select id from hooks.tenants where uid = _name collate "C");
    end if;
    for _n in 5 .. 17 loop
        _bits := _bits || (strpos('0123456789abcdefghijklmnopqrstuv', substr(_name, _n, 1)) - 1)::bit(5);
    end loop;
    return (select id from hooks.tenants where id = _bits::bit(64)::bigint);
end $_$;


--
-- Name: truncate_log(text, bigint, bigint); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.truncate_log(_log text, _before bigint, _limit bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _old   hooks.logs;
    _count bigint;
begin
    perform hooks.begin_write();
    select * into _old from hooks.logs where name = _log for no key update;
    if not found then
        return 0;
    end if;
    _count := greatest(0, least(_limit, least(_before - 1, _old.last) - _old.truncated));
    update hooks.logs set truncated = truncated + _count where name = _log;
    delete from hooks.log_events
    where log = _old.id and sequence between _old.truncated + 1 and _old.truncated + _count;
    return _count;
end $$;


--
-- Name: wanted_keys(uuid[], bigint[], text[], text[], smallint[]); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.wanted_keys(_ids uuid[], _tenants bigint[], _keys text[], _uids text[], _verdicts smallint[]) RETURNS TABLE(tenant bigint, event uuid, is_uid boolean, key text)
    LANGUAGE sql IMMUTABLE
    AS $$
    select e.tenant, e.id, k.is_uid, k.key
    from (
        select unnest(_ids) as id, unnest(_tenants) as tenant, unnest(_keys) as key,
            unnest(_uids) as uid, unnest(_verdicts) as verdict
    ) e, lateral (values (false, e.key), (true, e.uid)) k (is_uid, key)
    where e.verdict = 0 and k.key is not null
    order by e.tenant, k.is_uid, k.key collate "C"
$$;


--
-- Name: write_outbox(text, text, bytea, text, text[], text, bigint, text); Type: FUNCTION; Schema: hooks; Owner: -
--

CREATE FUNCTION hooks.write_outbox(_tenant text, _event_type text, _payload bytea, _key text, _topics text[], _content_type text, _deliver_at bigint, _uid text, OUT verdict integer, OUT event uuid) RETURNS record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    AS $$
declare
    _problem constant text :=
        hooks.event_problem(_event_type, _payload, _key, _topics, _content_type, _uid);
    _owner   constant bigint := hooks.tenant_named(_tenant);
    _json    constant text := nullif(to_json(_topics)::text, '[]');
    _now     constant bigint := extract(epoch from clock_timestamp()) * 1000000;
    -- 48 bits of milliseconds, 16 of microseconds to keep a writer's ids rising, and 64 of chance.
    _id      constant uuid := encode(
        int8send(_now / 1000 << 16 | _now % 1000) || substr(uuid_send(gen_random_uuid()), 9), 'hex');
begin
    if _problem is not null then
        raise invalid_parameter_value using message = _problem;
    elsif _owner is null then
        verdict := 1;
        return;
    end if;

    if _key is not null then
        event := hooks.take_key(_owner, false, _key, _id);
    end if;
    if event is not null then
        -- As `Event::repeats`. One statement sees the first event in exactly one of the tables.
        verdict := case when exists (
            select from (
                select event_type, payload, content_type, topics, uid from hooks.outbox where id = event
                union all
                select event_type, case when erased_at is null then payload else _payload end,
                    content_type, topics, uid
                from hooks.events where id = event
            ) earlier
            where (event_type, payload, content_type, topics, uid)
                is distinct from (_event_type, _payload, _content_type, _json, _uid)
        ) then 2 else 0 end;
        return;
    end if;

    if _uid is not null and hooks.take_key(_owner, true, _uid, _id) is not null then
        delete from hooks.event_keys where tenant = _owner and not is_uid and key = _key collate "C";
        verdict := 3;
        return;
    end if;

    insert into hooks.outbox (
        id, tenant, created_at, deliver_at, event_type, content_type, topics, idempotency_key, uid,
        payload
    ) values (
        _id, _owner, _now,
        -- The range of `Timestamp`.
        case when _deliver_at is not null then least(greatest(_deliver_at, 0), 253402207200000000) end,
        _event_type, _content_type, _json, _key, _uid, _payload
    );
    verdict := 0;
    event := _id;
end $$;


--
-- Name: arrivals; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.arrivals (
    xact xid8 DEFAULT pg_current_xact_id() NOT NULL,
    events hooks.routed[] NOT NULL
)
WITH (toast_tuple_target='8160', autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');
ALTER TABLE ONLY hooks.arrivals ALTER COLUMN events SET STORAGE EXTERNAL;


--
-- Name: event_keys; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.event_keys (
    tenant bigint NOT NULL,
    event uuid NOT NULL,
    is_uid boolean NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: live_arrivals; Type: VIEW; Schema: hooks; Owner: -
--

CREATE VIEW hooks.live_arrivals AS
 SELECT a.row_id,
    a.events
   FROM hooks.read_signal_cursor() c(below, running, horizon, server_started),
    LATERAL ( SELECT arrivals.ctid AS row_id,
            arrivals.events
           FROM hooks.arrivals
          WHERE (arrivals.xact = ANY (c.running))
        UNION ALL
         SELECT arrivals.ctid,
            arrivals.events
           FROM hooks.arrivals
          WHERE (arrivals.xact >= c.below)) a;


--
-- Name: log_events; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.log_events (
    log bigint NOT NULL,
    sequence bigint NOT NULL,
    system_time bigint NOT NULL,
    emitter text NOT NULL,
    aggregate text COLLATE pg_catalog."C",
    cause text,
    processors text,
    payload bytea NOT NULL
)
WITH (toast_tuple_target='4080');
ALTER TABLE ONLY hooks.log_events ALTER COLUMN payload SET COMPRESSION lz4;


--
-- Name: logs; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.logs (
    name text NOT NULL COLLATE pg_catalog."C",
    id bigint NOT NULL,
    truncated bigint DEFAULT 0 NOT NULL,
    last bigint NOT NULL
)
WITH (fillfactor='50');


--
-- Name: logs_id_seq; Type: SEQUENCE; Schema: hooks; Owner: -
--

ALTER TABLE hooks.logs ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME hooks.logs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: mail; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.mail (
    n bigint NOT NULL,
    holder uuid NOT NULL,
    marks hooks.mark[]
)
WITH (toast_tuple_target='8160', autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');
ALTER TABLE ONLY hooks.mail ALTER COLUMN marks SET STORAGE EXTERNAL;


--
-- Name: mail_n_seq; Type: SEQUENCE; Schema: hooks; Owner: -
--

ALTER TABLE hooks.mail ALTER COLUMN n ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME hooks.mail_n_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: migrations; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.migrations (
    version integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);


--
-- Name: numbers; Type: SEQUENCE; Schema: hooks; Owner: -
--

CREATE SEQUENCE hooks.numbers
    START WITH 1
    INCREMENT BY 4096
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: outbox; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.outbox (
    id uuid NOT NULL,
    xact xid8 DEFAULT pg_current_xact_id() NOT NULL,
    number bigint NOT NULL,
    tenant bigint NOT NULL,
    created_at bigint NOT NULL,
    deliver_at bigint,
    event_type text NOT NULL,
    content_type text NOT NULL,
    topics text,
    idempotency_key text,
    uid text,
    payload bytea NOT NULL
)
WITH (toast_tuple_target='4080', autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');
ALTER TABLE ONLY hooks.outbox ALTER COLUMN payload SET STORAGE EXTERNAL;


--
-- Name: outbox_cursor; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.outbox_cursor (
    version bigint NOT NULL,
    xact xid8 NOT NULL,
    number bigint NOT NULL,
    late_xacts xid8[] NOT NULL,
    late_numbers bigint[] NOT NULL,
    server_started timestamp with time zone NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');


--
-- Name: outbox_number_seq; Type: SEQUENCE; Schema: hooks; Owner: -
--

ALTER TABLE hooks.outbox ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME hooks.outbox_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: queue_floor; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.queue_floor (
    n bigint NOT NULL,
    due bigint NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');


--
-- Name: queue_floor_n_seq; Type: SEQUENCE; Schema: hooks; Owner: -
--

ALTER TABLE hooks.queue_floor ALTER COLUMN n ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME hooks.queue_floor_n_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: queues; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.queues (
    endpoint bigint NOT NULL,
    tenant bigint NOT NULL,
    fresh bigint,
    timed bigint,
    not_before bigint DEFAULT 0 NOT NULL,
    due bigint,
    holder uuid,
    changed boolean DEFAULT false NOT NULL
)
WITH (fillfactor='50', autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');


--
-- Name: signals; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.signals (
    xact xid8 DEFAULT pg_current_xact_id() NOT NULL,
    endpoints bigint[] NOT NULL,
    tenants bigint[] NOT NULL,
    revisions bigint[] NOT NULL,
    fresh bigint[],
    timed bigint[]
)
WITH (toast_tuple_target='8160', autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');
ALTER TABLE ONLY hooks.signals ALTER COLUMN endpoints SET STORAGE EXTERNAL;
ALTER TABLE ONLY hooks.signals ALTER COLUMN tenants SET STORAGE EXTERNAL;
ALTER TABLE ONLY hooks.signals ALTER COLUMN revisions SET STORAGE EXTERNAL;
ALTER TABLE ONLY hooks.signals ALTER COLUMN fresh SET STORAGE EXTERNAL;
ALTER TABLE ONLY hooks.signals ALTER COLUMN timed SET STORAGE EXTERNAL;


--
-- Name: tallies; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.tallies (
    start bigint NOT NULL,
    endpoint bigint NOT NULL,
    delivered bigint NOT NULL,
    failed bigint NOT NULL,
    failed_attempts bigint NOT NULL,
    tenant bigint,
    period integer NOT NULL
)
WITH (fillfactor='70');


--
-- Name: workers; Type: TABLE; Schema: hooks; Owner: -
--

CREATE TABLE hooks.workers (
    id uuid NOT NULL,
    until bigint NOT NULL,
    epoch bigint DEFAULT 0 NOT NULL,
    load bigint DEFAULT 0 NOT NULL
)
WITH (fillfactor='20', autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');


--
-- Data for Name: arrivals; Type: TABLE DATA; Schema: hooks; Owner: -
--

INSERT INTO hooks.arrivals VALUES ('4294968174', '{"(01a2f52d-5ea8-0000-a1c5-205b8dd92054,1886817720729650671,21,f,73729,1799409721000000,17,{1886817720729988483})"}');
INSERT INTO hooks.arrivals VALUES ('4294968178', '{"(01a2f52d-5ea8-0000-a1c5-205b8dd92055,1886817720729650671,21,f,77825,1799409721000000,17,{1886817720729988483})"}');
INSERT INTO hooks.arrivals VALUES ('4294968182', '{"(01a2f52d-5ea8-0000-a1c5-205b8dd92056,1886817720729650671,21,f,81921,1799409721000000,16,\"{1886817720729988472,1886817720729988473,1886817720729988474,1886817720729988475,1886817720729988476,1886817720729988477,1886817720729988478,1886817720729988479,1886817720729988480,1886817720729988481}\")"}');


--
-- Data for Name: documents; Type: TABLE DATA; Schema: hooks; Owner: -
--

INSERT INTO hooks.documents VALUES ('keyring', false, 0, '\x', 6, NULL, '\x7b226b657973223a5b312c332c3137382c3134302c3231382c38372c3134392c3233302c3139302c32382c35302c32332c3231332c33372c32352c3235342c3131352c37382c3134302c3232322c382c3230332c3139372c3132392c3231342c33302c3132342c3138322c322c3133302c3133372c3131392c3231312c3137312c3138312c3231392c34312c3233382c37342c322c372c38312c3135342c3231382c3231382c3133362c3230312c302c35312c372c34322c3136382c322c3133322c32342c3231312c3233362c3139322c3130352c39362c31322c3134372c3232382c39312c3134362c3233302c31332c3136342c3134332c34382c312c3135312c37305d2c2272657469726564223a5b5d2c226368616e6765645f6174223a313739393430393630303030303030302c2272657365616c696e67223a6e756c6c7d');
INSERT INTO hooks.documents VALUES ('processor', true, 1886817720729650672, '\x7061796d656e742d746f74616c73', 7, NULL, '\x7b22706f736974696f6e73223a5b5b227061796d656e7473222c335d5d2c227374617465223a5b3132335d2c2261676772656761746573223a7b7d2c227265706c61795f66726f6d223a6e756c6c7d');
INSERT INTO hooks.documents VALUES ('sealed', false, 0, '\x6576656e742074797065006f726465722e70616964', 8, NULL, '\x01865ccc21facf89dfae7bb864e615b8c15684e183d925fe26b21c0b8dc44225640577161d8711ccae28fa62fc002c47771cf59b8fd094d9463c86d66e391eaac5f1b1bb93db8cf26e1329480369f5cf5942b16cf9375fb9584ff2e83c6b0f86eeadf4a95c25234d405bd487fc8251b634275fe0fcf1b9924a9bb7637c16fed3235da666a4d547f1f1eacb59e04b8c7d6f22134d673ef8fc42bb2f971365ee9037059ab7c1afb61393b7c8bf1e3448b3b6942087521b0da418cc40e3fd4acfbf5e00846fa27abfe225178d46e38ea28d8099c92a91fcfd620a02ea6ce8bce0812889843b2230569b2ded199c3281aa01e91d7715638ac9b79b5f25cbef2207db09ecea49be6f5107b66179ed7b0545feb96bafcbdb6c3cd17985ad695eb7017fbdbf37434a473ab60973ddf5a96d422d9fdfd0');
INSERT INTO hooks.documents VALUES ('sealed', true, 1886817720729650671, '\x746f6b656e0031666434393431616363613833613631313238316662613066353231643561623965636230366432383666313839316330656535356362663437666338373432', 9, 1800014490000000, '\x01a262a08df4440f350e4110c56ed875b2dd3cac8bbcd72480d195802198b06770863008280c26a7f2418eb9fae2f46dfe8ff50cd2b9611c31f2b4027456040251bf19e54efaf35d8d3d7c2e774f7744fa9d98ae161fa7e558a8bc64fbc9fa594cdf585b081f5b57fd92c62dcf18936b972b75ace7624f3e26202e705885930c1c5f3a90aace65daf42f598faae43e');
INSERT INTO hooks.documents VALUES ('retention', false, 0, '\x706c616e', 10, NULL, '\x5b7b2266726f6d223a302c22647565223a313739393439363030303030303030307d2c7b2266726f6d223a323137323231393138393737373939303931383538353533313836353439373630303030302c22647565223a313739393439363036303030303030307d2c7b2266726f6d223a323137323231393236323331333534303039353436333238323334373836383136303030302c22647565223a313739393439363132303030303030307d2c7b2266726f6d223a323137323231393333343834393038393237323334313033323833303233383732303030302c22647565223a313739363831373738303030303030307d5d');
INSERT INTO hooks.documents VALUES ('open task', true, 1886817720729650671, '\x74736b5f30366866616261756c303030316a716e3066396a3336736b7530', 12, NULL, '\x5b7b226964223a2274736b5f30366866616261756c303030316a716e3066396a3336736b7530222c22656e64706f696e74223a2265705f33386e6c35653330306e6d6f61222c22726570616972223a7b22616374696f6e223a7b227265706c6179223a226661696c6564227d2c2273696e6365223a6e756c6c2c22756e74696c223a6e756c6c2c2266696c746572223a7b226576656e745f7479706573223a5b5d2c22746f70696373223a5b5d7d2c226576656e5f69665f73656e74223a66616c73657d2c22637265617465645f6174223a313739393430393732313030303030302c22757064617465645f6174223a313739393430393732313030303030302c22737461747573223a2272756e6e696e67222c22636f756e7473223a7b226578616d696e6564223a312c226368616e676564223a312c22736b6970706564223a307d2c227370616e223a5b226576745f303668666161733630303030306a31643533336c767473686e38222c226576745f303668666161733630303030306a31643533336c767473686e38225d2c226265666f7265223a226576745f30366866616261756c303030313865353431646f726d39306163227d2c313739393430393733363030303030305d');


--
-- Data for Name: endpoints; Type: TABLE DATA; Schema: hooks; Owner: -
--

INSERT INTO hooks.endpoints VALUES (1886817720729988474, 1886817720729650671, 4, 'standard-v1a', '\x017d56d655a5eb55c1853ae6c5ac0da051a7eb20bfdc450f1b665274dddc3fc28125db275b53fde85d36c010887fbda9cb768002ce0ec381ea4a1eb64593377fd379824aadb5b993adcb25a14562fb68feff050ed1940402ee4e6b6ec36923fd71f405b53cb8325d7cacad30eccb0d32d43c37893f92af7ad9af78120fb9495056dbd9173ad34e5c196b4a278e3abb38c34d476a0d84c0567c4e601baedbc055f371424bbb6b5f01feebf7bcb607dc09c0ff9e81335dcfec8af8f16d0f78732dd0c95752578886d44b32034da183208ff8e19928a70ae131a2f8c5ed9b9afc1e7de8d3aca19cbe854343dc19126fecdf513721ac79e688ffb4527e66bdfcdd1fb8028d99dd10145321014f1f15975ee4a8fc5b63f2e80ca2c147cb39094d1f7cc84e936e21faef493ade36f995f6e131ae4e6133d6d5067abd1b085ea01d3a77aac68b984c10137d764a748afc054c5e727dc5', 0, NULL);
INSERT INTO hooks.endpoints VALUES (1886817720729988475, 1886817720729650671, 5, 'standard-v2a', '\x01a183ed7ac7adec872f1d863f8905886d61cf997974c0289848de63adbeeb3d33feb17083e072f1b6070fcc0fbc910ca80e72201856dadcac9af526efcf860c5f6d074f33d19199f0d04a43d12d74b5e550e5432ef496937ab1f70271db3834c5d1a610c994e82124177b68d5d873036dfd7b3c9481e322f111374773434fb7e627f523c3eae4bc541b16a88475b0e2c2b97e356d42ee4fd92a04fc1f8fff2e607aa2c77c674ef523956774c595204a8cd6f3ebd5979df41817dd1a9e744862358beb3fec1469c2ef920bedabc2092ef67c73a59b82960692cddf6b9ff87de9859db9c57d968ba91ddd3b05e0d2c16cb53fcd20de0273c8866b3d3d87d02627a0c3f12d5795febe9e41061fe27575d23a4fb915532a8e41d30b8b6fe4032018ba629307610a685f01c699c9df115751a40fd284e2a7ae1ac8c7e7af0181a3c4accb3ca6eff443aa4ff8271e3bb235c80c51cb', 0, NULL);
INSERT INTO hooks.endpoints VALUES (1886817720729988476, 1886817720729650671, 6, 'rfc9421-ed25519', '\x01614a7137f7a7b16e7d09ea9b6e0b8484f8d19474ce2be15e5700fbd5ee384f39901ef82bc52cb1c666fbf44cf8a73049c4650dfb41565f3c36f0f729060229eb313f872ab606f17789e8ccca951a3634d6eb4dcf1616c2ea4afb9a4a85c06dcc5d2b1009d90793e474150181f3846c19d1245632b98c9acb6541003ec2dcf0bef18c2010ed0befdd9f5c8840e019eacf9688d2bf2f4c44563e2c6ce88c73f5d8b82e6f7c3a7815ae4b35e43e98ac784bea5a95d298b0893462fb5569fbb2890ea622d164a4f1ba4cfff738a2236c0df7d4a9c5c908ebd2cc413f19cef78e86a4eb4d10c23d2ddb5c3e382e31d1ad650330e5065142e73a90c0d2f09aeed114da86d3b11e3b28b4f85bc3df714317bb873ace9eeb095f5ad5aaea7f54576e37c6f1bea046924f486abf3db50da56111e4005be8f3e491c2fb85a6ed54100c9d52f8bd2ce029dc3e76ab6610057884f080e5af24301c2f8b3c49480120f7c83e89e3d5683cab55541a364e9c6ed3bbb0f21b7a8c6f44651f21b6db3d90e4c7ea7af859485c56de9b72112bc0649ebb62001ce33e69b727c7705e3989381a9bae5b11d9d39e0855b785a822e7fa20e5a4', 0, NULL);
INSERT INTO hooks.endpoints VALUES (1886817720729988477, 1886817720729650671, 7, 'rfc9421-hmac', '\x01629bcfd8a3b4b28766d30f45e741ed873ab91ecc034c309ef287a43ce2b8d06e9333507c76321e3be8d1095bf9d3e72b0b5bd66389ae75ec4f582b71aaae5b4aebe4bc341fb5bd6d4183e366dc84cc8c977b419b0eb544214c1f58518e4da631b99c566e7db98db281a3e56f4efeca07aa992d967eb60bc96b4d35fae54a3fb2c965d5286cef7f386c89961eeb6beb55c3fdf5aaa4ba4010be4960013738d9d3af4831a09a6ff0e906eee7e7c633b5525ec30dfdf895bfbacc583b7c2dd6a0f2b3e4bfc04b6cb4c9813c91caee98c12ce06da6fa50e666dc92fb4935644df06957d067fab8391c4f18f705adb8af9ade96a82c7a0eedd0ac7e2a9ee7030007bf27e56b0638d522dfc03b07e64614010955f14077f6216f7d4695038acac85bc8084def6cac0baff6c49015a41e833ed65de480737a43d70cc6fb08565121eba6cb996f4960561511bed27c97a6f367fb4767545b53ae2a7ada1ca5417844fa7a759a2240d519096aaf83c6a34b27d850703b8e7e552f601e7b80da3af067452b00706b358ff9beb094ba58c82fd3c1e28ac6e069dc5b41642c0c068c8b60900f90e570949e28c3566055ce510958245e', 0, NULL);
INSERT INTO hooks.endpoints VALUES (1886817720729988478, 1886817720729650671, 8, 'unsigned', '\x015de44e6ac2da2ef01788b0dbfd309fe580ea20adabab3e91f5a65b8e1d82bfa0bc0c08d8d99cdaf1a8a10b72d0dbb60c1327fdaf073335d32e6bf0ce4b4d4a4700faeb0baf4cb683943a33ebb20321194db2339205e3dce8f7a1c74b9a4e2516b82ffed0dc68d6b861986bb72ecefea30000b5531827dce33cbbd3e374eae6120e54171ce096710c7de367193e0a7f4128e3ae89caded217c80b3e90428d5cc75a03e6e5c3f2f14f5ae7947bd86584ef8caed3acda1d4c96247315db24b09d6435be187272089682fec2e6bbca48366d942f9b9b764465465e616e0c0897c88c5685e7a99776e584924410a8bc99f77baf4763d6dea82b2463f337ef0bc49beeedc1877a07b8d1c0f5b246ddd0f97a55b11c73dfb30123298ab154193477cef1c7dd37a80005cc6284350898f5950ba085b42b2ba14e4e6f01f48d1785a12370dee543f6840beb76bcfde5323b', 0, NULL);
INSERT INTO hooks.endpoints VALUES (1886817720729988479, 1886817720729650671, 9, 'one-byte', '\x010f805a20dab7b029aff8d23a1f3c52bb4f25346576c7c4ae78b16fc04ec8265c1e2e6fb15adc2fd94bb80ef6028696a30da7fd48d4ebcbadf90330035bd7050d31fff27784960bc550118efecfa918a176df0b17f06d44961f5227e2dfbeee1dec093f8c43c58c4b84c548d156b86b26257adc0981dce8a5bc7270615905bc841b3551c4a154deb8184540a321d3d134a908cd3bfe94d5716850e2d48a0ed7678f3bcb7fa70c8af3c3ba6bfdf395912bfa6ef8c081aa976d3b9b8085a432288b2c609d4c53400c8f0639a8520cb9f0aaa0f23f8ede857c596e37d596eb8f0f42fdc3bda4518341567020dcee664731d0f2e5ca9a0baa84f548d39f3d7bc4edbc9f56620b57c6351fded1543bf9992c91cd0560a3ef61b85761b7ed5d2ff971e4fb51', 0, NULL);
INSERT INTO hooks.endpoints VALUES (1886817720729988480, 1886817720729650671, 10, 'batched', '\x017007c9ffcf34415ddaac60fdab354fbf2333f0a8fe02063ec141d5a93f72ef9b4d63ebf03ce2174611ff38c12f462c8c8e4257f30540f5bd4a75574a7cc51611ab5c19d10e3fca78083f8c2f481ff43dbd2ceabb7af48ca09a0ea69069784e9412cbe7a1ef02f80371117dd0e99499cc2b9dbff54195c09ba075eef8098103357027a13e685592ece08e3080f979f3ad860b69b713e839cccbb485fe87d85952b7d76b959f0e4a75edcf94bc0692af51148ffa8f524903c874f18f92d8469717a5324ce6eab90c671b6b5bfb349dfe46c032a08dd35d3b135f0e7a0e4f49bc6d0ed2ed26127479154963039f6751f5c0db8b9f021406f6cfe47d788ba2120c8048ec1162b925f3dacfb12eba76e710ccbc028a957a945cf38dcd7d55466cb237f1c0dbe01c74734bbc5af23a3efa79ea4cce825916dc8726b1dc23af42b0e339ca338a6fddbc0377a43d42b67f2cb258f8aa23101e375449527392329a9915da60ef17031d0ef46091', 0, NULL);
INSERT INTO hooks.endpoints VALUES (1886817720729988481, 1886817720729650671, 11, 'at-most-once', '\x01db6580fd35c9aa6673ae11c182102149c3ea70500980bebafbfb15aebc13ae2e87b921a0805d584f2fb364c730684c45db668e420488d83ff28ecd757d907a2b81b3331477924f523f05b92f6ab6970baadb6f8e6860a868d24fa1eacd131cf6ef316cb0c8eb22b4aca9f8c5b43f105febea6653ea90a7b7b7849b6f08aa58b73380b42ee7c809cf40f13233b8b6abf78c81f24d79b69f7edc252bf2522eab83733443c7a9f72aed0991cc20b3c023b95fa89e8ac93090b3fe4bb9e824b477b7e179a469695dac10c7178db7a919422427442e4419605de014fa9dbc20147f614510822482ad9c021a14fd3cd6285c07e1e44afcea94e964b5ad148afe2344aaac3e76e2ae00f01601d4838d3563a4fff54adb42a78a40cbaa9163c6a098abb5b6338ea7097ed52c6a69746422bfb1399f27cb1149d72163b35a934d7ff0b6b2714a894303b293f937bce3506757b0dcb24f4f733408e32c6ead08b5102a88a884ebc17f17c8906a9bde2faba0520bbf1a58ba', 0, NULL);
INSERT INTO hooks.endpoints VALUES (1886817720729988472, 1886817720729650671, 18, 'native', '\x01219b305df1d34361183cd2febbc85289a9b97c3d0bb66e038967d5af5a0f231335d120a0d1abec2c432794d029252f5c7ccb4ae02916273ba95cc8f7c5dce4dfabc5cecbbda7a9ff8d163dcd10280f362d5be46cfa5f836687b1094d229b749410e85f260408177e5ac6f2a536f00382ec38ea58e4d325dce86dc356d720b74cb72705dbbbb645f558e2b3f4ae8b8abd8f0d3b6d1cb305be1ee7c9305df617b47597a047ecf357631f0509efc4527631c5cfe477eac6a538051f3d84146abedef417a26ef36562bd0135168e621569893a2288f8fce03cc7f506a3515d96d3d5ed24ce9f66a8690aea0c36cd24b5266411718d1fbec29ff111b10439c13e8bfcff4d6315f9026383d56cf57ee1327055824713b68336d7c8bf7d08981113caa71652a7d9e29bf1e509b6546f836c07f4685eae5b5ab87fa7079654383e030e3fe6ebe893c5d0c7c763998824872522880300daa3425f23ca75bc0b54ae1891c369a55272db029a302395c73b3df9a31b24c95cc2eadb46b93b2b46874cd0c99692950e04e8c0a5e481ad47d0289f6ceb6844fe04b0d4039f9dafd3a1be23bdd07e50fa37ea356b2d27142710f3e5b49eb25db477da4720b5a4bd639b54d590534dd5317a4eb39b9b95a6aa135f01bc5e0454ed1b9fbcd11cd3e10b96ce6e94e855528374bb54a6ebe7b81dbb7cea37a31ebc63478b082103736f4cd36fa6a1ab76cf1c49fc51b6', 0, NULL);
INSERT INTO hooks.endpoints VALUES (1886817720729988473, 1886817720729650671, 3, 'standard-v1', '\x01e20f5ac9706412c22016450081c6c8baafc3a0929074d305489e38663d6b02fe9b513a93196f1081531bcdb47b40499ea590f2071d0065439e7c3ccb15134971e457d65006314f0e84a7260425592d703dde39d2740c0ef01b303393c056ab682699ee258442ba9ef00b4da6e5bde95f03edfb3673db094a2554c8a53f2e666de0d2fcaad26d9c1dbbc74d8456c6d0fd941960dca48ac23d0cd0cb1404b9ce00175ffc8588ad83131ffeca2599a8ca73e9b53905ddf78fc22127f5b483af5625252678d1fd0ceb8abd1f5eb2d0beaeef1f9a7159afd6be1c27f3001258455dd0bc2641a102bcfa6740f18126c15cdaec20a8ed4ae7fb5f93df661a04fc4017579c2c92fb261909168668f7a3bb79b6961aadbf887ca68c019fa189150400a4649397b3a7e124c3d5dd90302e5a487b01c56429103141263d5820f6c36a22743d7440ecbc5b36cb175076ac855016b657e0ac6414d68861eaaad4023e07b32cdb78b38406af1f433a1dc12431608791f3215a58e7973a57c4c7a8535e1d954961f5ebd36cd6f7948c3f8145a223fd7dd0571756e1b10b631753463405b0d77bc5eb2b1a4a4ff0e8ee2bf996973002716ab9a47ed954f1da1fa7eb64981bb693769601784554bc3e51f919433a618d67fd6d9d526a93d1298fc2983375edc28dfed5d8919015b7d09a495878396cb266050d79278630bce7ad9d056cffcd786d23158905b5a08be178bfa72ba0797bac2d3c7688870e4f96c11a9fdcbefeceefe78ce823e6bd6ee940c53e430569b32c7077be9db92ea0faba91a822e2b67430e2bf9f054447b900c06a7fb8a7571edb02a4828a65b5d800d534d432e95f7e6b14688c7f311984a9da29bdfbf6f0a22d83b9780757827b1cee414dfb3db96bffb0f66cb013d17fc3cca1f1b1bfc994596fd181eb458fd64c24c96fc540a87ddad9145e317da8d1e4ec52f94909b682e67029c6132b20fb8c4a96535301f5135eeca4792c569c86ce2997e4dc8a6d9a210d6e96446c33f1326c47cde297881d92f5b2f629c8952e6c99ed86d36b833ccc860413fb2e3452cf50693b4c66a701d738d1792746c2c953b72a9237baea9f301c45325670687530ba5c74bbeba6eb3d202e33179bc2ce3dddfab98f9bd48b920f3ae5495a5c338f24be961bd7290b446860892cd593881436e4b538909511f358fbe18814c43044237c7955eb2782b431e7fbaa77a09e36f417915a5c7a4dfb9e33b9a4ae155d50b734fb960f4318eee694eac48ca976738e664fb1e8b996d0c0a11a4161a87226bc99a5e394cecaafb6055e3885cd', 0, '{"resets":0,"run":null,"breaker":{"closed":{"failures":0}},"paused_until":1799409720010000,"timed_out":false,"unavailable":null}');
INSERT INTO hooks.endpoints VALUES (1886817720729988488, 1886817720729650672, 2, 'globex', '\x0160641ba0d6f5da7a57578a0fe75bd74ae3ef7f343ca1b83f9f6d8cf16883eb1e65a1a621cbcb13308699ad449ebdf0f766ea34eabefa6582cd5da9bf06ebfb5a230a68085c74fb68cbf936121df8a22c91751227c9596fe371f7267416aaf016ce3ac9441a42a3dd4c42b980f0f41e04a2df71b7e912dbc204de6615a40709eb4a61e75c2ba6e2bdd4268154000a989c0bba7efd6a0bd9e2325328e0420f0f3b989664910d6129241efd499c075e9a79cfacfd50626405794d597f07e6c935a1f1e3da7e8b55b2ebaab8e47526ba3b943a0d69b82080af6ebd5659f4be74028fed1b18a954013acc74a59cbe663cda871a8840b3e2215dd292fdaefb977117ffbde645779e3f70e8975c3fc8a226de481f690a734e58384d00859a1711dcbcd34cfb6cd441415b0c91011614796f87b8f2745c1d4205', 0, NULL);
INSERT INTO hooks.endpoints VALUES (1886817720729988485, 1886817720729650671, 15, 'replayed', '\x0196dbb8bc315f600c16352221d740826946d42fa6ca1181747e8da6e378dd9df5130a78a9b1d6cedfa3d8df50d2ad801ae13660f90bc20cdff1c06ce63b44fd532a5c43c1451c956c3eb646964b6d8386fcb6af83ee5d84e98113be2d5337a2bded9d4401afa63559c2f4a95d439c49c597752718b2096d80b19f06a3d559b0f023c98b60b37f5c3b7c143cf96da0c86b9f01488512b531c7864a2fe02756cab86c87759230e9bc92e2650a1ef3607dbf82d507adfd127f48f73eef6d2c94108633b11cb90de7f5fc1549bc234d964e7ccf6a83f5b1eb1df2b37316f93e5ad481514d1229e9b3c8e7a06b748086c49d9fcd9fcca0f135f3f1fb25fbba8d25db940806e871080e2cb35bc8b4deee3c1a4730f5e6ac11d1b10af4abccb69a36454ec8e00c468fac7a376e325c1c273638', 3, '{"resets":0,"run":{"failures":3,"since":1799409600000000,"last":1799409600000000},"breaker":{"closed":{"failures":0}},"paused_until":0,"timed_out":false,"unavailable":null}');
INSERT INTO hooks.endpoints VALUES (1886817720729988487, 1886817720729650671, 19, 'unavailable', '\x015405d526012a1710040fc73318c75318b7c80796cc0ccf3d4f88c0184cdc4ad4b15bacb967dea02e3099541451ab41e03a065d5fafede3c3e5e5e102dd9619b612f330bec95876e43663671a9194a4505ca8c9ef4bc0029c59671b954e3f639111caaea7936f894166c8b8150c6f69b280ee6caf92e689a52ac9157151a5e6166656d67653912ede794db3fe83081739cff6883b19d5ad86fca35005893b99b69313d69b109ef4efb737869e5ea624ada5aac1e5b797914dd1d1a22d0bcedb2a71fadd424c7ff238c4707a5b791bcb0aaad382d8509073256b877073edccbfce598354f15b70510786531ecfc39d4e82b52f34ad69b6b853c9b9333bf6f6859ab7701cc30e929b70041ca8f661fbc5888f56f676e43b0c0395a4cead9e8efce69fc054787e8e6e8e2153e784ae83e87f7166e190787e3a1af75209b2e2112ea8206e85bd40bd20c5e52fa66f33a58d54156fcd22a2663ddc53c524b7b83304197538b1c7f6f30572d69a8279e6ba6373c000bc799324e927509721196174782645c642b7b65d2ecf0a0ab1169fca39f7af9efa7adb447d9b0f094b360b4589e5f26de11e1f2a7f152c38197a62c5549282dd5ab43a1e610f059ee9bf330f3d8e18d35dcd2faa69ae11e2fb46ab5c5c6ebb03cc21e15b41a26929958e135508ed1419231cf53562d4f0cbabdae9775794ca4f4c400ce708975c6ad914dacad672966a3ad86a5be351e9d22c1d464ccffc0e752f9bd267f71914c8867f2bd46ae23214971e259c42bf6b9be31da9e4893590a652f5dfb2ad3a4cc4a58cb2ba6999782ce9219b598b84cfa27d5255bc8035bfb12230c7beeaa844353e0f629c1ea1d7994555a1d8bdc4c998a39b822dcd3d1fc32ba5cf9c44b8e8e7992a4937177ff5f9d7b625d03520e4fef53dc25be7c424b1064547fdbb517e75d6f35e444e1b7067fb4f36de876452807588ffa848b4c5ef8e8e912bd94c060f41900865503a6286bc67d8be5d286af507a3ea3976bcdd4bedd7e39a3f6043884f0863ac340d8973e49bd6e4e6cb586f2b0a85fc73245dacffb692bd5e8e131d80195aa164aea78d0169b9bc8a77e783c52d28feebf066e76dcba0c54c4396ed6e7d4733359eb2be59b186d52984e90015b211e7ea0a1ead287da52f3733acdf8d7fba165b6349ad99302471080d00b747b777f34cfc5389c5', 1, '{"resets":0,"run":{"failures":1,"since":1799409600000000,"last":1799409600000000},"breaker":{"closed":{"failures":0}},"paused_until":0,"timed_out":false,"unavailable":{"since":1799409600000000,"reason":"gone"}}');
INSERT INTO hooks.endpoints VALUES (1886817720729988483, 1886817720729650671, 13, 'ordered', '\x01d95f35af5f66fab2e677249fab217011c274b3133e4ff6a55847160ff359e2d8e00a92e2939b45ce617815b31d2ee2d362a6f435dca6a4a9d2948aab94d49337a36a9d9f79f81bf5f3a12c5920a5c311f821a44ee4cd8c75653fc518c704e5b2d0675481b5cc17e7ef721bf9c48cd6ed6f9748a4505dfce62e310d1b8bdfe214c7511a2347c987b094e9067f7de3d022758fa6a90df052ce2b3bd1008e56308bb929ecb016e9f0730516adf50559288066a6d298ac14e0891c4d071ae3c56a098161910f173394873097ae10f4b6537f910bf4a0429d048f9497aa98767f649bfc26803a56a5167022cb9605a6197e9ec0ddc16c7cde33a64d7db9b7e3651ba2370d893d620e1283333628891fb19551d9638b4c7582a30890319fa0544d14f9fd6d4ce2698d3c86779456c18379833b0fcef01acf7400e97d3ca8f1e8c462cec7538b939468504cbadd2f74049cab108feb7afc1edb759ff8d2d10dab143f3b7375e2ca8c7c358d994e28563d8032f25c360655818d53d85dfcec8965a350c79993e54673793bb8537bad7949f17a63d7c6d96e6694c38420761bd1ccfb5ea44e64798389063208960dff0fb52fe54140eba910db8bcbeeffc32bd87629fdd4854926b8f6c9b451baad5563e7470ec2ba8c03dad8b63be2f5e2cb4562a1befae5cd80c6e4e312e165f54d8d596670777117287298888ba3a517354b60f220c588be3936d84dc6d45af3b8b749a467a10ece8dffbaa647541925f846e38dadff5f9e06d51ea3cb7f1037d8034751ced64469ac72dbfffcc2c88c4fe818d3534747ab9ef874a91d9629c71b70b67f5a2d12bb6490429d2cc9dfd0b577c62eca2439272202dbf79924d2bb692d295f00f775d4e9582e9a75e1ea2db275d193f112f27e9059b4bdb12cb732e73fb8bc6f13b83f6a744aef1efab3131007467f58950d70436dca151e2f5103fe7a0345c52bf64789b751e71c688bf5fac1e7a4', 1, '{"resets":0,"run":{"failures":1,"since":1799409660000000,"last":1799409660000000},"breaker":{"closed":{"failures":1}},"paused_until":0,"timed_out":false,"unavailable":null}');
INSERT INTO hooks.endpoints VALUES (1886817720729988486, 1886817720729650671, 21, 'disabled', '\x01f844268c95864a0248eb41b33abe6daada5cd20f208b144f5ec5034d339ace36dda1b6e20b8fdf383218eb746a1668b9699ef60ebe4261c017df67003344704fa2f72158817556e1b0e8ba2d494ceda8e4cd672369605d04a198fb6c31b121c6b59f057d0e734e8affef2eab7071a072f350007faf3c9ed617d2d392198a60377e4bf194fe262ac7b98c524d8978c707271d67082702887f7d9edeff758b1d6a8675c81f0877e504d9aee99e783aab29e2746d81f7d74eb79efdbc5e5bbba8258731d701e0911e0e32fa7335a4c327429379f4e099fa8dc767c41438bdae0a8a98469951083a12d87ee417af096b07b8c541779db11f5237895b88f59f1a8c21516e7c3182f7dbc1c7e80e3e21b48d39e3251c3e6c195cf69ed7e03a33122c278d17b259d6b71d38eca4174c53df1ef5f14d623e492d985a3a06c9f2c550487f269c', 0, NULL);
INSERT INTO hooks.endpoints VALUES (1886817720729988484, 1886817720729650671, 14, 'failing', '\x010cae7f132cd54df1a07b3b4c5bc3d025b62bf7cd46247fab179abca8e40d2b179964539d84d7796aa6a8cf6d984f90772b7845a75c000ea308e043dd5fe77a566f2a709856eccfcccef612fc98839920e9626092e0bdf486a9be558fb2006c3eab00e713c72b038e287afcd307ae2d9cd038f17e408ea67b5f25e3c6007274c2ecb162f12ad375d4ce764bad30f282fd9f61baeccf94c0ff69b958ba48228b335d3eff06b6e7d01d53ffcf918feeec560a381ea1aeaf235f11c2882eadd4ca03c19ef8717fe228431bca09b7d7e38431c02517a596ac8f90bf0bf9dd577eaaeafe4ba5e0608d574890ca6ef08f9593f4e0f17c507ed5aae1219be5f983232a7fad5a09ada62cefdd74f12bc43acf2b43bcb44d788a507d0a7f5ec0cee5097cd5ed3cf3bacd2dc0588316559675fb55efa9c365cf0254190594e585562261107436e57f1762bc7f0d1e46b8711f9e3644948fbbdb4c53969b79e3ac3756c6614d24194008831aa84076425fe2ccaecea406232a84d13a3e62628177c6387fa2ad785fa292f86760e7ba7008e3cc1ca8cb1c3945111d36972d0ccf2149d9d4b5252b7c3bd38b3b2d775b6ea9dddb4b691ae899b10d613d48f6119526d6f9304d08d8416e41fbaff06db39071ab220749bda8f8e8293879136721fa29650bfd8da38ed64fafc26946da74492bbba7dffc8f7992e51364d2a5ba416b1ef5fd4eb608baaa16329dbde3f1910d46f7edd4ab267b8b84413d257d619a3d0b0353cf6eb57df6f180eb7f45b87cef16404b296f69b840f35bf84f9b5a53e5e67d02ebe66396d34d6e01d8171057a5686f7259f094e27a1be62c733aaf7c9f0c225c100b72231abe1fcfd57e587c997d391e54e29633fa30b59685c4820f48398390a7ca2e2f93', 3, '{"resets":0,"run":{"failures":3,"since":1799409600000000,"last":1799409690000000},"breaker":{"closed":{"failures":3}},"paused_until":1799409720000000,"timed_out":false,"unavailable":null}');


--
-- Data for Name: event_keys; Type: TABLE DATA; Schema: hooks; Owner: -
--

INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52b-8600-0000-4c2d-28c75ff791b7', false, 'key-1');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52b-8600-0000-4c2d-28c75ff791b7', true, 'order-1');
INSERT INTO hooks.event_keys VALUES (1886817720729650672, '01a2f52b-8600-0000-4c2d-28c75ff791b8', false, 'key-1');
INSERT INTO hooks.event_keys VALUES (1886817720729650672, '01a2f52b-8600-0000-4c2d-28c75ff791b8', true, 'file-1');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52b-8600-0000-4c2d-28c75ff791b9', true, 'invoice-1');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52b-8600-0000-4c2d-28c75ff791ba', true, 'refund-1');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52b-8600-0000-4c2d-28c75ff791bb', true, 'refund-2');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52b-8600-0000-4c2d-28c75ff791bc', true, 'refund-3');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52b-8600-0000-4c2d-28c75ff791bd', true, 'legacy-1');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52b-8600-0000-4c2d-28c75ff791be', true, 'ledger-1');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52c-7060-0000-5b85-3c96aa13cd86', false, 'key-2');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52c-7060-0000-5b85-3c96aa13cd86', true, 'order-2');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52c-7060-0000-5b85-3c96aa13cd87', true, 'ledger-2');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52c-7060-0000-5b85-3c96aa13cd88', true, 'ledger-3');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52c-e590-0000-a8cb-53708c7d49ba', true, 'invoice-2');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52c-e590-0000-a8cb-53708c7d49bb', true, 'audit-1');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52c-e590-0000-a8cb-53708c7d49bc', true, 'order-3');
INSERT INTO hooks.event_keys VALUES (1886817720729650672, '01a2f52c-e590-0000-a8cb-53708c7d49bd', true, 'total-100');
INSERT INTO hooks.event_keys VALUES (1886817720729650672, '01a2f52c-e590-0000-a8cb-53708c7d49be', true, 'total-120');
INSERT INTO hooks.event_keys VALUES (1886817720729650672, '01a2f52c-e590-0000-a8cb-53708c7d49bf', true, 'total-123');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52d-5ac0-0000-e85e-f0344a127c9b', true, 'ledger-4');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52d-5ac0-0000-e85e-f0344a127c9c', true, 'order-4');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52d-5ea8-0000-a1c5-205b8dd92054', true, 'ledger-5');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52d-5ea8-0000-a1c5-205b8dd92055', true, 'ledger-6');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f52d-5ea8-0000-a1c5-205b8dd92056', true, 'order-5');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f502-a8d1-0104-93fa-160166b1662c', false, 'key-7');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f502-a8d1-0104-93fa-160166b1662c', true, 'ledger-7');
INSERT INTO hooks.event_keys VALUES (1886817720729650671, '01a2f502-a8d3-026d-b9e2-4227822cd333', true, 'ledger-8');
INSERT INTO hooks.event_keys VALUES (1886817720729650672, '01a2f502-a8d4-0128-b0f6-374582f2e316', true, 'file-2');


--
-- Data for Name: events; Type: TABLE DATA; Schema: hooks; Owner: -
--

INSERT INTO hooks.events VALUES ('01a2f52b-8600-0000-4c2d-28c75ff791b7', 1886817720729650671, 1799409600000000, NULL, NULL, '{1886817720729988472,1886817720729988473,1886817720729988474,1886817720729988475,1886817720729988476,1886817720729988477,1886817720729988478,1886817720729988479,1886817720729988480,1886817720729988481,1886817720729988482}', 'order.paid', 'application/json', '"ATFxhkv/PsOoeN6CyAXazXMsOqmiEvtAWipLxVVJjxJ+ZGs+4VWyqKElA00Or3N8Rb6hz/MBkg2jJ0nKirhD6w=="', '["eu"]', 'key-1', 'order-1', '\x7b226964223a226f726465722d31227d');
INSERT INTO hooks.events VALUES ('01a2f52b-8600-0000-4c2d-28c75ff791b8', 1886817720729650672, 1799409600000000, NULL, NULL, '{1886817720729988488}', 'file.uploaded', 'application/octet-stream', NULL, NULL, 'key-1', 'file-1', '\xfffe00275c');
INSERT INTO hooks.events VALUES ('01a2f52b-8600-0000-4c2d-28c75ff791b9', 1886817720729650671, 1799409600000000, NULL, NULL, '{1886817720729988484}', 'invoice.sent', 'application/json', NULL, NULL, NULL, 'invoice-1', '\x7b226964223a22696e766f6963652d31227d');
INSERT INTO hooks.events VALUES ('01a2f52b-8600-0000-4c2d-28c75ff791ba', 1886817720729650671, 1799409600000000, NULL, NULL, '{1886817720729988485}', 'refund.issued', 'application/json', NULL, NULL, NULL, 'refund-1', '\x7b226964223a22726566756e642d31227d');
INSERT INTO hooks.events VALUES ('01a2f52b-8600-0000-4c2d-28c75ff791bb', 1886817720729650671, 1799409600000000, NULL, NULL, '{1886817720729988485}', 'refund.issued', 'application/json', NULL, NULL, NULL, 'refund-2', '\x7b226964223a22726566756e642d32227d');
INSERT INTO hooks.events VALUES ('01a2f52b-8600-0000-4c2d-28c75ff791bc', 1886817720729650671, 1799409600000000, NULL, NULL, '{1886817720729988485}', 'refund.issued', 'application/json', NULL, NULL, NULL, 'refund-3', '\x7b226964223a22726566756e642d33227d');
INSERT INTO hooks.events VALUES ('01a2f52b-8600-0000-4c2d-28c75ff791bd', 1886817720729650671, 1799409600000000, NULL, NULL, '{1886817720729988487}', 'legacy.ping', 'application/json', NULL, NULL, NULL, 'legacy-1', '\x7b226964223a226c65676163792d31227d');
INSERT INTO hooks.events VALUES ('01a2f52b-8600-0000-4c2d-28c75ff791be', 1886817720729650671, 1799409600000000, NULL, NULL, '{1886817720729988483}', 'ledger.entry', 'application/json', NULL, NULL, NULL, 'ledger-1', '\x7b226964223a226c65646765722d31227d');
INSERT INTO hooks.events VALUES ('01a2f52c-7060-0000-5b85-3c96aa13cd87', 1886817720729650671, 1799409660000000, NULL, NULL, '{1886817720729988483}', 'ledger.entry', 'application/json', NULL, NULL, NULL, 'ledger-2', '\x7b226964223a226c65646765722d32227d');
INSERT INTO hooks.events VALUES ('01a2f52c-7060-0000-5b85-3c96aa13cd88', 1886817720729650671, 1799409660000000, NULL, NULL, '{1886817720729988483}', 'ledger.entry', 'application/json', NULL, NULL, NULL, 'ledger-3', '\x7b226964223a226c65646765722d33227d');
INSERT INTO hooks.events VALUES ('01a2f52c-7060-0000-5b85-3c96aa13cd86', 1886817720729650671, 1799409660000000, NULL, 1799409690000000, '{1886817720729988472,1886817720729988473,1886817720729988474,1886817720729988475,1886817720729988476,1886817720729988477,1886817720729988478,1886817720729988479,1886817720729988480,1886817720729988481,1886817720729988482}', 'order.paid', 'application/json', NULL, NULL, 'key-2', 'order-2', '\x');
INSERT INTO hooks.events VALUES ('01a2f52c-e590-0000-a8cb-53708c7d49ba', 1886817720729650671, 1799409690000000, NULL, NULL, '{1886817720729988484}', 'invoice.sent', 'application/json', NULL, NULL, NULL, 'invoice-2', '\x7b226964223a22696e766f6963652d32227d');
INSERT INTO hooks.events VALUES ('01a2f52c-e590-0000-a8cb-53708c7d49bb', 1886817720729650671, 1799409690000000, 1799409700000000, NULL, '{1886817720729988486}', 'audit.login', 'application/json', NULL, '["eu"]', NULL, 'audit-1', '\x7b226964223a2261756469742d31227d');
INSERT INTO hooks.events VALUES ('01a2f52c-e590-0000-a8cb-53708c7d49bc', 1886817720729650671, 1799409690000000, 1799410200000000, NULL, '{1886817720729988472,1886817720729988473,1886817720729988474,1886817720729988475,1886817720729988476,1886817720729988477,1886817720729988478,1886817720729988479,1886817720729988480,1886817720729988481}', 'order.paid', 'application/json', NULL, NULL, NULL, 'order-3', '\x7b226964223a226f726465722d33227d');
INSERT INTO hooks.events VALUES ('01a2f52c-e590-0000-a8cb-53708c7d49bd', 1886817720729650672, 1799409690000000, NULL, NULL, '{1886817720729988488}', 'payment.total', 'application/json', NULL, NULL, NULL, 'total-100', '\x7b226964223a22746f74616c2d313030227d');
INSERT INTO hooks.events VALUES ('01a2f52c-e590-0000-a8cb-53708c7d49be', 1886817720729650672, 1799409690000000, NULL, NULL, '{1886817720729988488}', 'payment.total', 'application/json', NULL, NULL, NULL, 'total-120', '\x7b226964223a22746f74616c2d313230227d');
INSERT INTO hooks.events VALUES ('01a2f52c-e590-0000-a8cb-53708c7d49bf', 1886817720729650672, 1799409690000000, NULL, NULL, '{1886817720729988488}', 'payment.total', 'application/json', NULL, NULL, NULL, 'total-123', '\x7b226964223a22746f74616c2d313233227d');
INSERT INTO hooks.events VALUES ('01a2f52d-5ac0-0000-e85e-f0344a127c9b', 1886817720729650671, 1799409720000000, NULL, NULL, '{1886817720729988483}', 'ledger.entry', 'application/json', NULL, NULL, NULL, 'ledger-4', '\x7b226964223a226c65646765722d34227d');
INSERT INTO hooks.events VALUES ('01a2f52d-5ac0-0000-e85e-f0344a127c9c', 1886817720729650671, 1799409720000000, NULL, NULL, '{1886817720729988472,1886817720729988473,1886817720729988474,1886817720729988475,1886817720729988476,1886817720729988477,1886817720729988478,1886817720729988479,1886817720729988480,1886817720729988481}', 'order.paid', 'application/json', NULL, NULL, NULL, 'order-4', '\x7b226964223a226f726465722d34227d');
INSERT INTO hooks.events VALUES ('01a2f52d-5ea8-0000-a1c5-205b8dd92054', 1886817720729650671, 1799409721000000, NULL, NULL, '{1886817720729988483}', 'ledger.entry', 'application/json', NULL, NULL, NULL, 'ledger-5', '\x7b226964223a226c65646765722d35227d');
INSERT INTO hooks.events VALUES ('01a2f52d-5ea8-0000-a1c5-205b8dd92055', 1886817720729650671, 1799409721000000, NULL, NULL, '{1886817720729988483}', 'ledger.entry', 'application/json', NULL, NULL, NULL, 'ledger-6', '\x7b226964223a226c65646765722d36227d');
INSERT INTO hooks.events VALUES ('01a2f52d-5ea8-0000-a1c5-205b8dd92056', 1886817720729650671, 1799409721000000, NULL, NULL, '{1886817720729988472,1886817720729988473,1886817720729988474,1886817720729988475,1886817720729988476,1886817720729988477,1886817720729988478,1886817720729988479,1886817720729988480,1886817720729988481}', 'order.paid', 'application/json', NULL, NULL, NULL, 'order-5', '\x7b226964223a226f726465722d35227d');


--
-- Data for Name: history; Type: TABLE DATA; Schema: hooks; Owner: -
--

INSERT INTO hooks.history VALUES (1886817720729988472, '01a2f52b-8600-0000-4c2d-28c75ff791b7', '01a2f52b-8600-0000-ad12-4dc27f8386d2', 1799409600000000, 0, 1799409600000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988473, '01a2f52b-8600-0000-4c2d-28c75ff791b7', '01a2f52b-8600-0000-ad12-4dc27f8386d5', 1799409600000000, 0, 1799409600000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988474, '01a2f52b-8600-0000-4c2d-28c75ff791b7', '01a2f52b-8600-0000-ad12-4dc27f8386d4', 1799409600000000, 0, 1799409600000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988475, '01a2f52b-8600-0000-4c2d-28c75ff791b7', '01a2f52b-8600-0000-ad12-4dc27f8386cb', 1799409600000000, 0, 1799409600000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988476, '01a2f52b-8600-0000-4c2d-28c75ff791b7', '01a2f52b-8600-0000-ad12-4dc27f8386ce', 1799409600000000, 0, 1799409600000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988477, '01a2f52b-8600-0000-4c2d-28c75ff791b7', '01a2f52b-8600-0000-ad12-4dc27f8386d0', 1799409600000000, 0, 1799409600000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988478, '01a2f52b-8600-0000-4c2d-28c75ff791b7', '01a2f52b-8600-0000-ad12-4dc27f8386d1', 1799409600000000, 0, 1799409600000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988479, '01a2f52b-8600-0000-4c2d-28c75ff791b7', '01a2f52b-8600-0000-ad12-4dc27f8386d3', 1799409600000000, 0, 1799409600000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988480, '01a2f52b-8600-0000-4c2d-28c75ff791b7', '01a2f52b-8600-0000-ad12-4dc27f8386cf', 1799409600000000, 0, 1799409600000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988481, '01a2f52b-8600-0000-4c2d-28c75ff791b7', '01a2f52b-8600-0000-ad12-4dc27f8386d7', 1799409600000000, 0, 1799409600000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988482, '01a2f52b-8600-0000-4c2d-28c75ff791b7', '01a2f52b-8600-0000-ad12-4dc27f8386d6', 1799409600000000, 0, 1799409600000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988484, '01a2f52b-8600-0000-4c2d-28c75ff791b9', '01a2f52b-8600-0000-ad12-4dc27f8386cd', 1799409600000000, 0, NULL, 1, 0, NULL, 500, false, false, NULL, NULL, '\x696e7465726e616c206572726f72');
INSERT INTO hooks.history VALUES (1886817720729988488, '01a2f52b-8600-0000-4c2d-28c75ff791b8', '01a2f52b-8600-0000-ad12-4dc27f8386cc', 1799409600000000, 0, 1799409600000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988483, '01a2f52b-8600-0000-4c2d-28c75ff791be', '01a2f52b-8600-0000-ad12-4dc27f8386d9', 1799409600000000, 0, 1799409600000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988485, '01a2f52b-8600-0000-4c2d-28c75ff791bb', '01a2f52b-8600-0000-ad12-4dc27f8386db', 1799409600000000, 0, 1799409600000000, 1, 2, 1, 400, false, false, NULL, NULL, '\x756e6b6e6f776e206669656c64');
INSERT INTO hooks.history VALUES (1886817720729988485, '01a2f52b-8600-0000-4c2d-28c75ff791bc', '01a2f52b-8600-0000-ad12-4dc27f8386dc', 1799409600000000, 0, 1799409600000000, 1, 2, 1, 400, false, false, NULL, NULL, '\x756e6b6e6f776e206669656c64');
INSERT INTO hooks.history VALUES (1886817720729988487, '01a2f52b-8600-0000-4c2d-28c75ff791bd', '01a2f52b-8600-0000-ad12-4dc27f8386d8', 1799409600000000, 0, 1799409600000000, 1, 2, 2, 410, false, false, NULL, NULL, NULL);
INSERT INTO hooks.history VALUES (1886817720729988484, '01a2f52b-8600-0000-4c2d-28c75ff791b9', '01a2f52c-7060-0000-5935-ad818c84f0b9', 1799409660000000, 0, 1799409660000000, 2, 2, 5, 1, false, false, NULL, NULL, '\x6173207363726970746564');
INSERT INTO hooks.history VALUES (1886817720729988472, '01a2f52c-7060-0000-5b85-3c96aa13cd86', '01a2f52c-7060-0000-5935-ad818c84f0bf', 1799409660000000, 0, 1799409660000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988473, '01a2f52c-7060-0000-5b85-3c96aa13cd86', '01a2f52c-7060-0000-5935-ad818c84f0c2', 1799409660000000, 0, 1799409660000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988474, '01a2f52c-7060-0000-5b85-3c96aa13cd86', '01a2f52c-7060-0000-5935-ad818c84f0c1', 1799409660000000, 0, 1799409660000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988475, '01a2f52c-7060-0000-5b85-3c96aa13cd86', '01a2f52c-7060-0000-5935-ad818c84f0ba', 1799409660000000, 0, 1799409660000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988476, '01a2f52c-7060-0000-5b85-3c96aa13cd86', '01a2f52c-7060-0000-5935-ad818c84f0bb', 1799409660000000, 0, 1799409660000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988477, '01a2f52c-7060-0000-5b85-3c96aa13cd86', '01a2f52c-7060-0000-5935-ad818c84f0bd', 1799409660000000, 0, 1799409660000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988478, '01a2f52c-7060-0000-5b85-3c96aa13cd86', '01a2f52c-7060-0000-5935-ad818c84f0be', 1799409660000000, 0, 1799409660000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988479, '01a2f52c-7060-0000-5b85-3c96aa13cd86', '01a2f52c-7060-0000-5935-ad818c84f0c0', 1799409660000000, 0, 1799409660000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988480, '01a2f52c-7060-0000-5b85-3c96aa13cd86', '01a2f52c-7060-0000-5935-ad818c84f0bc', 1799409660000000, 0, 1799409660000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988481, '01a2f52c-7060-0000-5b85-3c96aa13cd86', '01a2f52c-7060-0000-5935-ad818c84f0c4', 1799409660000000, 0, 1799409660000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988482, '01a2f52c-7060-0000-5b85-3c96aa13cd86', '01a2f52c-7060-0000-5935-ad818c84f0c3', 1799409660000000, 0, 1799409660000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988483, '01a2f52c-7060-0000-5b85-3c96aa13cd87', '01a2f52c-7060-0000-5935-ad818c84f0c5', 1799409660000000, 0, NULL, 1, 0, NULL, 500, false, false, NULL, NULL, '\x696e7465726e616c206572726f72');
INSERT INTO hooks.history VALUES (1886817720729988484, '01a2f52c-e590-0000-a8cb-53708c7d49ba', '01a2f52c-e590-0000-9077-f62fc9881c59', 1799409690000000, 0, NULL, 1, 0, NULL, 503, false, false, '\x3330', NULL, '\x6f7665726c6f61646564');
INSERT INTO hooks.history VALUES (1886817720729988488, '01a2f52c-e590-0000-a8cb-53708c7d49bd', '01a2f52c-e590-0000-9077-f62fc9881c5a', 1799409690000000, 0, 1799409690000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988488, '01a2f52c-e590-0000-a8cb-53708c7d49be', '01a2f52c-e590-0000-9077-f62fc9881c5b', 1799409690000000, 0, 1799409690000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988488, '01a2f52c-e590-0000-a8cb-53708c7d49bf', '01a2f52c-e590-0000-9077-f62fc9881c5c', 1799409690000000, 0, 1799409690000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988472, '01a2f52d-5ac0-0000-e85e-f0344a127c9c', '01a2f52d-5ac0-0000-1998-4780d23b1987', 1799409720000000, 0, 1799409720000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988473, '01a2f52d-5ac0-0000-e85e-f0344a127c9c', '01a2f52d-5ac0-0000-1998-4780d23b198a', 1799409720000000, 0, 1799409720000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988474, '01a2f52d-5ac0-0000-e85e-f0344a127c9c', '01a2f52d-5ac0-0000-1998-4780d23b1989', 1799409720000000, 0, 1799409720000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988475, '01a2f52d-5ac0-0000-e85e-f0344a127c9c', '01a2f52d-5ac0-0000-1998-4780d23b1982', 1799409720000000, 0, 1799409720000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988476, '01a2f52d-5ac0-0000-e85e-f0344a127c9c', '01a2f52d-5ac0-0000-1998-4780d23b1983', 1799409720000000, 0, 1799409720000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988477, '01a2f52d-5ac0-0000-e85e-f0344a127c9c', '01a2f52d-5ac0-0000-1998-4780d23b1985', 1799409720000000, 0, 1799409720000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988478, '01a2f52d-5ac0-0000-e85e-f0344a127c9c', '01a2f52d-5ac0-0000-1998-4780d23b1986', 1799409720000000, 0, 1799409720000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988479, '01a2f52d-5ac0-0000-e85e-f0344a127c9c', '01a2f52d-5ac0-0000-1998-4780d23b1988', 1799409720000000, 0, 1799409720000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988480, '01a2f52d-5ac0-0000-e85e-f0344a127c9c', '01a2f52d-5ac0-0000-1998-4780d23b1984', 1799409720000000, 0, 1799409720000000, 1, 1, 0, 200, true, false, NULL, NULL, '\x6f6b');
INSERT INTO hooks.history VALUES (1886817720729988485, '01a2f52b-8600-0000-4c2d-28c75ff791ba', '01a2f52b-8600-0000-ad12-4dc27f8386da', 1799409600000000, 0, NULL, 1, 0, NULL, 400, false, false, NULL, NULL, '\x756e6b6e6f776e206669656c64');


--
-- Data for Name: log_events; Type: TABLE DATA; Schema: hooks; Owner: -
--

INSERT INTO hooks.log_events VALUES (1, 2, 1799409690000000, 'shop', 'account-1', NULL, NULL, '\x3230');
INSERT INTO hooks.log_events VALUES (1, 3, 1799409690000000, 'shop', 'account-1', NULL, NULL, '\x33');
INSERT INTO hooks.log_events VALUES (1, 4, 1799409690000000, 'shop', 'account-2', NULL, NULL, '\x34303030');
INSERT INTO hooks.log_events VALUES (1, 5, 1799409690000000, 'shop', 'account-2', NULL, NULL, '\x3530303030');


--
-- Data for Name: logs; Type: TABLE DATA; Schema: hooks; Owner: -
--

INSERT INTO hooks.logs OVERRIDING SYSTEM VALUE VALUES ('payments', 1, 1, 5);


--
-- Data for Name: mail; Type: TABLE DATA; Schema: hooks; Owner: -
--



--
-- Data for Name: migrations; Type: TABLE DATA; Schema: hooks; Owner: -
--

INSERT INTO hooks.migrations VALUES (1, '2027-01-08 11:15:21.539064+00');


--
-- Data for Name: outbox; Type: TABLE DATA; Schema: hooks; Owner: -
--

INSERT INTO hooks.outbox OVERRIDING SYSTEM VALUE VALUES ('01a2f502-a8d1-0104-93fa-160166b1662c', '4294968186', 1, 1886817720729650671, 1799406921937260, NULL, 'ledger.entry', 'application/json', '["eu"]', 'key-7', 'ledger-7', '\x7b226964223a226c65646765722d37227d');
INSERT INTO hooks.outbox OVERRIDING SYSTEM VALUE VALUES ('01a2f502-a8d3-026d-b9e2-4227822cd333', '4294968187', 2, 1886817720729650671, 1799406921939621, NULL, 'ledger.entry', 'application/json', NULL, NULL, 'ledger-8', '\x7b226964223a226c65646765722d38227d');
INSERT INTO hooks.outbox OVERRIDING SYSTEM VALUE VALUES ('01a2f502-a8d4-0128-b0f6-374582f2e316', '4294968188', 3, 1886817720729650672, 1799406921940296, NULL, 'file.deleted', 'application/json', NULL, NULL, 'file-2', '\x7b226964223a2266696c652d32227d');


--
-- Data for Name: outbox_cursor; Type: TABLE DATA; Schema: hooks; Owner: -
--



--
-- Data for Name: pending; Type: TABLE DATA; Schema: hooks; Owner: -
--

INSERT INTO hooks.pending VALUES (1886817720729988483, '01a2f52c-7060-0000-5b85-3c96aa13cd88', 45057, 1799409660000000, 17, 0, false, false, false, false, NULL);
INSERT INTO hooks.pending VALUES (1886817720729988483, '01a2f52c-7060-0000-5b85-3c96aa13cd87', 40961, 1799409720000000, 17, 1, false, false, false, false, 1799409660000000);
INSERT INTO hooks.pending VALUES (1886817720729988486, '01a2f52c-e590-0000-a8cb-53708c7d49bb', 1799409700000000, 1799409700000000, 16, 0, true, false, false, false, NULL);
INSERT INTO hooks.pending VALUES (1886817720729988484, '01a2f52c-e590-0000-a8cb-53708c7d49ba', 1799409750000000, 1799409750000000, 18, 1, true, false, false, false, 1799409690000000);
INSERT INTO hooks.pending VALUES (1886817720729988472, '01a2f52c-e590-0000-a8cb-53708c7d49bc', 1799410200000000, 1799410200000000, 16, 0, true, false, false, false, NULL);
INSERT INTO hooks.pending VALUES (1886817720729988473, '01a2f52c-e590-0000-a8cb-53708c7d49bc', 1799410200000000, 1799410200000000, 16, 0, true, false, false, false, NULL);
INSERT INTO hooks.pending VALUES (1886817720729988474, '01a2f52c-e590-0000-a8cb-53708c7d49bc', 1799410200000000, 1799410200000000, 16, 0, true, false, false, false, NULL);
INSERT INTO hooks.pending VALUES (1886817720729988475, '01a2f52c-e590-0000-a8cb-53708c7d49bc', 1799410200000000, 1799410200000000, 16, 0, true, false, false, false, NULL);
INSERT INTO hooks.pending VALUES (1886817720729988476, '01a2f52c-e590-0000-a8cb-53708c7d49bc', 1799410200000000, 1799410200000000, 16, 0, true, false, false, false, NULL);
INSERT INTO hooks.pending VALUES (1886817720729988477, '01a2f52c-e590-0000-a8cb-53708c7d49bc', 1799410200000000, 1799410200000000, 16, 0, true, false, false, false, NULL);
INSERT INTO hooks.pending VALUES (1886817720729988478, '01a2f52c-e590-0000-a8cb-53708c7d49bc', 1799410200000000, 1799410200000000, 16, 0, true, false, false, false, NULL);
INSERT INTO hooks.pending VALUES (1886817720729988479, '01a2f52c-e590-0000-a8cb-53708c7d49bc', 1799410200000000, 1799410200000000, 16, 0, true, false, false, false, NULL);
INSERT INTO hooks.pending VALUES (1886817720729988480, '01a2f52c-e590-0000-a8cb-53708c7d49bc', 1799410200000000, 1799410200000000, 16, 0, true, false, false, false, NULL);
INSERT INTO hooks.pending VALUES (1886817720729988481, '01a2f52c-e590-0000-a8cb-53708c7d49bc', 1799410200000000, 1799410200000000, 16, 0, true, false, false, false, NULL);
INSERT INTO hooks.pending VALUES (1886817720729988483, '01a2f52d-5ac0-0000-e85e-f0344a127c9b', 65537, 1799409720000000, 17, 0, false, false, false, false, NULL);
INSERT INTO hooks.pending VALUES (1886817720729988481, '01a2f52d-5ac0-0000-e85e-f0344a127c9c', 69633, 1799409720000000, 16, 0, false, false, false, true, NULL);
INSERT INTO hooks.pending VALUES (1886817720729988485, '01a2f52b-8600-0000-4c2d-28c75ff791ba', 1799409721000000, 1799409721000000, 17, 0, true, true, false, false, NULL);


--
-- Data for Name: queue_floor; Type: TABLE DATA; Schema: hooks; Owner: -
--

INSERT INTO hooks.queue_floor OVERRIDING SYSTEM VALUE VALUES (5, 1799409750000000);


--
-- Data for Name: queues; Type: TABLE DATA; Schema: hooks; Owner: -
--

INSERT INTO hooks.queues VALUES (1886817720729988484, 1886817720729650671, NULL, 1799409750000000, 1799409720000000, 1799409750000000, NULL, false);
INSERT INTO hooks.queues VALUES (1886817720729988486, 1886817720729650671, NULL, 1799409700000000, 253402207200000000, 253402207200000000, NULL, false);
INSERT INTO hooks.queues VALUES (1886817720729988483, 1886817720729650671, NULL, NULL, 1799409720000000, NULL, '01a2f52b-8600-0000-9af0-8c53b34a4f1b', false);
INSERT INTO hooks.queues VALUES (1886817720729988472, 1886817720729650671, NULL, NULL, 0, NULL, '01a2f52b-8600-0000-9af0-8c53b34a4f1b', false);
INSERT INTO hooks.queues VALUES (1886817720729988473, 1886817720729650671, NULL, NULL, 0, NULL, '01a2f52b-8600-0000-9af0-8c53b34a4f1b', false);
INSERT INTO hooks.queues VALUES (1886817720729988474, 1886817720729650671, NULL, NULL, 0, NULL, '01a2f52b-8600-0000-9af0-8c53b34a4f1b', false);
INSERT INTO hooks.queues VALUES (1886817720729988475, 1886817720729650671, NULL, NULL, 0, NULL, '01a2f52b-8600-0000-9af0-8c53b34a4f1b', false);
INSERT INTO hooks.queues VALUES (1886817720729988476, 1886817720729650671, NULL, NULL, 0, NULL, '01a2f52b-8600-0000-9af0-8c53b34a4f1b', false);
INSERT INTO hooks.queues VALUES (1886817720729988477, 1886817720729650671, NULL, NULL, 0, NULL, '01a2f52b-8600-0000-9af0-8c53b34a4f1b', false);
INSERT INTO hooks.queues VALUES (1886817720729988478, 1886817720729650671, NULL, NULL, 0, NULL, '01a2f52b-8600-0000-9af0-8c53b34a4f1b', false);
INSERT INTO hooks.queues VALUES (1886817720729988479, 1886817720729650671, NULL, NULL, 0, NULL, '01a2f52b-8600-0000-9af0-8c53b34a4f1b', false);
INSERT INTO hooks.queues VALUES (1886817720729988480, 1886817720729650671, NULL, NULL, 0, NULL, '01a2f52b-8600-0000-9af0-8c53b34a4f1b', false);
INSERT INTO hooks.queues VALUES (1886817720729988481, 1886817720729650671, NULL, NULL, 0, NULL, '01a2f52b-8600-0000-9af0-8c53b34a4f1b', false);


--
-- Data for Name: signal_cursor; Type: TABLE DATA; Schema: hooks; Owner: -
--

INSERT INTO hooks.signal_cursor VALUES ('4294968167', '{}', 73728, '2027-01-08 11:14:40.698522+00');


--
-- Data for Name: signals; Type: TABLE DATA; Schema: hooks; Owner: -
--

INSERT INTO hooks.signals VALUES ('4294968171', '{1886817720729988485}', '{1886817720729650671}', '{21}', NULL, '{1799409721000000}');


--
-- Data for Name: tallies; Type: TABLE DATA; Schema: hooks; Owner: -
--

INSERT INTO hooks.tallies VALUES (1799409600000000, 0, 13, 4, 5, NULL, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988472, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988473, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988474, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988475, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988476, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988477, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988478, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988479, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988480, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988481, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988482, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988483, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988484, 0, 0, 1, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988485, 0, 3, 3, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988487, 0, 1, 1, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988488, 1, 0, 0, 1886817720729650672, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988485, 0, 3, 3, 1886817720729650671, 3600);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988487, 0, 1, 1, 1886817720729650671, 3600);
INSERT INTO hooks.tallies VALUES (1799409660000000, 1886817720729988472, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409660000000, 1886817720729988473, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409660000000, 1886817720729988474, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409660000000, 1886817720729988475, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409660000000, 1886817720729988476, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409660000000, 1886817720729988477, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409660000000, 1886817720729988478, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409660000000, 1886817720729988479, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409660000000, 1886817720729988480, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409660000000, 1886817720729988481, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409660000000, 1886817720729988482, 1, 0, 0, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409660000000, 1886817720729988483, 0, 0, 1, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988472, 2, 0, 0, 1886817720729650671, 3600);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988473, 2, 0, 0, 1886817720729650671, 3600);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988474, 2, 0, 0, 1886817720729650671, 3600);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988475, 2, 0, 0, 1886817720729650671, 3600);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988476, 2, 0, 0, 1886817720729650671, 3600);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988477, 2, 0, 0, 1886817720729650671, 3600);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988478, 2, 0, 0, 1886817720729650671, 3600);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988479, 2, 0, 0, 1886817720729650671, 3600);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988480, 2, 0, 0, 1886817720729650671, 3600);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988481, 2, 0, 0, 1886817720729650671, 3600);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988482, 2, 0, 0, 1886817720729650671, 3600);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988483, 1, 0, 1, 1886817720729650671, 3600);
INSERT INTO hooks.tallies VALUES (1799409660000000, 0, 14, 1, 3, NULL, 60);
INSERT INTO hooks.tallies VALUES (1799409660000000, 1886817720729988484, 0, 1, 2, 1886817720729650671, 60);
INSERT INTO hooks.tallies VALUES (1799409660000000, 1886817720729988488, 3, 0, 0, 1886817720729650672, 60);
INSERT INTO hooks.tallies VALUES (1799409600000000, 0, 27, 5, 8, NULL, 3600);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988484, 0, 1, 3, 1886817720729650671, 3600);
INSERT INTO hooks.tallies VALUES (1799409600000000, 1886817720729988488, 4, 0, 0, 1886817720729650672, 3600);


--
-- Data for Name: tenants; Type: TABLE DATA; Schema: hooks; Owner: -
--

INSERT INTO hooks.tenants VALUES (1886817720729650672, 2, 0, 'globex', '\x7b22636f6e666967223a7b22756964223a22676c6f626578222c226c6162656c223a22222c226d65746164617461223a7b7d7d2c22757064617465645f6174223a313739393430393630303030303030307d');
INSERT INTO hooks.tenants VALUES (1886817720729650671, 21, 20, 'acme', '\x7b22636f6e666967223a7b22756964223a2261636d65222c226c6162656c223a2241636d652c20496e632e222c226d65746164617461223a7b22706c616e223a22676f6c64227d7d2c22757064617465645f6174223a313739393430393630303030303030307d');


--
-- Data for Name: workers; Type: TABLE DATA; Schema: hooks; Owner: -
--

INSERT INTO hooks.workers VALUES ('01a2f52b-8600-0000-9af0-8c53b34a4f1b', 1799409735000000, 0, 0);


--
-- Name: document_revisions; Type: SEQUENCE SET; Schema: hooks; Owner: -
--

SELECT pg_catalog.setval('hooks.document_revisions', 12, true);


--
-- Name: logs_id_seq; Type: SEQUENCE SET; Schema: hooks; Owner: -
--

SELECT pg_catalog.setval('hooks.logs_id_seq', 2, true);


--
-- Name: mail_n_seq; Type: SEQUENCE SET; Schema: hooks; Owner: -
--

SELECT pg_catalog.setval('hooks.mail_n_seq', 1, false);


--
-- Name: numbers; Type: SEQUENCE SET; Schema: hooks; Owner: -
--

SELECT pg_catalog.setval('hooks.numbers', 81921, true);


--
-- Name: outbox_number_seq; Type: SEQUENCE SET; Schema: hooks; Owner: -
--

SELECT pg_catalog.setval('hooks.outbox_number_seq', 3, true);


--
-- Name: queue_floor_n_seq; Type: SEQUENCE SET; Schema: hooks; Owner: -
--

SELECT pg_catalog.setval('hooks.queue_floor_n_seq', 5, true);


--
-- Name: documents documents_pkey; Type: CONSTRAINT; Schema: hooks; Owner: -
--

ALTER TABLE ONLY hooks.documents
    ADD CONSTRAINT documents_pkey PRIMARY KEY (kind, owned, tenant, key);


--
-- Name: endpoints endpoints_pkey; Type: CONSTRAINT; Schema: hooks; Owner: -
--

ALTER TABLE ONLY hooks.endpoints
    ADD CONSTRAINT endpoints_pkey PRIMARY KEY (id);


--
-- Name: event_keys event_keys_pkey; Type: CONSTRAINT; Schema: hooks; Owner: -
--

ALTER TABLE ONLY hooks.event_keys
    ADD CONSTRAINT event_keys_pkey PRIMARY KEY (tenant, is_uid, key);


--
-- Name: events events_pkey; Type: CONSTRAINT; Schema: hooks; Owner: -
--

ALTER TABLE ONLY hooks.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (id);


--
-- Name: log_events log_events_pkey; Type: CONSTRAINT; Schema: hooks; Owner: -
--

ALTER TABLE ONLY hooks.log_events
    ADD CONSTRAINT log_events_pkey PRIMARY KEY (log, sequence);


--
-- Name: logs logs_pkey; Type: CONSTRAINT; Schema: hooks; Owner: -
--

ALTER TABLE ONLY hooks.logs
    ADD CONSTRAINT logs_pkey PRIMARY KEY (name);


--
-- Name: migrations migrations_pkey; Type: CONSTRAINT; Schema: hooks; Owner: -
--

ALTER TABLE ONLY hooks.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);


--
-- Name: outbox_cursor outbox_cursor_pkey; Type: CONSTRAINT; Schema: hooks; Owner: -
--

ALTER TABLE ONLY hooks.outbox_cursor
    ADD CONSTRAINT outbox_cursor_pkey PRIMARY KEY (version);


--
-- Name: outbox outbox_pkey; Type: CONSTRAINT; Schema: hooks; Owner: -
--

ALTER TABLE ONLY hooks.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (id);


--
-- Name: pending pending_pkey; Type: CONSTRAINT; Schema: hooks; Owner: -
--

ALTER TABLE ONLY hooks.pending
    ADD CONSTRAINT pending_pkey PRIMARY KEY (endpoint, event);


--
-- Name: queue_floor queue_floor_pkey; Type: CONSTRAINT; Schema: hooks; Owner: -
--

ALTER TABLE ONLY hooks.queue_floor
    ADD CONSTRAINT queue_floor_pkey PRIMARY KEY (n);


--
-- Name: queues queues_pkey; Type: CONSTRAINT; Schema: hooks; Owner: -
--

ALTER TABLE ONLY hooks.queues
    ADD CONSTRAINT queues_pkey PRIMARY KEY (endpoint);


--
-- Name: signal_cursor signal_cursor_pkey; Type: CONSTRAINT; Schema: hooks; Owner: -
--

ALTER TABLE ONLY hooks.signal_cursor
    ADD CONSTRAINT signal_cursor_pkey PRIMARY KEY (below);


--
-- Name: tallies tallies_pkey; Type: CONSTRAINT; Schema: hooks; Owner: -
--

ALTER TABLE ONLY hooks.tallies
    ADD CONSTRAINT tallies_pkey PRIMARY KEY (period, start, endpoint);


--
-- Name: tenants tenants_pkey; Type: CONSTRAINT; Schema: hooks; Owner: -
--

ALTER TABLE ONLY hooks.tenants
    ADD CONSTRAINT tenants_pkey PRIMARY KEY (id);


--
-- Name: workers workers_pkey; Type: CONSTRAINT; Schema: hooks; Owner: -
--

ALTER TABLE ONLY hooks.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (id);


--
-- Name: arrivals_by_xact; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX arrivals_by_xact ON hooks.arrivals USING btree (xact);


--
-- Name: documents_by_expiry; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX documents_by_expiry ON hooks.documents USING btree (expires_at) WHERE (expires_at IS NOT NULL);


--
-- Name: documents_by_tenant; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX documents_by_tenant ON hooks.documents USING btree (tenant) WHERE (owned AND (revision > 0));


--
-- Name: endpoints_by_failures; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX endpoints_by_failures ON hooks.endpoints USING btree (failures, id) WHERE (failures > 0);


--
-- Name: endpoints_by_revision; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX endpoints_by_revision ON hooks.endpoints USING btree (tenant, revision) WHERE (revision > 0);


--
-- Name: endpoints_by_tenant; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX endpoints_by_tenant ON hooks.endpoints USING btree (tenant, id) WHERE (tenant IS NOT NULL);


--
-- Name: endpoints_by_uid; Type: INDEX; Schema: hooks; Owner: -
--

CREATE UNIQUE INDEX endpoints_by_uid ON hooks.endpoints USING btree (tenant, uid) WHERE (uid IS NOT NULL);


--
-- Name: events_by_tenant; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX events_by_tenant ON hooks.events USING btree (tenant, id) WHERE (tenant IS NOT NULL);


--
-- Name: history_by_attempt; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX history_by_attempt ON hooks.history USING btree (endpoint, succeeded, attempt) WHERE (attempt IS NOT NULL);


--
-- Name: history_by_event; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX history_by_event ON hooks.history USING btree (endpoint, standing, event) WHERE (standing IS NOT NULL);


--
-- Name: history_by_failure; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX history_by_failure ON hooks.history USING btree (ended_at, event, endpoint) WHERE (ending > 0);


--
-- Name: log_events_by_aggregate; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX log_events_by_aggregate ON hooks.log_events USING btree (log, aggregate, sequence) WHERE (aggregate IS NOT NULL);


--
-- Name: mail_bookmarks; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX mail_bookmarks ON hooks.mail USING btree (holder, n) WHERE (marks IS NULL);


--
-- Name: mail_by_holder; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX mail_by_holder ON hooks.mail USING btree (holder, n) WHERE (marks IS NOT NULL);


--
-- Name: outbox_in_order; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX outbox_in_order ON hooks.outbox USING btree (xact, number) WHERE (xact IS NOT NULL);


--
-- Name: pending_in_line; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX pending_in_line ON hooks.pending USING btree (endpoint, timed, "position", event) WHERE ("position" >= 0);


--
-- Name: queues_by_due; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX queues_by_due ON hooks.queues USING btree (due, endpoint) WHERE (due IS NOT NULL);


--
-- Name: queues_by_holder; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX queues_by_holder ON hooks.queues USING btree (holder) WHERE (holder IS NOT NULL);


--
-- Name: queues_by_tenant; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX queues_by_tenant ON hooks.queues USING btree (tenant, due, endpoint) WHERE ((tenant IS NOT NULL) AND (due IS NOT NULL));


--
-- Name: signals_by_xact; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX signals_by_xact ON hooks.signals USING btree (xact);


--
-- Name: tallies_by_tenant; Type: INDEX; Schema: hooks; Owner: -
--

CREATE INDEX tallies_by_tenant ON hooks.tallies USING btree (tenant) WHERE (tenant IS NOT NULL);


--
-- Name: tenants_by_uid; Type: INDEX; Schema: hooks; Owner: -
--

CREATE UNIQUE INDEX tenants_by_uid ON hooks.tenants USING btree (uid) WHERE (uid IS NOT NULL);


--
-- Name: FUNCTION write_outbox(_tenant text, _event_type text, _payload bytea, _key text, _topics text[], _content_type text, _deliver_at bigint, _uid text, OUT verdict integer, OUT event uuid); Type: ACL; Schema: hooks; Owner: -
--

REVOKE ALL ON FUNCTION hooks.write_outbox(_tenant text, _event_type text, _payload bytea, _key text, _topics text[], _content_type text, _deliver_at bigint, _uid text, OUT verdict integer, OUT event uuid) FROM PUBLIC;


--
-- PostgreSQL database dump complete
--


