//! Generated HTTP/1 responses, and responses that arrive during the upload.

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use hooks_core::Outcome;
use hooks_transport::{Request, Transport};
use tokio::io::AsyncReadExt;

use super::{assert_no_differences, run_curl};
use crate::support::{ScriptedServer, build_post, create_transport};
use crate::tls::TestCa;

const VARIANT_COUNT: usize = 400;

/// The alternatives for each part of a response. The first of each is the well-formed one.
#[rustfmt::skip]
const PARTS: [&[&str]; 9] = [
    &[
        "", "\r\n", " ", "\u{feff}", "HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1  100\n\n",
        "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 102 Processing\r\n\r\n",
    ],
    &["HTTP/1.1", "HTTP/1.0", "http/1.1", "Http/1.1", "HTTP/2", "HTTP/2.0", "HTTP/1", "HTTP/1.2", "HTTP"],
    &[" ", "  ", "\t", " \t ", "        "],
    &["200", "201", "202", "299", "400", "410", "429", "500", "599", "999"],
    &[" OK", "", " ", "  OK", "OK", "\tOK", " Accepté", " O\x7fK", " O\x01K", ".0 OK", " 404"],
    &["\r\n", "\n", " \r\n", "\r\r\n"],
    &[
        "", "no colon\r\n", "X-Space : 1\r\n", "X-Folded: a\r\n b\r\n", " X-Indented: 1\r\n",
        ": no name\r\n", "X-Empty:\r\n", "X-Bare: 1\n", "X-Ünïcode: é\r\n", "X-Control: \x01\r\n",
        "Connection: close\r\n", "Content-Encoding: unknown\r\n",
    ],
    &["Retry-After: 7\r\n", "retry-after:7\n", "RETRY-AFTER:   7  \r\n"],
    &[
        "Content-Length: 2\r\n\r\nok", "\r\nok", "\nok", "Content-Length: 02\r\n\r\nok",
        "Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n", "Content-Length: 2, 2\r\n\r\nok",
        "Content-Length: +2\r\n\r\nok", "Content-Length: 9\r\n\r\nok", "Content-Length: 1\r\n\r\nok",
        "Transfer-Encoding: identity\r\n\r\nok", "",
    ],
];
const STATUS_PART: usize = 3;

/// Returns each alternative alone, and then seeded combinations.
fn generate_responses() -> Vec<[&'static str; 9]> {
    let well_formed = PARTS.map(|alternatives| alternatives[0]);
    let mut responses = vec![well_formed];
    for (index, alternatives) in PARTS.iter().enumerate() {
        for alternative in &alternatives[1..] {
            let mut response = well_formed;
            response[index] = alternative;
            responses.push(response);
        }
    }
    let mut random = fastrand::Rng::with_seed(1);
    responses.resize_with(VARIANT_COUNT, || {
        PARTS.map(|alternatives| {
            alternatives[if random.bool() { 0 } else { random.usize(..alternatives.len()) }]
        })
    });
    responses
}

#[tokio::test]
#[ignore = "needs curl: run cargo xtask test"]
async fn every_status_that_curl_reads_is_the_outcome() {
    let server = ScriptedServer::start({
        let responses: Vec<_> = generate_responses().iter().map(|parts| parts.concat()).collect();
        let responses = Arc::new(responses);
        move |mut connection| {
            let responses = responses.clone();
            async move {
                let head = connection.read_head().await?;
                let index: usize =
                    head.get_request_line().split(['/', ' ']).nth(2)?.parse().ok()?;
                connection.stream.get_ref().set_nodelay(true).ok()?;
                connection.stream.read_exact(&mut [0; 2]).await.ok()?;
                connection.write(responses[index].as_bytes()).await
            }
        }
    })
    .await;
    let transport = create_transport();
    let mut differences = Vec::new();
    let mut curl_success_count = 0;

    for (index, parts) in generate_responses().iter().enumerate() {
        let url = format!("http://{}/{index}", server.address);
        let curl = run_curl(&url, &[]).await;
        let outcome = transport.send(build_post(&url)).await;

        // curl reports 200 for some lines that it cannot parse, whatever status they have.
        let written_status = parts[STATUS_PART].parse().ok();
        let status = outcome.status().map(u16::from);
        curl_success_count += usize::from(curl.status == written_status);
        if status != written_status && (status.is_some() || curl.status == written_status) {
            differences.push(format!("{:?}: curl {curl:?}, transport {outcome:?}", parts.concat()));
        }
    }

    assert_no_differences(&differences);
    assert!(curl_success_count > VARIANT_COUNT / 10, "curl read {curl_success_count} responses");
}

/// The server has its own thread, so that its close races with the upload.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs curl: run cargo xtask test"]
async fn a_response_and_close_during_the_upload_always_counts() {
    const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\nconnection: close\r\n\r\nok";
    let payload = Bytes::from(vec![b'x'; 3_000_000]);
    let mut payload_file = tempfile::NamedTempFile::new().unwrap();
    payload_file.write_all(&payload).unwrap();
    let ca = TestCa::new();
    let mut root_file = tempfile::NamedTempFile::new().unwrap();
    root_file.write_all(ca.pem().as_bytes()).unwrap();
    let transport = ca.create_trusting_transport();

    for scheme in ["http", "https"] {
        let tls = ca.create_acceptor("127.0.0.1");
        let server = ScriptedServer::start(move |mut connection| {
            let tls = tls.clone();
            async move {
                connection.stream.get_ref().set_nodelay(true).ok()?;
                if scheme == "http" {
                    connection.read_head().await?;
                    return connection.write(RESPONSE).await;
                }
                let mut connection = connection.accept_tls(tls).await?;
                connection.read_head().await?;
                connection.write(RESPONSE).await
            }
        })
        .await;
        let url = format!("{scheme}://{}/", server.address);

        // curl loses this race at times, so one success shows that it can reach the receiver.
        let payload_argument = format!("@{}", payload_file.path().display());
        let arguments =
            ["--data-binary", &payload_argument, "--cacert", root_file.path().to_str().unwrap()];
        let mut curl_failure_count = 0;
        while run_curl(&url, &arguments).await.status != Some(200) {
            curl_failure_count += 1;
            assert!(curl_failure_count < 50, "curl cannot reach {url}");
        }
        for _ in 0..40 {
            let outcome =
                transport.send(Request { body: payload.clone(), ..build_post(&url) }).await;
            assert!(
                matches!(&outcome, Outcome::Answered(response) if response.body == "ok"),
                "{url}: {outcome:?}"
            );
        }
    }
}
