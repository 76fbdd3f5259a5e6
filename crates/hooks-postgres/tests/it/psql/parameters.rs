//! Each parameter, syntax rule and file of libpq, and each documented difference.

use super::harness::{Clients, TestServer, assert_contains};
use crate::child_process::run_if_child;
use crate::fixture::TestResult;

#[test]
#[ignore = "needs Postgres: run cargo xtask test"]
fn each_parameter_and_file_has_the_effect_that_it_has_in_psql() -> TestResult {
    if run_if_child() {
        return Ok(());
    }
    let server = TestServer::start()?;
    let base = format!("host=127.0.0.1 port={} user=trusted dbname=postgres", server.port());
    check_syntax(&server)?;
    check_parameters(&server, &base)?;
    check_authentication(&server, &base)?;
    check_password_file(&base)?;
    check_service_files(&base)?;
    check_differences(&server, &base)
}

fn check_syntax(server: &TestServer) -> TestResult {
    let clients = Clients::new()?;
    let port = server.port();
    let address = format!("127.0.0.1:{port}");
    let directory = server.socket_directory();
    let encoded_directory = directory.replace('/', "%2F");
    for (text, expected) in [
        (format!("postgres://trusted@localhost:{port}/postgres"), "socket=f"),
        (format!("postgres://trusted@[127.0.0.1]:{port}/postgres?"), "connected"),
        (format!("postgres://trusted@{encoded_directory}:{port}/postgres"), "socket=t"),
        (format!("postgres:///postgres?host={directory}&port={port}&user=trusted&"), "socket=t"),
        (format!("postgres://md5@{address}/a?user=trusted&dbname=postgres"), "user=trusted"),
        (format!("postgres://trusted@{address}/postgres?host={directory}"), "socket=t"),
        (format!("postgres://{address}/postgres?user=trusted&application_name=a@b+c"), "app=a@b+c"),
        (format!("postgres://trusted@{address}/postgres?sslmode=disable&ssl=true"), "tls=TLS"),
        (format!("postgres://trusted@{address}"), "database \"trusted\" does not exist"),
        (format!("postgres://md5:hunter2?sslmode=x&@{address}/postgres"), "check `user` and the"),
        (format!("postgres://trusted@{address}/postgres?sslmode"), "has no `=`"),
        (
            format!("postgres://trusted@{address}/postgres?schema=public"),
            "\"schema\" is not one of",
        ),
        (format!("postgres://trusted@{address}/post%00gres"), "dbname must be UTF-8"),
        (format!("postgres://trusted@[127.0.0.1:{port}/postgres"), "has no `]`"),
        (format!("host=127.0.0.1 port=' {port} ' user='trusted'dbname=postgres"), "connected"),
        (
            format!("host={directory} port={port} user=a user=trusted dbname=postgres"),
            "user=trusted",
        ),
        (format!("host={directory} port={port} user='trusted"), "quote is not closed"),
        (format!("host={directory} port={port} password=a hunter2=b"), "after `password`"),
        (format!("host={directory} port={port} password=a hunter2"), "has no `=`"),
        (format!("host={directory},{directory} port={port},{port},{port}"), "each of the 2 hosts"),
        (format!("host=a,b hostaddr=127.0.0.1 port={port}"), "as long as that of `host`"),
        (format!("hostaddr=localhost port={port}"), "an IP address"),
    ] {
        clients.assert_same(&text, &[], expected);
    }
    let port = port.to_string();
    let variables = [
        ("PGHOSTADDR", "127.0.0.1"),
        ("PGPORT", &port),
        ("PGUSER", "trusted"),
        ("PGDATABASE", "postgres"),
    ];
    clients.assert_same("", &variables, "socket=f");
    Ok(())
}

