//! The syntax of libpq's service file: sections of `[name]` and `key=value` lines.

/// One `key=value` line of a service.
pub(super) struct ServiceEntry<'a> {
    pub(super) line_number: usize,
    pub(super) key: &'a [u8],
    /// `None` if the line has no `=`.
    pub(super) value: Option<&'a [u8]>,
}

/// Returns the lines of the first section called `service`, or `None` if there is none.
pub(super) fn find_service<'a>(file: &'a [u8], service: &str) -> Option<Vec<ServiceEntry<'a>>> {
    let header = format!("[{service}]");
    let mut lines = (1..).zip(file.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii));
    lines.find(|(_, line)| line.starts_with(header.as_bytes()))?;
    let entries = lines
        .take_while(|(_, line)| !line.starts_with(b"["))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with(b"#"))
        .map(|(line_number, line)| {
            let mut halves = line.splitn(2, |&byte| byte == b'=');
            let key = halves.next().unwrap_or_default();
            ServiceEntry { line_number, key, value: halves.next() }
        });
    Some(entries.collect())
}
