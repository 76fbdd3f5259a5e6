//! Parses the hosts file.
//!
//! hickory's parser drops names with an underscore, and the whole file for one byte that is not
//! UTF-8. This file uses only the standard library, so that its fuzz target can include it.

use std::collections::HashMap;
use std::net::IpAddr;

/// The addresses of each name in a hosts file.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct HostsTable(HashMap<String, Vec<IpAddr>>);

impl HostsTable {
    /// Skips any line that does not start with an address, as the C library does.
    pub(crate) fn parse(text: &str) -> Self {
        let mut table = Self::default();
        for line in text.lines() {
            let entry = line.split('#').next().unwrap_or_default();
            let mut fields = entry.split_ascii_whitespace();
            let Some(Ok(address)) = fields.next().map(str::parse::<IpAddr>) else { continue };
            for name in fields {
                let addresses = table.0.entry(normalize_name(name)).or_default();
                if !addresses.contains(&address) {
                    addresses.push(address);
                }
            }
        }
        table
    }

    pub(crate) fn get_addresses(&self, name: &str) -> Option<&[IpAddr]> {
        self.0.get(&normalize_name(name)).map(Vec::as_slice)
    }
}

fn normalize_name(name: &str) -> String {
    name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase()
}
