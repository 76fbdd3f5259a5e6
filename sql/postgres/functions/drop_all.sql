-- Runs before the migrations, and drops every function and view of the schema. The other files in
-- this directory then create the current ones.
do $$
declare
    _statement text;
begin
    -- privileges.sql grants `write_outbox` to these roles again.
    perform set_config('hooks.publishers', coalesce(string_agg(grantee::regrole::text, ', '), ''), true)
    from pg_catalog.pg_proc, aclexplode(proacl)
    where pronamespace = to_regnamespace('hooks') and proname = 'write_outbox' and grantee <> 0;

    -- No `cascade`: an application's dependent object must fail the upgrade, not be dropped. So
    -- drop in dependency order: functions that return a view's rows, views, other functions.
    for _statement in
        select 'drop ' || kind || ' ' || string_agg(name, ', ')
        from (
            select case when c.relkind = 'v' then 1 else 3 end, 'function', p.oid::regprocedure::text
            from pg_catalog.pg_proc p left join pg_catalog.pg_class c on c.reltype = p.prorettype
            where p.pronamespace = to_regnamespace('hooks')
            union all
            select 2, 'view', oid::regclass::text from pg_catalog.pg_class
            where relnamespace = to_regnamespace('hooks') and relkind = 'v'
        ) objects (step, kind, name)
        group by step, kind order by step
    loop
        execute _statement;
    end loop;
end $$;
