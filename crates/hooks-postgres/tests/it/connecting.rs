//! Opening a store: TLS through the builder, and the errors. `psql/` compares the parameters.

use std::env;

use hooks_postgres::testing::TestDatabase;
use hooks_postgres::{Builder, ConnectError, PostgresStore};
use hooks_store::{Catalog, StoreError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::child_process::{connect_in_child, run_if_child};
use crate::fixture::{COUNT_CONNECTIONS, RawSqlClient, TestResult, ensure_role};
use crate::proxy::Address;

fn get_ca_path() -> String {
    env::var("HOOKS_TEST_POSTGRES_CA").expect("HOOKS_TEST_POSTGRES_CA: run cargo xtask test")
}

/// Whether the store's connections are encrypted.
async fn uses_tls(database: &TestDatabase, builder: Builder) -> TestResult<bool> {
    let observer = RawSqlClient::new(database).await?;
    observer.wait_until_count(COUNT_CONNECTIONS, 0).await?;
    let store = builder.connect().await?;
    store.find_tenant("acme").await?;
    let encrypted =
        format!("{COUNT_CONNECTIONS} and pid in (select pid from pg_stat_ssl where ssl)");
    Ok(observer.query_count(&encrypted).await? > 0)
}

async fn get_connect_error(builder: Builder) -> String {
    let builder_debug = format!("{builder:?}");
    let error = builder.connect().await.expect_err("connecting must fail");
    format!("{error} {error:?} {builder_debug}")
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn each_sslmode_works_in_both_forms() -> TestResult {
    let database = TestDatabase::create().await;
    let Address { host, port, login } = Address::of(&database)?;
    let ca_path = get_ca_path();
    for mode in ["disable", "prefer", "require", "verify-ca", "verify-full"] {
        let encoded = ca_path.replace('/', "%2F");
        let url = format!(" {}&sslrootcert={encoded}&sslmode={mode}\r\n", database.url());
        let pairs =
            format!("sslmode = {mode} host={host} sslrootcert='{ca_path}' port={port} {login}");
        for text in [url, pairs] {
            let encrypted = uses_tls(&database, PostgresStore::builder(&text)).await?;
            assert_eq!(encrypted, mode != "disable", "{mode}");
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn without_a_root_only_verify_full_checks_the_certificate() -> TestResult {
    let database = TestDatabase::create().await;
    let builder_with = |options| PostgresStore::builder(&format!("{}{options}", database.url()));
    assert!(uses_tls(&database, builder_with("")).await?);
    assert!(uses_tls(&database, builder_with("&sslmode=require")).await?);
    assert!(get_connect_error(builder_with("&sslmode=verify-full")).await.contains("certificate"));
    assert!(get_connect_error(builder_with("&sslrootcert=system")).await.contains("certificate"));

    let pem_with_bom = format!("\u{feff}{}", std::fs::read_to_string(get_ca_path())?);
    let builder =
        builder_with("&sslmode=verify-full").root_certificate(pem_with_bom.replace('\n', "\r\n"));
    assert!(uses_tls(&database, builder).await?);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_root_that_did_not_sign_the_certificate_is_rejected() -> TestResult {
    let database = TestDatabase::create().await;
    let unrelated_root = rcgen::generate_simple_self_signed(["localhost".to_owned()])?.cert.pem();
    for mode in ["prefer", "require", "verify-ca", "verify-full"] {
        let builder = PostgresStore::builder(&format!("{}&sslmode={mode}", database.url()));
        let message = get_connect_error(builder.root_certificate(unrelated_root.clone())).await;
        assert!(message.contains("not issued by a trusted root"), "{mode}: {message}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn only_verify_full_checks_the_name() -> TestResult {
    let database = TestDatabase::create().await;
    let Address { port, login, .. } = Address::of(&database)?;
    let ca_path = get_ca_path();
    let builder_with = |options| {
        let address = format!("hostaddr=127.0.0.1 port={port} sslrootcert='{ca_path}'");
        PostgresStore::builder(&format!("{address} {login} {options}"))
    };
    assert!(uses_tls(&database, builder_with("sslmode=verify-full")).await?);
    assert!(uses_tls(&database, builder_with("host=other.invalid sslmode=verify-ca")).await?);
    let message = get_connect_error(builder_with("host=other.invalid sslmode=verify-full")).await;
    assert!(message.contains("not valid for the host name"), "{message}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_rejected_login_does_not_show_the_password() -> TestResult {
    let database = TestDatabase::create().await;
    let Address { host, port, .. } = Address::of(&database)?;
    // Each password contains text that is an invalid option anywhere else.
    for url in [
        format!("postgres://nobody:hunter2?sslmode=x&@{host}:{port}/postgres"),
        format!("host={host} port={port} user=nobody password='hunter2\\' sslmode=x'"),
    ] {
        let message = get_connect_error(PostgresStore::builder(&url)).await;
        assert!(message.contains("\"nobody\"") && !message.contains("hunter2"), "{message}");
    }
    Ok(())
}

#[tokio::test]
async fn errors_name_the_invalid_setting_but_not_the_password() -> TestResult {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let build_url = |query| format!("postgres://app:hunter2@{address}/shop?{query}");
    for (text, expected) in [
        (format!("mysql://app:hunter2@{address}/shop"), "malformed"),
        (format!("postgres://app:a@hunter2@{address}/shop"), "must be written as %40"),
        ("postgres://127.0.0.1:hunter2/shop".into(), "the port is not a number"),
        (build_url("password=a&hunter2=b"), "a parameter after `password`"),
        (build_url("hunter2=b@c"), "an unknown parameter"),
        (build_url("sslmode=require;Password=hunter2"), "`sslmode` contains `password=`"),
        (format!("postgres://{address}/shop&password=hunter2"), "`dbname` contains `password=`"),
        (
            format!("host=127.0.0.1 port={} user= password=hunter2", address.port()),
            "`user` contains `password=`",
        ),
        (
            build_url("sslmode=verify-ca&sslrootcert=missing.pem"),
            "the sslrootcert file missing.pem",
        ),
        (build_url("sslrootcert=Cargo.toml"), "no certificate in PEM form"),
        (build_url("sslrootcert=/dev/zero"), "larger than"),
        (build_url("sslcert=Cargo.toml&sslkey=-----BEGIN%20hunter2"), "PEM text instead of a path"),
    ] {
        let message = get_connect_error(PostgresStore::builder(&text)).await;
        assert!(message.starts_with("invalid Postgres settings"), "{message}");
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
    let result = PostgresStore::builder(&build_url("")).pool_size(2).connect().await;
    assert!(matches!(result, Err(ConnectError::Settings(_))));
    Ok(())
}

#[test]
fn an_empty_connection_string_needs_a_host_from_the_environment() {
    if run_if_child() {
        return;
    }
    // The invalid port would fail too, so the default socket is never tried.
    let message = connect_in_child(" ", &[("PGPORT".into(), "0".into())]).unwrap_err();
    assert!(message.contains("is empty, and PGHOST is not set"), "{message}");
}

/// Connects to a server that sends `response` a byte at a time. Returns the error, and everything
/// that the server received.
async fn connect_to_script(options: &str, response: &[u8]) -> TestResult<(ConnectError, String)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("postgres://app:hunter2/a@{}/shop?{options}", listener.local_addr()?);
    let serve = async {
        let (mut stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        for &byte in response {
            stream.write_u8(byte).await.ok();
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        stream.shutdown().await.ok();
        let mut received = Vec::new();
        stream.read_to_end(&mut received).await.ok();
        std::io::Result::Ok(String::from_utf8_lossy(&received).into_owned())
    };
    let (result, received) = tokio::join!(PostgresStore::connect(&url), serve);
    Ok((result.expect_err("the script never completes a login"), received?))
}

#[tokio::test]
async fn a_forbidden_authentication_request_gets_no_password() -> TestResult {
    const CLEARTEXT_REQUEST: &[u8] = b"NR\0\0\0\x08\0\0\0\x03";
    let (_, received) = connect_to_script("", CLEARTEXT_REQUEST).await?;
    assert!(received.contains("hunter2/a"));

    for options in ["require_auth=scram-sha-256", "channel_binding=require", "sslmode=require"] {
        let (error, received) = connect_to_script(options, CLEARTEXT_REQUEST).await?;
        assert!(matches!(error, ConnectError::Rejected(_)), "{options}: {error}");
        assert!(!received.contains("hunter2"), "{options}");
    }
    Ok(())
}

#[tokio::test]
async fn an_unusable_server_is_rejected_and_a_closed_connection_is_transient() -> TestResult {
    for (response, expected, is_transient) in [
        (&b"HTTP/1.1 400 Bad Request"[..], "is not Postgres", false),
        (b"NR\0\0\0\x08\0\0\0\x07", "GSSAPI", false),
        (b"NR\0\0\0\x15\0\0\0\x0aOAUTHBEARER\0\0", "scram-sha-256, md5", false),
        (b"", "closed", true),
        (b"S", "closed", true),
        (b"N", "closed", true),
        (b"NE\0\0\0\x20SFATAL\0C57P03\0Mstarting up\0\0", "starting up", true),
    ] {
        let (error, _) = connect_to_script("", response).await?;
        assert!(error.to_string().contains(expected), "{error}");
        assert_eq!(matches!(error, ConnectError::Store(_)), is_transient, "{error}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_missing_database_or_privilege_is_not_transient() -> TestResult {
    let database = TestDatabase::create().await;
    ensure_role(&database, "hooks_test_application").await?;
    for (options, expected) in [
        ("dbname=missing", "create the database"),
        ("options=-c%20role%3Dhooks_test_application", "a role that may create it"),
    ] {
        let result = PostgresStore::connect(&format!("{}&{options}", database.url())).await;
        let error = result.expect_err(options);
        assert!(matches!(&error, ConnectError::Rejected(it) if it.contains(expected)), "{error}");
    }
    Ok(())
}

#[cfg(unix)]
#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_running_store_rereads_the_password_file() -> TestResult {
    let database = TestDatabase::create().await;
    let Address { host, port, login } = Address::of(&database)?;
    let config: tokio_postgres::Config = database.url().parse()?;
    let entry = [b"*:*:*:*:", config.get_password().unwrap_or_default()].concat();
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, &entry)?;
    let path = file.path().display();
    let text = format!("host={host} port={port} {login} password='' passfile='{path}'");
    let store = PostgresStore::connect(&text).await?;

    std::fs::write(&file, "*:*:*:*:wrong")?;
    let error = store.find_tenant("acme").await.expect_err("the password is wrong");
    assert!(matches!(&error, StoreError::Unavailable(it) if it.contains("28P01")), "{error}");

    std::fs::write(&file, &entry)?;
    store.find_tenant("acme").await?;
    Ok(())
}
