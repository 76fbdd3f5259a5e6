//! `hooks listen`

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::process::{self, ExitCode};

use anyhow::Context;
use axum::Router;
use axum::body::Bytes;
use axum::routing::any;
use hooks_verify::{Refusal, Verified, Verifier, VerifyLayer};
use http::{HeaderMap, Method, StatusCode, Uri};
use tokio::net::TcpListener;

use crate::options::VerifierOptions;
use crate::terminal::escape_bytes;

#[derive(clap::Args)]
pub(crate) struct ListenArgs {
    #[command(flatten)]
    verifier: VerifierOptions,

    /// The address to listen on
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    host: IpAddr,

    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8787)]
    port: u16,

    /// The URL that senders use, if the scheme signs it and a proxy changes its host, port or path
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,

    /// The status code for valid requests; 500 shows how a sender retries
    #[arg(long, default_value = "204")]
    status: StatusCode,
}

impl ListenArgs {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        let mut verifier = self.verifier.build_verifier()?;
        if let Some(url) = &self.public_url {
            verifier = verifier.public_url(url)?;
        }
        let address = SocketAddr::new(self.host, self.port);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            let listener = TcpListener::bind(address).await;
            let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
            eprintln!("listening on http://{}", listener.local_addr()?);
            axum::serve(listener, build_router(verifier, self.status)).await?;
            Ok(ExitCode::SUCCESS)
        })
    }
}

fn build_router(verifier: Verifier, status: StatusCode) -> Router {
    let handle_request =
        move |method: Method, uri: Uri, headers: HeaderMap, body: Verified<Bytes>| {
            print_or_exit(&format_request(&method, &uri, &headers, &body));
            std::future::ready(status)
        };
    let layer = VerifyLayer::new(verifier).on_refusal(|refusal| match refusal {
        Refusal::Unverified(request) => print_or_exit(&format!("refused: {}", request.explain())),
        other => print_or_exit(&format!("refused: {other}")),
    });
    Router::new().fallback(any(handle_request)).layer(layer)
}

/// Omits what may be a credential: the query, and the values of some headers.
fn format_request(method: &Method, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> String {
    let mut text = format!("valid: {method} {}\n", escape_bytes(uri.path().as_bytes()));
    for (name, value) in headers {
        let is_credential = ["auth", "cookie", "key", "secret", "token"]
            .iter()
            .any(|word| name.as_str().contains(word));
        let value = if is_credential { "(hidden)".into() } else { escape_bytes(value.as_bytes()) };
        text += &format!("  {name}: {value}\n");
    }
    // Indented, so that no line of a body can imitate a `valid:` line.
    text + "\n  " + &escape_bytes(body).replace('\n', "\n  ")
}

/// Exits the process if standard output is closed, as after `| head`.
fn print_or_exit(text: &str) {
    if writeln!(io::stdout(), "{text}\n").is_err() {
        process::exit(0);
    }
}
