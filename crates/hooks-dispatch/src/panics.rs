//! Turns a panic in a background task into an error, so that the task can report it and continue.

use std::any::Any;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use hooks_store::StoreError;

/// Runs `future`, which calls the store, and converts a panic into a [`StoreError`] that names
/// `operation` and has the panic's message. As after any store error, a write may have happened.
pub(crate) async fn catch_store_panic<T>(
    operation: &str,
    future: impl Future<Output = T>,
) -> Result<T, StoreError> {
    AssertUnwindSafe(future).catch_unwind().await.map_err(|payload| {
        StoreError::Unavailable(format!("{operation} panicked: {}", get_panic_message(&*payload)))
    })
}

/// Returns the message that was passed to `panic!`.
pub(crate) fn get_panic_message(payload: &(dyn Any + Send)) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("the payload is not a string")
}
