//! The signature base: the text that is signed (RFC 9421, section 2.5).

use alloc::string::String;

use sfv::{FieldType, ListEntry};

use super::component::{Component, ComponentSource};
use super::field;
use crate::{Error, Headers};

/// Builds the base of the signature that `input` describes. The error names the component that
/// failed.
pub(super) fn build_signature_base<'a>(
    components: &'a [Component],
    input: &ListEntry,
    source: &ComponentSource<'_, impl Headers + ?Sized>,
) -> Result<String, (&'a Component, Error)> {
    let mut base = String::new();
    for component in components {
        let value = component.compute_value(source).map_err(|error| (component, error))?;
        component.identifier.serialize_into(&mut base).extend([": ", &value, "\n"]);
    }
    base.extend(["\"@signature-params\": ", &field::serialize(input)]);
    Ok(base)
}
