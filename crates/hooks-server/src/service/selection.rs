//! Lists in requests that select a subset, such as an endpoint's event types.

use hooks_dispatch::InvalidInput;

/// Converts a selection from a request, where `None` means all, to the dispatcher's form, where an
/// empty list means all.
///
/// An empty list is rejected as an invalid `field`: a caller who removes the last entry expects to
/// select nothing, and would select everything.
///
/// ```
/// use hooks_server::service::parse_selection;
///
/// assert_eq!(parse_selection("topics", None), Ok(Vec::new()));
/// assert!(parse_selection("topics", Some(Vec::new())).is_err());
/// ```
pub fn parse_selection(
    field: &'static str,
    selection: Option<Vec<String>>,
) -> Result<Vec<String>, InvalidInput> {
    match selection {
        None => Ok(Vec::new()),
        Some(entries) if entries.is_empty() => {
            let rule = "have at least one entry, or be null for all";
            Err(InvalidInput::from_value(field, rule, "an empty list"))
        }
        Some(entries) => Ok(entries),
    }
}
