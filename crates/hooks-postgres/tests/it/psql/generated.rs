//! Random settings, spread over every source and written in every syntax.

use std::env;

use fastrand::Rng;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::harness::{Clients, ODD_DATABASE, ODD_PASSWORD, ODD_USER, TestServer};
use crate::child_process::run_if_child;
use crate::fixture::TestResult;

/// `HOOKS_TEST_PSQL_CASES` selects another count.
const DEFAULT_CASE_COUNT: u64 = 150;

/// A parameter, its variable, and its values. The first `valid_count` of them usually connect.
struct Choice<'a> {
    key: &'static str,
    variable: &'static str,
    values: Vec<&'a str>,
    valid_count: usize,
}

/// The parameters in each source, in order of precedence.
#[derive(Default)]
struct Sources<'a> {
    string: Vec<(&'a str, &'a str)>,
    service: Vec<(&'a str, &'a str)>,
    variables: Vec<(&'a str, &'a str)>,
}

impl<'a> Choice<'a> {
    fn new(
        key: &'static str,
        variable: &'static str,
        valid: &[&'a str],
        invalid: &[&'a str],
    ) -> Self {
        Self { key, variable, values: [valid, invalid].concat(), valid_count: valid.len() }
    }

    /// Puts a value in one source, and at random other values where they must be overridden.
    fn distribute(&self, rng: &mut Rng, sources: &mut Sources<'a>) {
        let candidate_count = if rng.u8(..20) == 0 { self.values.len() } else { self.valid_count };
        let winning_rank = rng.usize(..3);
        for rank in winning_rank..3 {
            let value = match rank == winning_rank {
                true => self.values[rng.usize(..candidate_count)],
                false if rng.bool() => self.values[rng.usize(..self.values.len())],
                false => continue,
            };
            match rank {
                0 => sources.string.push((self.key, value)),
                1 => sources.service.push((self.key, value)),
                _ => sources.variables.push((self.variable, value)),
            }
        }
    }
}

fn write_pairs(rng: &mut Rng, pairs: &[(&str, &str)]) -> String {
    let mut text = String::new();
    for (key, value) in pairs {
        let escaped = value.replace('\\', r"\\").replace('\'', r"\'");
        let value = if rng.bool() { format!("'{escaped}'") } else { escaped.replace(' ', r"\ ") };
        let equals = ["=", " = ", "= "][rng.usize(..3)];
        let separator = [" ", "  ", "\t", "\n"][rng.usize(..4)];
        text.push_str(&format!("{key}{equals}{value}{separator}"));
    }
    text
}

fn write_url(rng: &mut Rng, pairs: &[(&str, &str)]) -> String {
    let encode = |value: &str| utf8_percent_encode(value, NON_ALPHANUMERIC).to_string();
    let mut query = pairs.to_vec();
    let [user, password, host, port, dbname] =
        [("user", ""), ("password", ":"), ("host", ""), ("port", ":"), ("dbname", "/")].map(
            |(key, prefix)| match query.iter().position(|pair| pair.0 == key) {
                Some(index) if rng.u8(..4) != 0 => {
                    format!("{prefix}{}", encode(query.remove(index).1))
                }
                _ => String::new(),
            },
        );
    let scheme = if rng.bool() { "postgres" } else { "postgresql" };
    let at_sign = if user.is_empty() && password.is_empty() { "" } else { "@" };
    let query: Vec<_> =
        query.iter().map(|(key, value)| format!("{key}={}", encode(value))).collect();
    format!("{scheme}://{user}{password}{at_sign}{host}{port}{dbname}?{}", query.join("&"))
}

fn write_service_file(rng: &mut Rng, pairs: &[(&str, &str)]) -> String {
    let lines: String = pairs.iter().map(|(key, value)| format!("  {key}={value} \n\n")).collect();
    let file = format!("# Services\n[shop2]\nuser=a\n[shop]\n# Ours\n{lines}[other]\nuser=b\n");
    if rng.bool() { file.replace('\n', "\r\n") } else { file }
}

/// Writes entries with each field a wildcard or the value that the case probably has.
fn write_password_file(rng: &mut Rng, port: &str, user: &str, password: &str) -> String {
    let escape = |field: &str| field.replace('\\', r"\\").replace(':', r"\:");
    let mut file = "#*:*:*:*:comment\n*:*:*:other:wrong\n\\*:*:*:*:wrong\n*:*:*\n\n".to_owned();
    for _ in 0..3 {
        let host = ["127.0.0.1", "localhost"][rng.usize(..2)];
        let dbname = ["postgres", ODD_DATABASE][rng.usize(..2)];
        for field in [host, port, dbname, user] {
            file += &if rng.bool() { "*:".to_owned() } else { escape(field) + ":" };
        }
        file += &escape(if rng.u8(..8) == 0 { "wrong" } else { password });
        file += ["\n", "\r\n", ":ignored\n"][rng.usize(..3)];
    }
    file
}

#[test]
#[ignore = "needs Postgres: run cargo xtask test"]
fn generated_strings_services_and_environments_reach_the_same_session() -> TestResult {
    if run_if_child() {
        return Ok(());
    }
    let server = TestServer::start()?;
    let clients = Clients::new()?;
    let socket_directory = server.socket_directory();
    let port = server.port().to_string();
    let refusing_port = clients.refusing_port().to_string();
    let logins = [
        ("scram", server.cluster.password.as_str()),
        (ODD_USER, ODD_PASSWORD),
        ("cleartext", "hunter2"),
        ("trusted", "unused"),
        ("tls_only", "unused"),
        ("plaintext_only", "unused"),
    ];
    let optional_choices = [
        Choice::new(
            "sslmode",
            "PGSSLMODE",
            &["disable", "prefer", "require"],
            &["verify-ca", "on"],
        ),
        Choice::new("application_name", "PGAPPNAME", &["shop", "a b='c'&d"], &[]),
        Choice::new("options", "PGOPTIONS", &["-c work_mem=5MB", "--work_mem=6MB"], &["-c x=1"]),
        Choice::new("connect_timeout", "PGCONNECT_TIMEOUT", &["60", "0", "-1"], &["5s"]),
        Choice::new("channel_binding", "PGCHANNELBINDING", &["disable", "prefer"], &["require"]),
        Choice::new("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", &["TLSv1.2"], &["1.3"]),
        Choice::new("load_balance_hosts", "PGLOADBALANCEHOSTS", &["random", "disable"], &["on"]),
        Choice::new("require_auth", "PGREQUIREAUTH", &["!gss"], &["none", "scram-sha-256", "!md5"]),
        Choice::new(
            "target_session_attrs",
            "PGTARGETSESSIONATTRS",
            &["any", "primary", "read-write", "prefer-standby"],
            &["standby", "read-only", "master"],
        ),
    ];

    let case_count =
        env::var("HOOKS_TEST_PSQL_CASES").map_or(Ok(DEFAULT_CASE_COUNT), |it| it.parse())?;
    let mut success_count = 0;
    for seed in 0..case_count {
        let rng = &mut Rng::with_seed(seed);
        let (user, password) = logins[rng.usize(..logins.len())];
        let mut sources = Sources::default();
        for choice in [
            Choice::new("host", "PGHOST", &["127.0.0.1", &socket_directory], &["/nonexistent"]),
            Choice::new("port", "PGPORT", &[&port], &[&refusing_port, "65536"]),
            Choice::new("user", "PGUSER", &[user], &["unknown"]),
            Choice::new("dbname", "PGDATABASE", &["postgres", ODD_DATABASE], &["missing"]),
        ] {
            choice.distribute(rng, &mut sources);
        }
        if rng.bool() {
            Choice::new("password", "PGPASSWORD", &[password], &["wrong"])
                .distribute(rng, &mut sources);
        }
        for choice in &optional_choices {
            if rng.u8(..3) == 0 {
                choice.distribute(rng, &mut sources);
            }
        }
        if rng.bool() {
            sources.string.push(("service", "shop"));
        } else {
            sources.variables.push(("PGSERVICE", "shop"));
        }
        rng.shuffle(&mut sources.string);
        clients.write_file(
            ".pg_service.conf",
            &write_service_file(rng, &sources.service),
            0o644,
        )?;
        clients.write_file(".pgpass", &write_password_file(rng, &port, user, password), 0o600)?;
        let write_string = if rng.bool() { write_pairs } else { write_url };

        println!("seed {seed}");
        let outcome = clients.compare(&write_string(rng, &sources.string), &sources.variables);
        success_count += u64::from(outcome.is_ok());
    }
    println!("{success_count} of {case_count} cases connected");
    assert!((case_count / 2..case_count).contains(&success_count));
    Ok(())
}
