-- Workers and their leases. crates/hooks-postgres/src/queue/mod.rs explains the queue tables and the
-- lock order.

create function hooks.set_min_due_at(_min_due_at bigint) returns void language plpgsql as $$
declare
    _old record;
begin
    select ctid, min_due_at into _old from hooks.queue_min_due order by version desc limit 1;
    if _old.min_due_at is distinct from _min_due_at then
        delete from hooks.queue_min_due where ctid = _old.ctid;
        insert into hooks.queue_min_due (min_due_at) values (_min_due_at);
    end if;
end $$;

-- Ends all leases of `_worker`. The watermarks that it had in memory are lost, so they are reset
-- to 0. Deleting its row waits for its settlements in progress, and makes later ones fail.
create function hooks.evict_worker(_worker uuid) returns void language plpgsql as $$
begin
    delete from hooks.workers where id = _worker;
    update hooks.queues
    set lease_owner = null, ready_watermark = 0, scheduled_watermark = 0, not_before = 0, due_at = 0,
        due_computed_at = 0
    where lease_owner = _worker;
    if found then
        perform hooks.set_min_due_at(0);
    end if;
    -- One statement for each partial index.
    delete from hooks.worker_updates where lease_owner = _worker and updates is not null;
    delete from hooks.worker_updates where lease_owner = _worker and updates is null;
end $$;

create function hooks.add_worker(_worker uuid, _expires_at bigint)
returns void language plpgsql as $$
begin
    perform hooks.begin_write();
    insert into hooks.workers (id, expires_at) values (_worker, _expires_at) on conflict do nothing;
end $$;

create function hooks.remove_worker(_worker uuid) returns void language plpgsql as $$
begin
    perform hooks.lock_queues();
    perform hooks.evict_worker(_worker);
end $$;

-- Releases those of `_endpoints` that `_worker` has leased, and deletes the rows of those with no
-- watermark left. Returns the earliest `due_at` that it wrote.
create function hooks.release_leases(
    _worker uuid, _now bigint, _endpoints bigint[], _ready_watermarks bigint[],
    _scheduled_watermarks bigint[], _not_before bigint[], out min_due_at bigint
) language plpgsql as $$
begin
    with released as (
        select distinct on (r.endpoint) r.endpoint, q.ctid as row_id,
            least(q.ready_watermark, r.ready) as ready,
            least(q.scheduled_watermark, r.scheduled) as scheduled,
            case when q.changed then 0 else r.not_before end as not_before
        from unnest(_endpoints, _ready_watermarks, _scheduled_watermarks, _not_before)
                with ordinality r (endpoint, ready, scheduled, not_before, request_index),
            lateral (select ctid, * from hooks.queues where endpoint = r.endpoint offset 0) q
        where q.lease_owner = _worker
        order by r.endpoint, r.request_index
    ), deleted as (
        delete from hooks.queues where ctid = any (array(
            select row_id from released where coalesce(ready, scheduled) is null
        ))
    ), updated as (
        update hooks.queues q
        set lease_owner = null, ready_watermark = r.ready, scheduled_watermark = r.scheduled,
            not_before = r.not_before, due_computed_at = _now,
            due_at = hooks.compute_due_at(r.ready, r.scheduled, r.not_before, _now)
        from released r
        where q.ctid = r.row_id and coalesce(r.ready, r.scheduled) is not null
        returning q.due_at
    )
    select min(due_at) into min_due_at from updated;
end $$;

-- Makes the unleased endpoints due whose `due_at` was computed after `_clock_bound`, up to 4,096 of
-- them. Returns 0 if there were any, which is the `due_at` that it wrote.
create function hooks.reset_future_endpoints(_clock_bound bigint)
returns bigint language plpgsql as $$
declare
    _rows constant tid[] := array(
        select ctid from hooks.queues
        where due_computed_at > _clock_bound and due_computed_at > 0 and due_at is not null
        order by due_computed_at limit 4096
    );
begin
    if cardinality(_rows) = 0 then
        return null;
    end if;
    update hooks.queues
    set ready_watermark = 0, scheduled_watermark = 0, not_before = 0, due_at = 0, due_computed_at = 0
    where ctid = any (_rows);
    return 0;
