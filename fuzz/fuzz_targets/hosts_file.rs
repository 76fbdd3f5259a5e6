//! A hosts file, which must read the same however it was saved.

#![no_main]

#[path = "../../crates/hooks-transport/src/resolver/hosts.rs"]
mod hosts;

use hosts::HostsTable;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let table = HostsTable::parse(text);
    assert_eq!(table, HostsTable::parse(&text.replace('\n', "\r\n\r\n")));
    for name in text.split_ascii_whitespace() {
        assert_eq!(table.get_addresses(name), table.get_addresses(&name.to_ascii_uppercase()));
    }
});
