//! The encrypted form of an event's [`Headers`], which the dispatcher passes to a store.
//!
//! A store needs none of this: it serializes [`Headers`] with serde, which handles both forms.

use crate::Headers;

/// Returns headers that hold only `ciphertext`. They appear empty, and cannot be published.
pub fn from_ciphertext(ciphertext: String) -> Headers {
    Headers::from_ciphertext(ciphertext.into())
}

/// Returns the ciphertext in `headers`, or `None` if they are not sealed.
pub fn get_ciphertext(headers: &Headers) -> Option<&str> {
    headers.ciphertext.as_deref()
}
