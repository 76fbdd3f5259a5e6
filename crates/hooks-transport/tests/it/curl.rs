//! Differential tests: a receiver that curl reaches, the transport reaches too.

use std::process::Stdio;

use tokio::process::Command;

use crate::support::TEST_TIMEOUT;

mod names;
mod responses;
mod tls;

/// What curl reports of one POST.
#[derive(Debug)]
struct CurlResult {
    /// `None` if curl saw no status line. It may have failed after one.
    status: Option<u16>,
    body: String,
}

/// POSTs to `url`, without the user's configuration and proxy.
async fn run_curl(url: &str, arguments: &[&str]) -> CurlResult {
    let output = Command::new("curl")
        .args(["--disable", "--silent", "--globoff", "--noproxy", "*", "--header", "Expect:"])
        .args(["--max-time", &TEST_TIMEOUT.as_secs().to_string(), "--write-out", "\n%{http_code}"])
        .args(if arguments.contains(&"--data-binary") { &[][..] } else { &["--data-binary", "{}"] })
        .args(arguments)
        .arg(url)
        .stdin(Stdio::null())
        .output()
        .await
        .expect("curl is installed");
    let text = String::from_utf8_lossy(&output.stdout);
    let (body, status) = text.rsplit_once('\n').unwrap();
    CurlResult {
        status: status.parse().ok().filter(|&status| status >= 200),
        body: body.to_owned(),
    }
}

/// Fails with every entry of `differences`, so that one run shows them all.
#[track_caller]
fn assert_no_differences(differences: &[String]) {
    assert!(
        differences.is_empty(),
        "{} differences:\n{}",
        differences.len(),
        differences.join("\n")
    );
}