end $$;

-- Selects unleased endpoints that are due: the `_oldest_count` earliest, and then at most one from
-- each of `_sweep_tenant_count` tenants above `_sweep_after`.
create function hooks.select_due_endpoints(
    _min_due_at bigint, _now bigint, _oldest_count bigint, _sweep_after bigint,
    _sweep_tenant_count bigint, _excluded bigint[], out selected bigint[], out swept_to bigint
) language plpgsql as $$
declare
    _next record;
begin
    selected := array(
        select endpoint from hooks.queues
        where due_at between _min_due_at and _now and endpoint <> all (_excluded)
        order by due_at, endpoint limit _oldest_count
    );
    _excluded := _excluded || selected;
    swept_to := _sweep_after;
    while swept_to is not null and _sweep_tenant_count > 0 loop
        select tenant, due_at, endpoint into _next from hooks.queues
        where tenant > swept_to and due_at >= _min_due_at and endpoint <> all (_excluded)
        order by tenant, due_at, endpoint limit 1;
        swept_to := _next.tenant;
        _sweep_tenant_count := _sweep_tenant_count - 1;
        if _next.due_at <= _now then
            selected := selected || _next.endpoint;
        end if;
    end loop;
end $$;

-- Implements `Queue::update_leases`. The arrays from `endpoints` on are parallel, with one entry for
-- each `LeaseUpdate`, and so are the `peer_` arrays. If `has_more` is true, it has only evicted
-- workers and processed a full batch of queue changes, and must be called again.
create function hooks.update_leases(
    _worker uuid, _epoch bigint, _now bigint, _clock_bound bigint, _expires_at bigint, _load bigint,
    _evicted uuid[], _evicted_expiries bigint[],
    _released bigint[], _ready_watermarks bigint[], _scheduled_watermarks bigint[],
    _not_before bigint[],
    _oldest_count bigint, _sweep_after bigint, _sweep_tenant_count bigint, _excluded bigint[],
    out has_more boolean, out max_sequence_number bigint, out granted_count bigint,
    out next_due_at bigint, out swept_to bigint,
    out peer_ids uuid[], out peer_expiries bigint[], out peer_loads bigint[],
    out endpoints bigint[], out tenants bigint[], out ready_watermarks bigint[],
    out scheduled_watermarks bigint[], out changed_flags boolean[], out healths text[]
) language plpgsql as $$
declare
    _is_new_epoch boolean;
    _updates      hooks.endpoint_update[];
    _for_reply    hooks.endpoint_update[];
    _for_workers  hooks.endpoint_update[];
    _for_queues   hooks.endpoint_update[];
    _granted      bigint[];
    _min_due_at   bigint;
