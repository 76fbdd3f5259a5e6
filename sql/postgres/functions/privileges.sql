-- Only the schema's owner, and roles that were granted `write_outbox`, may publish from SQL.

-- Revokes the default `execute` privilege of `public`. A restore without privileges grants it again,
-- so each node calls this when it connects. `security definer` lets any node's role do so.
create function hooks.restrict_publishing() returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if has_function_privilege('public', 'hooks.write_outbox'::regproc, 'execute') then
        -- The migration lock: concurrent changes to one catalog row fail.
        perform hooks.acquire_lock(1);
        revoke execute on function hooks.write_outbox from public;
    end if;
end $$;

select hooks.restrict_publishing();

do $$
declare
    _roles constant text := current_setting('hooks.publishers'); -- set by drop_all.sql
begin
    if _roles <> '' then
        execute 'grant execute on function hooks.write_outbox to ' || _roles;
    end if;
end $$;
