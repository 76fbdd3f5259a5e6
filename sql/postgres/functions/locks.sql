-- Transaction set-up and advisory locks. Nothing relies on session settings, because a pooler may
-- share the connection.
--
-- Every advisory lock is transaction-level, and its first key is 1752133483 ("hook" in ASCII):
--
--   second key  serializes
--   1           migrations and privilege changes
--   2           writes to `queues` and the other lease tables (`lock_queues`)
--   3           removal of rows from `staged_deliveries`
--   4           merges of `stat_changes`
--   20          outbox relays
--   21          key reservation: shared, and exclusive after a lock timeout (`try_reserve_keys`)
--   64 to 127   changes to the heads of blocked queues, by endpoint (`lock_blocked_queues`)

-- Checks the isolation level and makes the commit synchronous. Every write calls this first.
create function hooks.begin_write() returns void language plpgsql as $$
begin
    -- After a lock wait, the next statement must see what the other transaction wrote.
    if current_setting('transaction_isolation') <> 'read committed' then
        raise 'transaction_isolation is %, but hooks needs read committed: run ALTER ROLE % SET %',
            current_setting('transaction_isolation'), quote_ident(session_user),
            'default_transaction_isolation = ''read committed''';
    end if;
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
end $$;

-- Begins a write, and waits for the exclusive advisory lock whose second key is `_key`.
create function hooks.acquire_lock(_key integer) returns void language plpgsql as $$
begin
    perform hooks.begin_write();
    -- Otherwise a client that stops reading the response would hold the lock indefinitely.
    perform set_config('tcp_user_timeout', '10s', true);
    perform pg_advisory_xact_lock(1752133483, _key);
end $$;

create function hooks.lock_queues() returns void language sql
return hooks.acquire_lock(2);
