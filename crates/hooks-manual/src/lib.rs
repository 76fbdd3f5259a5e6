//! The Rust samples in the manual, as doctests. Rustdoc builds them all into one program.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        /// The pages that have Rust samples, from the workspace's root.
        pub const COMPILED: &[&str] = &[$($path),*];

        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../../", $path))]
            mod $name {}
        )*
    };
}

pages! {
    contributing: "CONTRIBUTING.md",
    readme: "README.md",
    api: "docs/api.md",
    authentication: "docs/authentication.md",
    delivery: "docs/delivery.md",
    embedding: "docs/embedding.md",
    filters: "docs/filters.md",
    network: "docs/network.md",
    ordering: "docs/ordering.md",
    portal: "docs/portal.md",
    postgres: "docs/postgres.md",
    receiving: "docs/receiving.md",
    repair: "docs/repair.md",
    retention: "docs/retention.md",
    secrets: "docs/secrets.md",
    sending: "docs/sending.md",
    sqlite: "docs/sqlite.md",
    streams: "docs/streams.md",
    transformations: "docs/transformations.md",
}
