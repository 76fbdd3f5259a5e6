//! Detects configuration syntax that was copied together with a secret.
//!
//! A text secret can be any string, so such input would otherwise become a key that the other
//! party does not have. It is rejected rather than unwrapped, since formats disagree on escapes.

use super::{PRIVATE_PREFIX, PUBLIC_PREFIX, SHARED_PREFIX, trim_secret};
use crate::SecretProblem;

/// Prefixes that only ever start a secret: Standard Webhooks', a master key's and Paddle's.
const SECRET_PREFIXES: [&str; 5] =
    [SHARED_PREFIX, PRIVATE_PREFIX, PUBLIC_PREFIX, "hmk_", "pdl_ntfset_"];
const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];
/// What precedes `NAME=value` in POSIX shells, `cmd.exe` and PowerShell.
const ASSIGNMENT_KEYWORDS: [&str; 3] = ["export ", "set ", "$env:"];
const CREDENTIAL_WORDS: [&str; 4] = ["secret", "token", "key", "password"];

/// Checks that `text` is a bare secret, token or key: not quoted, not a `NAME=value` assignment,
/// and not JSON. [`Verifier::new`](crate::Verifier::new) applies this check to each secret.
///
/// ```
/// use hooks_verify::{SecretProblem, check_secret_syntax};
///
/// assert_eq!(check_secret_syntax("c2VjcmV0IQ=="), Ok(()));
/// assert_eq!(check_secret_syntax("'whsec_abc'"), Err(SecretProblem::Quoted));
/// assert_eq!(check_secret_syntax("HOOKS_SECRET=abc"), Err(SecretProblem::Assignment));
/// ```
pub fn check_secret_syntax(text: &str) -> Result<(), SecretProblem> {
    let text = trim_secret(text);
    if is_json(text) {
        Err(SecretProblem::Json)
    } else if is_quoted(text) {
        Err(SecretProblem::Quoted)
    } else if is_assignment(text) {
        Err(SecretProblem::Assignment)
    } else if has_surrounding_text(text) {
        Err(SecretProblem::SurroundingText)
    } else {
        Ok(())
    }
}

fn is_json(text: &str) -> bool {
    let content = text.strip_prefix(['{', '[']).and_then(|rest| rest.strip_suffix(['}', ']']));
    content.is_some_and(|content| content.trim_start().starts_with(['"', '{']))
}

fn is_quoted(text: &str) -> bool {
    let text = text.trim_end_matches([',', ';']);
    text.strip_prefix(QUOTES).is_some_and(|rest| rest.ends_with(QUOTES))
}

fn has_secret_prefix(text: &str) -> bool {
    SECRET_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
}

/// Base64 padding and generated passwords contain `=` too, so the name or the value must give
/// further evidence.
fn is_assignment(text: &str) -> bool {
    let after_keyword = ASSIGNMENT_KEYWORDS.iter().find_map(|keyword| text.strip_prefix(keyword));
    let statement = after_keyword.unwrap_or(text);
    let Some((name, value)) = statement.split_once(": ").or_else(|| statement.split_once('='))
    else {
        return false;
    };
    let name = name.trim();
    let value = value.trim();
    let is_identifier = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    if !is_identifier || has_secret_prefix(name) {
        return false;
    }
    let is_upper_case = name.len() >= 3 && !name.bytes().any(|byte| byte.is_ascii_lowercase());
    let names_credential = name
        .split(['_', '-', '.'])
        .map(str::to_ascii_lowercase)
        .any(|word| CREDENTIAL_WORDS.iter().any(|suffix| word.ends_with(suffix)));
    let is_padding = value.bytes().all(|byte| byte == b'=');
    if is_padding {
        // `HOOKS_SECRET=` is an assignment whose value is missing.
        return after_keyword.is_some() || (is_upper_case && names_credential);
    }
    after_keyword.is_some()
        || is_upper_case
        || names_credential
        || is_quoted(value)
        || has_secret_prefix(value)
}

/// Whether a prefixed secret follows other text, or is followed by a comment or a delimiter.
fn has_surrounding_text(text: &str) -> bool {
    if has_secret_prefix(text) {
        let mut trailing_words = text.split_whitespace().skip(1);
        return text.ends_with([',', ';'])
            || text.ends_with(QUOTES)
            || trailing_words.any(|word| word.starts_with('#'));
    }
    let is_delimiter = |character: char| !character.is_alphanumeric() && !"_-".contains(character);
    text.split(is_delimiter).any(has_secret_prefix)
}
