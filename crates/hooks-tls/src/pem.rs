//! Reading of PEM files, however an editor saved them.

use rustls::pki_types::pem::{Error, PemObject};

/// Iterates over the sections of type `T`. A byte-order mark would hide the first section.
pub(crate) fn read_sections<T: PemObject>(pem: &[u8]) -> impl Iterator<Item = Result<T, Error>> {
    T::pem_slice_iter(pem.strip_prefix(b"\xef\xbb\xbf").unwrap_or(pem))
}
