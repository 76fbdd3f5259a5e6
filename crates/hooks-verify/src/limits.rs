//! Bounds on the work that an unauthenticated request can cause.

/// The maximum number of signatures in one request.
pub(crate) const MAX_SIGNATURES: usize = 16;
/// The default size limit for a request body.
pub(crate) const MAX_BODY_BYTES: usize = 4 << 20;
/// The body is hashed again for each spelling of the URL, until the total reaches this size.
pub(crate) const MAX_RESPELLING_BYTES: usize = 16 << 20;
/// The number of spellings that are tried for a body of any size.
pub(crate) const MIN_URL_SPELLINGS: usize = 4;
/// The default for how far a timestamp may be from now.
pub(crate) const DEFAULT_TOLERANCE: core::time::Duration = core::time::Duration::from_mins(5);
