//! Secrets are in no `Debug`, error or log.

use std::fs;
use std::time::Duration;

use hooks_dispatch::{EndpointConfig, Policy, Seek};
use tokio::net::TcpSocket;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Level};
use tracing_subscriber::fmt::format::FmtSpan;

use super::fixture::{TestFixture, create_event};
use crate::backend::Backend;

/// A substring of every secret in this file.
const SECRET_MARKER: &str = "hunter2";
/// `user:hunter2` in Base64, as Basic authentication sends it.
const BASIC_CREDENTIALS: &str = "dXNlcjpodW50ZXIy";

test_every_store!(no_secret_is_printed_or_logged);

async fn no_secret_is_printed_or_logged(backend: Backend) {
    let log = tempfile::NamedTempFile::new().unwrap();
    // With a single subscriber, `tracing` lets other tests' threads disable a call site for all.
    let _second = Dispatch::new(NoSubscriber::new());
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(Level::TRACE)
        .with_span_events(FmtSpan::NEW)
        .with_writer(log.reopen().unwrap());
    let _logging = tracing::subscriber::set_default(subscriber.finish());

    let printed = collect_formatted_output(&backend).await;
    let logged = fs::read_to_string(log.path()).unwrap();
    assert!(logged.contains("request ended") && logged.contains("dead-lettered"), "{logged}");
    for line in printed.iter().map(String::as_str).chain(logged.lines()) {
        assert!(!line.contains(SECRET_MARKER) && !line.contains(BASIC_CREDENTIALS), "{line}");
    }
}

/// Sets a secret in every field that takes one, causes several failures, and returns the formatted
/// results and errors.
async fn collect_formatted_output(backend: &Backend) -> Vec<String> {
    let fixture =
        TestFixture::with_builder(backend.create_builder().policy(Policy::table([]))).await;
    let dispatcher = &fixture.dispatcher;
    let mut notices = fixture.dispatcher.notices();
    fixture.receiver.respond_with_status(500);
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let config = |url: &str| {
        let url = format!(
            "{}?token={SECRET_MARKER}",
            url.replace("//", &format!("//user:{SECRET_MARKER}@"))
        );
        EndpointConfig::new(url)?
            .secret(format!("old-{SECRET_MARKER}"))
            .header("x-key", SECRET_MARKER)
    };

    let mut printed = vec![format!("{dispatcher:?}")];
    for url in [fixture.receiver.url("/"), format!("http://{}/", closed.local_addr().unwrap())] {
        let id = dispatcher.register(config(&url).unwrap()).await.unwrap().id;
        let new = Some(format!("new-{SECRET_MARKER}").into());
        let rotated = dispatcher.rotate_secret_to(id, new, Duration::from_hours(1)).await;
        printed.push(format!("{:?}", rotated.unwrap()));
    }
    let published =
        dispatcher.publish(create_event().header("x-token", SECRET_MARKER).unwrap()).await.unwrap();
    assert_eq!(
        fixture.run_until_idle().await[0].get_header("authorization"),
        format!("Basic {BASIC_CREDENTIALS}")
    );
    for id in published.deliveries() {
        printed.push(format!("{:?}", dispatcher.attempts(id).await.unwrap()));
        printed.push(format!("{:?}", notices.recv().await.unwrap()));
    }
    printed.push(format!("{:?}", dispatcher.events(Seek::oldest(9)).await.unwrap()));
    printed.push(format!("{:?}", dispatcher.endpoints(Seek::oldest(9)).await.unwrap()));

    let errors = [
        config("ftp://example.com/").unwrap_err().into(),
        config("https://example.com:port/").unwrap_err().into(),
        config("https://exa{mple.com/").unwrap_err().into(),
        create_event().header("x-token", &format!("{SECRET_MARKER}\n")).unwrap_err().into(),
        dispatcher.register(config(&fixture.receiver.url("/")).unwrap().uid("")).await.unwrap_err(),
    ];
    printed.extend(errors.iter().map(|error| format!("{error} {error:?}")));
    printed
}
