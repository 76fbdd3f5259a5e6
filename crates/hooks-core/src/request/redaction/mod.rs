//! Removes an endpoint's credentials from a response before it is stored. Receivers often echo the
//! request in an error page, and attempts are shown to callers who may not see credentials.

mod credentials;
mod decoding;
mod matcher;

use std::ops::Range;

use self::credentials::{Credentials, MIN_CREDENTIAL_BYTES};
use self::decoding::DecodedText;
use self::matcher::Matcher;
use super::oauth::AccessToken;
use crate::scheduler::Job;
use crate::{Endpoint, Outcome, RESPONSE_LIMIT_BYTES, Response, UnsignedRequest};

const MARKER: &[u8] = b"[redacted]";

/// Text of this length may have been truncated by a size limit: that of a header or of a body.
const LONG_TEXT_BYTES: usize = 2048;
/// The shortest prefix of a credential that is redacted at the end of long text.
const MIN_PREFIX_BYTES_IN_LONG_TEXT: usize = 4;
/// The same for other text, which only a broken connection truncates. It is longer than `Bearer `.
const MIN_PREFIX_BYTES: usize = 12;

impl Endpoint {
    /// Replaces this endpoint's credentials with `[redacted]` in every text of `outcome`.
    ///
    /// The credentials are its custom header values, its signing secrets, its transformation's
    /// variables, its OAuth client's secrets and parameter values, and its URL's user, password, path
    /// segments and query values, if they have at least 6 bytes, or 8 for a path segment.
    /// They are also found percent-encoded, JSON-escaped, or truncated by the end of the
    /// text. Each text of the result has at most [`RESPONSE_LIMIT_BYTES`].
    ///
    /// ```
    /// use hooks_core::{Endpoint, FailureKind, Outcome};
    ///
    /// fn describe_failure(endpoint: &Endpoint, detail: &str) -> String {
    ///     endpoint.redact(Outcome::failed(FailureKind::Protocol, detail)).to_string()
    /// }
    /// ```
    #[must_use]
    pub fn redact(&self, outcome: Outcome) -> Outcome {
        self.redact_with_tokens(&[], outcome)
    }

    /// As [`redact`](Self::redact), and also redacts the `tokens` of an OAuth token request.
    #[must_use]
    pub fn redact_with_tokens(&self, tokens: &[&str], outcome: Outcome) -> Outcome {
        redact_outcome(outcome, || {
            let mut credentials = Credentials::collect(self, None, None);
            tokens.iter().for_each(|token| credentials.add_header("", token));
            credentials
        })
    }
}

impl Job {
    /// As [`Endpoint::redact`], and also redacts the custom header values of the job's events, the
    /// credentials in the `transformed` request, and the access `token`.
    #[must_use]
    pub fn redact(
        &self,
        transformed: Option<&UnsignedRequest>,
        token: Option<&AccessToken>,
        outcome: Outcome,
    ) -> Outcome {
        // All events of a batch have the same headers.
        let event_headers = self.events().next().map(|event| &event.headers);
        redact_outcome(outcome, || {
            let mut credentials = Credentials::collect(self.endpoint(), event_headers, transformed);
            if let Some(value) = token.and_then(|token| token.authorization.to_str().ok()) {
                credentials.add_header("authorization", value);
            }
            credentials
        })
    }
}

fn redact_outcome(
    mut outcome: Outcome,
    collect_credentials: impl FnOnce() -> Credentials,
) -> Outcome {
    let max_text_bytes = get_max_text_bytes(&outcome).min(RESPONSE_LIMIT_BYTES);
    if max_text_bytes < MIN_CREDENTIAL_BYTES {
        return outcome;
    }
    let credentials = collect_credentials();
    let matcher = Matcher::new(credentials.iter(), max_text_bytes);
    match &mut outcome {
        Outcome::Answered(Response { status: _, retry_after, location, body }) => {
            body.truncate(RESPONSE_LIMIT_BYTES);
            if let Some(mut redacted) = redact_bytes(&matcher, body) {
                redacted.truncate(RESPONSE_LIMIT_BYTES);
                *body = redacted.into();
            }
            for header in [retry_after, location].into_iter().flatten() {
                redact_string(&matcher, header);
            }
        }
        Outcome::Failed(failure) => redact_string(&matcher, &mut failure.detail),
    }
    outcome
}

fn get_max_text_bytes(outcome: &Outcome) -> usize {
    match outcome {
        Outcome::Answered(Response { status: _, retry_after, location, body }) => {
            let headers = [retry_after, location].into_iter().flatten();
            headers.map(String::len).fold(body.len(), usize::max)
        }
        Outcome::Failed(failure) => failure.detail.len(),
    }
}

fn redact_string(matcher: &Matcher, text: &mut String) {
    text.truncate(text.floor_char_boundary(RESPONSE_LIMIT_BYTES));
    if let Some(redacted) = redact_bytes(matcher, text.as_bytes()) {
        *text = String::from_utf8_lossy(&redacted).into_owned();
        text.truncate(text.floor_char_boundary(RESPONSE_LIMIT_BYTES));
    }
}

/// Returns `None` if `text` has no credential.
fn redact_bytes(matcher: &Matcher, text: &[u8]) -> Option<Vec<u8>> {
    let mut ranges = find_credentials(matcher, text);
    if ranges.is_empty() {
        return None;
    }
    // A stable sort merges the three sorted runs in linear time.
    ranges.sort_by_key(|range| range.start);
    let mut redacted = Vec::with_capacity(text.len());
    let mut copied_to = 0;
    for range in ranges {
        // Ranges that overlap or touch share one marker.
        if range.start > copied_to || redacted.is_empty() {
            redacted.extend_from_slice(&text[copied_to..range.start]);
            redacted.extend_from_slice(MARKER);
        }
        copied_to = copied_to.max(range.end);
    }
    redacted.extend_from_slice(&text[copied_to..]);
    Some(redacted)
}

/// Searches `text` as it is, then with JSON escapes decoded, then with percent escapes decoded too.
/// Decoding the text covers every way to escape a credential, which encoding the credential cannot.
fn find_credentials(matcher: &Matcher, text: &[u8]) -> Vec<Range<usize>> {
    let min_prefix_bytes = if text.len() >= LONG_TEXT_BYTES {
        MIN_PREFIX_BYTES_IN_LONG_TEXT
    } else {
        MIN_PREFIX_BYTES
    };
    let mut ranges = matcher.find_ranges(text, min_prefix_bytes);
    if !text.contains(&b'\\') && !text.contains(&b'%') {
        return ranges;
    }
    let json_decoded = DecodedText::new(text).decode_json_escapes();
    let percent_decoded = json_decoded.decode_percent_escapes();
    for decoded in [json_decoded, percent_decoded] {
        let found = matcher.find_ranges(decoded.bytes(), min_prefix_bytes);
        ranges.extend(found.into_iter().map(|range| decoded.to_source_range(range)));
    }
    ranges
}
