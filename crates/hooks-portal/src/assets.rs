//! The style sheet, the script and the icon.

use std::sync::LazyLock;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;
use sha2::{Digest, Sha256};

/// Each file's name, content type and content.
const FILES: [(&str, &str, &str); 3] = [
    ("portal.css", "text/css; charset=utf-8", include_str!("../assets/portal.css")),
    ("portal.js", "text/javascript; charset=utf-8", include_str!("../assets/portal.js")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

/// A hash of the files. It is part of their URLs, so that browsers can cache them indefinitely.
pub(crate) static VERSION: LazyLock<String> = LazyLock::new(|| {
    let hash = Sha256::digest(FILES.map(|(.., content)| content).concat());
    data_encoding::HEXLOWER.encode(&hash[..6])
});

pub(crate) fn build_routes<S: Clone + Send + Sync + 'static>(mount_path: &str) -> Router<S> {
    let mut router = Router::new();
    for (name, content_type, content) in FILES {
        let headers = [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "max-age=31536000")];
        let handler = get(move || std::future::ready((headers, content)));
        router = router.route(&format!("{mount_path}/assets/{name}"), handler);
    }
    router
}