begin
    -- 1. Check the caller's session, and evict the workers that have not renewed.
    perform hooks.lock_queues();
    select epoch < _epoch into _is_new_epoch from hooks.workers
    where id = _worker and epoch <= _epoch;
    if not found then
        raise 'worker % was evicted, or epoch % is stale', _worker, _epoch using errcode = 'HK001';
    end if;
    select last_value + 4095 into max_sequence_number from hooks.sequence_numbers;
    -- A new epoch and an eviction wait for settlements in progress. A renewal does not.
    perform from hooks.workers where id = _worker and _is_new_epoch for update;
    if cardinality(_evicted) > 0 then
        perform hooks.evict_worker(expired)
        from unnest(array(
            select id from hooks.workers
            where id <> _worker
                and (id, expires_at) in (select * from unnest(_evicted, _evicted_expiries))
            order by id
        )) expired;
    end if;

    -- 2. Distribute the queue changes. An update for a lease that the caller keeps goes straight
    -- into the reply, which costs no write.
    select * into _updates, has_more from hooks.take_queue_changes(max_sequence_number);
    if not has_more then
        _updates := _updates || hooks.take_worker_updates(_worker);
    end if;
    select array_agg(u) filter (where destination = 'reply'),
        array_agg(u) filter (where destination = 'worker_updates'),
        array_agg(u) filter (where destination = 'queues')
    into _for_reply, _for_workers, _for_queues
    from unnest(_updates) u, lateral (
        select case
            when u.lease_owner is null then 'queues'
            when has_more or u.lease_owner <> _worker then 'worker_updates'
            when u.endpoint in (select unnest(_released)) then 'queues'
            else 'reply'
        end
    ) d (destination);
    if _for_workers is not null then
        perform hooks.put_worker_updates(_for_workers);
    end if;
    if _for_queues is not null then
        _min_due_at := hooks.merge_into_queues(_for_queues, _now);
    end if;
    if has_more then
        perform hooks.set_min_due_at(0);
        return;
    end if;

    -- 3. Renew and release. A new epoch means that a reply may have been lost, so report every
    -- lease with watermarks of 0.
    if _is_new_epoch or _expires_at is not null then
        update hooks.workers
        set epoch = _epoch, expires_at = coalesce(_expires_at, expires_at),
            load = coalesce(_load, load)
        where id = _worker;
    end if;
    if cardinality(_released) > 0 then
        _min_due_at := least(_min_due_at, hooks.release_leases(
            _worker, _now, _released, _ready_watermarks, _scheduled_watermarks, _not_before));
    end if;
    if _is_new_epoch then
        _for_reply := _for_reply || array(
            select row(endpoint, tenant, 0, 0, false, lease_owner)::hooks.endpoint_update
            from hooks.queues where lease_owner = _worker
        );
    end if;

    -- 4. Grant new leases, and move their watermarks from `queues` into the reply.
    _min_due_at := least(_min_due_at, hooks.reset_future_endpoints(_clock_bound));
    _min_due_at := least(_min_due_at, coalesce(
        (select min_due_at from hooks.queue_min_due order by version desc limit 1), 0));
    select * into _granted, swept_to from hooks.select_due_endpoints(
        _min_due_at, _now, _oldest_count, _sweep_after, _sweep_tenant_count, _excluded);
    granted_count := cardinality(_granted);

    select array_agg(endpoint), array_agg(tenant), array_agg(ready), array_agg(scheduled),
        array_agg(changed), array_agg((
            select health from hooks.endpoints
            where id = reply.endpoint and (_is_new_epoch or reply.is_granted)
        ))
    into endpoints, tenants, ready_watermarks, scheduled_watermarks, changed_flags, healths
    from (
        select endpoint, min(tenant) as tenant, min(ready_watermark) as ready,
            min(scheduled_watermark) as scheduled, bool_or(changed) as changed,
            bool_or(is_granted) as is_granted
        from (
            select endpoint, tenant, ready_watermark, scheduled_watermark, changed,
                false as is_granted
            from unnest(_for_reply)
            union all
            select endpoint, tenant, ready_watermark, scheduled_watermark, changed, true
            from hooks.queues where endpoint = any (_granted)
        ) updates
        group by endpoint
    ) reply;
    update hooks.queues
    set lease_owner = _worker, due_at = null, ready_watermark = null, scheduled_watermark = null,
        changed = false
    where endpoint = any (_granted);

    -- 5. Advance `queue_min_due`, and report when the next endpoint is due.
    _min_due_at := coalesce((
        select due_at from hooks.queues where due_at >= _min_due_at
        order by due_at, endpoint limit 1
    ), 9223372036854775807);
    perform hooks.set_min_due_at(_min_due_at);
    select due_at into next_due_at from hooks.queues
    where due_at >= _min_due_at and endpoint <> all (_excluded) order by due_at, endpoint limit 1;
    select array_agg(id), array_agg(expires_at), array_agg(load)
    into peer_ids, peer_expiries, peer_loads
    from hooks.workers where id <> _worker;

    -- If a crash rolls back a call that changed no lease, the next call repeats its updates. So it
    -- need not hold `lock_queues` during a WAL flush.
    if granted_count = 0 and cardinality(_released) = 0 and _expires_at is null
        and not _is_new_epoch
    then
        perform set_config('synchronous_commit', 'off', true);
    end if;
end $$;
