//! Builds [`Failure`]s, and recognizes resource exhaustion on this machine.

use std::error::Error;
use std::{io, iter};

use hooks_core::{Failure, FailureKind};
use hooks_tls::{describe_error, find_tls_error};

pub(crate) fn create_failure(kind: FailureKind, detail: impl Into<String>) -> Failure {
    Failure { kind, detail: detail.into() }
}

/// Builds a failure whose detail is `step`, followed by `error` and each of its sources.
///
/// A TLS error among them makes it a TLS failure. In TLS 1.3, the alert that rejects a handshake
/// can arrive in place of the response.
pub(crate) fn create_failure_from_error(
    kind: FailureKind,
    step: &str,
    error: &(dyn Error + 'static),
) -> Failure {
    if let Some(error) = find_tls_error(error) {
        return create_failure(FailureKind::Tls, format!("{step}: {}", describe_error(error)));
    }
    let causes = iter::successors(Some(error), |&error| error.source());
    create_failure(kind, causes.fold(step.to_owned(), |text, cause| format!("{text}: {cause}")))
}

/// Whether this machine ran out of descriptors, buffers or memory.
pub(crate) fn is_resource_exhaustion(error: &io::Error) -> bool {
    #[cfg(unix)]
    const CODES: [i32; 3] = [libc::EMFILE, libc::ENFILE, libc::ENOBUFS];
    #[cfg(not(unix))]
    const CODES: [i32; 2] = [10024 /* WSAEMFILE */, 10055 /* WSAENOBUFS */];

    error.kind() == io::ErrorKind::OutOfMemory
        || error.raw_os_error().is_some_and(|code| CODES.contains(&code))
}
