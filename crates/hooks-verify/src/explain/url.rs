//! The URLs that a sender may have signed, if a proxy or the public URL is misconfigured.
//!
//! Any client can set forwarding headers, so they serve only to diagnose, never to verify.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::url::UrlParts;
use crate::{Headers, Request, headers};

/// Lists other URLs than `resolved` that `request` may have been sent to, the likeliest first.
pub(super) fn list_candidates(
    resolved: UrlParts<'_>,
    request: Request<'_, impl Headers + ?Sized>,
) -> Vec<String> {
    let received = UrlParts::split(request.url);
    let read_header = |name| read_first_item(request.headers, name);

    let mut forwarded = read_forwarded_host(request.headers)
        .map_or(resolved, |authority| resolved.with_authority(authority));
    let port = read_header("x-forwarded-port").map(|port| format!(":{port}"));
    if let Some(port) = port.as_deref().filter(|port| ![":80", ":443"].contains(port)) {
        forwarded.port = port;
    }
    let prefix = read_header("x-forwarded-prefix").unwrap_or_default().trim_end_matches('/');
    let prefixed_path = format!("{prefix}{}", resolved.path);
    forwarded.path = &prefixed_path;

    let with_other_slash =
        resolved.path.strip_suffix('/').map_or_else(|| format!("{}/", resolved.path), Into::into);
    let without_dot_segments = remove_dot_segments(resolved.path);
    let mut urls = Vec::from([resolved, UrlParts { port: "", ..resolved }, forwarded]);
    for path in [&with_other_slash, received.path, "/", &without_dot_segments] {
        urls.push(UrlParts { path, ..resolved });
    }
    if !received.host.is_empty() {
        urls.push(UrlParts { host: received.host, port: received.port, ..resolved });
    }

    let mut candidates = Vec::new();
    for url in urls {
        let other_scheme = if url.is_https() { "http" } else { "https" };
        for url in [url, UrlParts { scheme: other_scheme, ..url }] {
            let text = url.to_segments().concat();
            if url != resolved && !candidates.contains(&text) {
                candidates.push(text);
            }
        }
    }
    candidates
}

/// Reads the host, with any port, that the outermost proxy received.
fn read_forwarded_host(headers: &(impl Headers + ?Sized)) -> Option<&str> {
    read_first_item(headers, "x-forwarded-host").or_else(|| {
        let parameters = read_first_item(headers, "forwarded")?.split(';');
        let (_, host) = parameters
            .filter_map(|parameter| parameter.trim().split_once('='))
            .find(|(name, _)| name.eq_ignore_ascii_case("host"))?;
        Some(host.trim_matches('"'))
    })
}

/// Reads the first of the comma-separated items in the header `name`.
fn read_first_item<'a>(headers: &'a (impl Headers + ?Sized), name: &str) -> Option<&'a str> {
    let line = str::from_utf8(headers::find_values(headers, name).next()?).ok()?;
    line.split(',').next().map(str::trim)
}

fn remove_dot_segments(path: &str) -> String {
    let mut segments = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => _ = segments.pop(),
            _ => segments.push(segment),
        }
    }
    format!("/{}", segments.join("/"))
}
