//! The example that delivers a JSON Lines file.

#[path = "../../../examples/deliver_file/main.rs"]
#[expect(dead_code, reason = "its `main` is not called")]
mod example;

use std::fs;

use hooks_dispatch::{Bytes, Clock, Dispatcher, Seek, StatusCode, SystemClock};
use hooks_postgres::PostgresStore;
use hooks_postgres::testing::TestDatabase;
use hooks_test_support::receiver::Receiver;
use pico_args::Arguments;

const SECRET: &str = "whsec_example";
const ALLOW_LOOPBACK: [&str; 2] = ["--allow-network", "127.0.0.1/32"];

async fn run_example(
    receiver: &Receiver,
    text: impl AsRef<[u8]>,
    flags: &[&str],
) -> Result<usize, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let mut args = vec![file.path().into(), receiver.url("/").into()];
    args.extend(flags.iter().map(Into::into));
    let options = example::Options::parse(Arguments::from_vec(args), Some(SECRET.into())).unwrap();
    example::run(&options).await.map_err(|error| format!("{error:#}"))
}

/// Removes the recorded requests, verifies them, and returns their sorted bodies.
fn take_verified_bodies(receiver: &Receiver) -> Vec<Bytes> {
    let requests = receiver.take_requests();
    assert!(requests.iter().all(|request| request.is_signed_with(SECRET, SystemClock.now())));
    let mut bodies: Vec<_> = requests.into_iter().map(|request| request.body).collect();
    bodies.sort();
    bodies
}

#[tokio::test]
async fn a_file_gives_the_same_requests_however_it_was_saved() {
    let receiver = Receiver::start();
    for text in [
        "[1.0, \"é\"]\n{\"b\":1, \"a\":2}\n",
        "[1.0, \"é\"]\n{\"b\":1, \"a\":2}",
        "\u{feff}[1.0, \"é\"]\r\n{\"b\":1, \"a\":2}\r\n",
        "\n[1.0, \"é\"]\n \t\r\n\n{\"b\":1, \"a\":2}\n\n",
    ] {
        assert_eq!(run_example(&receiver, text, &ALLOW_LOOPBACK).await, Ok(2));
        assert_eq!(take_verified_bodies(&receiver), ["[1.0, \"é\"]", "{\"b\":1, \"a\":2}"]);
    }
}

#[tokio::test]
async fn a_file_of_more_than_one_chunk_arrives_whole() {
    let receiver = Receiver::start();
    let lines: Vec<_> = (10_000..14_100).map(|n| n.to_string()).collect();
    assert_eq!(run_example(&receiver, lines.join("\n"), &ALLOW_LOOPBACK).await, Ok(lines.len()));
    assert!(take_verified_bodies(&receiver) == lines);
}

#[tokio::test]
async fn an_invalid_line_is_reported_and_nothing_is_sent() {
    let receiver = Receiver::start();
    let long = vec![b'1'; (4 << 20) + 1];
    for (line, cause) in [
        (&b"{\"a\":"[..], "not JSON"),
        (b"1 2", "not JSON"),
        (b"\"\xe9\"", "UTF-8"),
        (&long, "4 MiB"),
    ] {
        let text = [b"{}\n\n", line, b"\n{}\n"].concat();
        let error = run_example(&receiver, text, &ALLOW_LOOPBACK).await.unwrap_err();
        assert!(error.contains("line 3") && error.contains(cause), "{error}");
    }
    assert!(receiver.take_requests().is_empty());
}

#[tokio::test]
async fn one_failed_delivery_fails_the_run() {
    let receiver = Receiver::start();
    receiver.respond_with(|request| {
        Some(if request.body == "2" { StatusCode::BAD_REQUEST } else { StatusCode::OK })
    });
    let error = run_example(&receiver, "1\n2\n3\n", &ALLOW_LOOPBACK).await.unwrap_err();
    assert_eq!(error, "1 of 3 events were not delivered");
    assert_eq!(take_verified_bodies(&receiver), ["1", "2", "3"]);
}

#[tokio::test]
async fn a_private_network_must_be_allowed() {
    let receiver = Receiver::start();
    let error = run_example(&receiver, "{}", &[]).await.unwrap_err();
    assert!(error.contains(&ALLOW_LOOPBACK.join(" ")), "{error}");
    assert!(receiver.take_requests().is_empty());
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn on_postgres_each_run_is_kept_and_sent_once() {
    let database = TestDatabase::create().await;
    let receiver = Receiver::start();
    let key = tempfile::NamedTempFile::new().unwrap();
    fs::write(&key, "01".repeat(32)).unwrap();
    let key = ["--key-file", key.path().to_str().unwrap()];
    let flags =
        [ALLOW_LOOPBACK, ["--postgres", database.url()], key, ["--type", "order.paid"]].concat();
    for _ in 0..2 {
        assert_eq!(run_example(&receiver, "1\n2\n", &flags).await, Ok(2));
        assert_eq!(take_verified_bodies(&receiver), ["1", "2"]);
    }

    let store = PostgresStore::connect(database.url()).await.unwrap();
    let dispatcher = Dispatcher::builder(store).master_key([1; 32].into()).build().await.unwrap();
    let mut types = Vec::new();
    for run in dispatcher.tenants(Seek::oldest(9)).await.unwrap() {
        let events = dispatcher.tenant(run.id).events(Seek::oldest(9)).await.unwrap();
        types.extend(events.iter().map(|stored| stored.event.event_type.clone()));
    }
    assert_eq!(types, ["order.paid"; 4]);
}