fn check_parameters(server: &TestServer, base: &str) -> TestResult {
    let clients = Clients::new()?;
    let socket = format!("host={}", server.socket_directory());
    for (options, expected) in [
        ("client_encoding=LATIN1 sslcompression=1 sslpassword=hunter2 sslsni=0", "connected"),
        ("keepalives=1 keepalives_idle=30 keepalives_interval=5 keepalives_count=3", "connected"),
        ("keepalives=0 tcp_user_timeout=30000 connect_timeout=-5", "connected"),
        ("gssencmode=disable krbsrvname=postgres gsslib=gssapi gssdelegation=0", "connected"),
        ("min_protocol_version=3.0 max_protocol_version=3.0 replication=off", "connected"),
        ("oauth_issuer=a oauth_client_id=b oauth_client_secret=hunter2 oauth_scope=c", "connected"),
        (
            "requirepeer=other sslcert=/nonexistent sslkey=/nonexistent sslcrl=/nonexistent",
            "connected",
        ),
        ("sslmode=disable requiressl=1", "tls=TLS"),
        ("sslmode=require ssl_min_protocol_version=TLSv1.3", "tls=TLSv1.3"),
        ("ssl_min_protocol_version='' ssl_max_protocol_version=tlsv1.2", "tls=TLSv1.2"),
        (&format!("{socket} sslmode=verify-full"), "socket=t"),
        ("sslmode=''", "sslmode is \"\", but must be one of disable"),
        ("keepalives_idle=soon", "keepalives_idle is \"soon\", but must be an integer"),
        ("sslnegotiation=direct", "needs sslmode=require"),
        ("sslrootcert=system sslmode=require", "needs sslmode=verify-full"),
        ("sslrootcert=system", "not issued by a trusted root"),
        ("ssl_min_protocol_version=TLSv1.3 ssl_max_protocol_version=TLSv1.2", "must permit"),
        ("sslmode=disable sslcertmode=require", "needs TLS"),
        ("require_auth=md5,!none", "with `!` before each entry or before none"),
        ("dbname=missing", "does not exist (SQLSTATE 3D000); create the database"),
        ("dbname=template0", "transient: not currently accepting connections"),
        ("options='-c unknown=1'", "check `options`"),
        (&format!("port={}", clients.refusing_port()), "transient: refused"),
    ] {
        clients.assert_same(&format!("{base} {options}"), &[], expected);
    }
    // It connects from PostgreSQL 17 on.
    clients.compare(&format!("{base} sslmode=require sslnegotiation=direct"), &[]).ok();
    clients.assert_same(base, &[("PGSSLMODE", "on")], "sslmode (from PGSSLMODE) is \"on\"");
    let plaintext_only = format!("{base} user=plaintext_only");
    clients.assert_same(&plaintext_only, &[("PGREQUIRESSL", "1")], "pg_hba.conf");
    clients.assert_same(
        &plaintext_only,
        &[("PGREQUIRESSL", "1"), ("PGSSLMODE", "prefer")],
        "tls=none",
    );
    Ok(())
}

fn check_authentication(server: &TestServer, base: &str) -> TestResult {
    let clients = Clients::new()?;
    let scram = format!("user=scram password={}", server.cluster.password);
    let logins = [
        ("none", "user=trusted"),
        ("password", "user=cleartext password=hunter2"),
        ("md5", "user=md5 password=hunter2"),
        ("scram-sha-256", &scram),
    ];
    for (method, login) in logins {
        for (list, permitted) in [
            ("scram-sha-256", &["scram-sha-256"][..]),
            ("none,md5", &["none", "md5"]),
            ("!password,!none", &["md5", "scram-sha-256"]),
        ] {
            let expected =
                if permitted.contains(&method) { "connected" } else { "require_auth forbids" };
            clients.assert_same(&format!("{base} {login} require_auth={list}"), &[], expected);
        }
    }
    for (options, expected) in [
        (format!("{scram} channel_binding=require").as_str(), "connected"),
        (&format!("{scram} channel_binding=require sslmode=disable"), "channel binding"),
        ("channel_binding=require", "channel binding"),
        ("user=scram password=hunter2", "(SQLSTATE 28P01); check `user` and the password"),
        ("user=scram", "the server requires a password"),
        ("user=unknown", "and without TLS: no pg_hba.conf entry"),
        ("user=plaintext_only", "tls=none"),
        ("user=plaintext_only sslmode=require", "pg_hba.conf"),
        ("user=tls_only sslmode=allow", "tls=TLS"),
        ("user=tls_only sslmode=disable", "pg_hba.conf"),
    ] {
        clients.assert_same(&format!("{base} {options}"), &[], expected);
    }
    server.execute(&["alter role md5 connection limit 0"])?;
    let text = format!("{base} user=md5 password=hunter2");
    clients.assert_same(&text, &[], "transient: too many connections");
    server.execute(&["alter role md5 connection limit -1"])
}

