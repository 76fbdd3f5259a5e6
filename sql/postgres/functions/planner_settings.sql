-- Queue tables alternate between empty and huge faster than planner statistics follow. So every
-- query is written as nested loops over ordered index scans, the planner's alternatives are
-- disabled, and each query is planned once. `offset 0` in a lateral subquery keeps it on the inner
-- side of its loop.
--
-- Applying the settings costs time on every call. The frequently called internal functions that
-- are listed here inherit them from their caller instead.
do $$
declare
    _function regprocedure;
begin
    for _function in
        select p.oid from pg_catalog.pg_proc p join pg_catalog.pg_language l on l.oid = p.prolang
        where p.pronamespace = 'hooks'::regnamespace
            and l.lanname = 'plpgsql' and p.proname not in (
                'acquire_lock', 'advance_heads', 'begin_write', 'check_fence', 'dequeue_deliveries',
                'dequeue_staged_deliveries', 'enqueue_deliveries', 'find_previous_server',
                'flush_staged_deliveries', 'read_queue_change_cursor', 'read_stat_cursor',
                'record_stat_changes', 'reserve_keys', 'select_due_endpoints', 'set_min_due_at',
                'take_queue_changes', 'take_staged_deliveries', 'take_worker_updates',
                'try_reserve_keys'
            )
    loop
        execute format(
            'alter function %s
                set plan_cache_mode = force_generic_plan set jit = off
                set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
                set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off',
            _function);
    end loop;
end $$;
