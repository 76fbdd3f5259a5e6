//! The in-memory store passes the conformance suite, with every optional capability.

hooks_store::conformance_tests! {
    async { hooks_store::MemoryStore::new() },
    capabilities: [outbox, event_log, statistics, notifications]
}