fn check_password_file(base: &str) -> TestResult {
    let clients = Clients::new()?;
    let text = format!("{base} user=md5");
    let path = clients.write_file("passwords", "localhost:*:*:md5:hunter2", 0o600)?;
    let variables = [("PGPASSFILE", path.as_str())];
    clients.assert_same(&text, &variables, "requires a password");
    clients.assert_same(
        &format!("{text} host=localhost hostaddr=127.0.0.1"),
        &variables,
        "connected",
    );
    clients.assert_same(&format!("{text} host=localhost passfile={path}"), &[], "connected");

    clients.write_file(".pgpass", "*:*:*:*:hunter2\n", 0o600)?;
    clients.assert_same(&format!("{text} password=''"), &[("PGPASSWORD", "wrong")], "connected");
    clients.assert_same(&text, &[("PGPASSWORD", "wrong")], "28P01");
    clients.write_file(".pgpass", "*:*:*:*:hunter2\n", 0o644)?;
    clients.assert_same(&text, &[], "was ignored: its mode 644 gives other users access");
    clients.write_file(".pgpass", "\u{feff}*:*:*:*:hunter2\r\n", 0o600)?;
    clients.assert_different(&text, &[], "connected");
    Ok(())
}

fn check_service_files(base: &str) -> TestResult {
    let clients = Clients::new()?;
    let build_service = |name, application| {
        format!("[{name}]\napplication_name={application}\n{}\n", base.replace(' ', "\n"))
    };
    let system_file = build_service("shop", "system") + &build_service("billing", "system");
    clients.write_file("pg_service.conf", &system_file, 0o644)?;
    let user_file = build_service("shop", "user")
        + "application_name=second\n[spaces]\npassword = hunter2\n[nested]\nservice=shop\n";
    clients.write_file(".pg_service.conf", &user_file, 0o644)?;
    for (service, expected) in [
        ("shop", "app=user"),
        ("billing", "app=system"),
        ("sho", "service is \"sho\", but must be a section"),
        ("spaces", "line 9 of the service file"),
        ("nested", "line 11 of the service file"),
    ] {
        clients.assert_same(&format!("service={service}"), &[], expected);
    }
    let path = clients.write_file("named", &build_service("shop", "named"), 0o644)?;
    clients.assert_same("service=shop", &[("PGSERVICEFILE", &path)], "app=named");
    clients.assert_same("service=shop", &[("PGSERVICEFILE", "/nonexistent")], "/nonexistent");
    clients.write_file("named", &format!("\u{feff}{}", build_service("other", "bom")), 0o644)?;
    clients.assert_different("service=other", &[("PGSERVICEFILE", &path)], "app=bom");
    Ok(())
}

/// The rows of "Differences from psql" in the manual that need no certificate.
fn check_differences(server: &TestServer, base: &str) -> TestResult {
    let clients = Clients::new()?;
    let socket_owner =
        if xtask::shell::is_root()? { "nobody".to_owned() } else { whoami::username()? };
    let socket = format!("host={} requirepeer={socket_owner}", server.socket_directory());
    for (options, expected) in [
        ("sslmode=allow", "tls=TLS"),
        ("sslmode=require sslrootcert=/nonexistent", "the sslrootcert file /nonexistent"),
        (&socket, "requirepeer is not supported"),
    ] {
        clients.assert_different(&format!("{base} {options}"), &[], expected);
    }
    clients.assert_different(base, &[("PGSSLMODE", "")], "connected");

    for (options, variables, expected) in [
        ("", &[("PGGSSENCMODE", "require")][..], "override it with an empty `gssencmode`"),
        ("gssencmode=''", &[("PGGSSENCMODE", "require")], "connected"),
        ("min_protocol_version=3.2", &[], "only protocol 3.0"),
        ("replication=database", &[], "ordinary session"),
        ("scram_client_key=hunter2", &[], "scram_client_key is not supported"),
    ] {
        let outcome = clients.run_store(&format!("{base} {options}"), variables);
        assert_contains(&outcome, expected, options);
    }
    Ok(())
}
