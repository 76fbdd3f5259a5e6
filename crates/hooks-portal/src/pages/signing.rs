//! An endpoint's signing secret, and sample code that verifies requests with it.

use askama::Template;
use hooks_dispatch::{Endpoint, Signing, StandardVersion, Timestamp};
use hooks_server::service::Capability;

use crate::error::Result;
use crate::flash::FlashMessage;
use crate::layout::Section;
use crate::session::TenantContext;
use crate::view;

/// The name of a language, and its code.
type Snippet = (&'static str, &'static str);

const NATIVE_SNIPPETS: &[Snippet] = &[
    ("Node.js", include_str!("../../assets/snippets/native.mjs")),
    ("Python", include_str!("../../assets/snippets/native.py")),
];
const STANDARD_SNIPPETS: &[Snippet] = &[
    ("Node.js", include_str!("../../assets/snippets/standard.mjs")),
    ("Python", include_str!("../../assets/snippets/standard.py")),
];
const RUST_SNIPPET: &str = include_str!("../../assets/snippets/rust.txt");

#[derive(Template)]
#[template(path = "signing.html")]
struct SigningPage<'a> {
    context: &'a TenantContext,
    endpoint: &'a Endpoint,
    endpoint_path: String,
    key: Option<String>,
    can_reveal: bool,
    can_rotate: bool,
    /// The time at which the last retired secret stops signing, if that is in the future.
    retired_until: Option<Timestamp>,
    snippets: Vec<(&'static str, String)>,
}

pub(crate) async fn show_signing(context: TenantContext) -> Result {
    render_signing(&context, None).await
}

/// Handles a POST, so that no link, reload or prefetch displays a secret.
pub(crate) async fn reveal_secret(context: TenantContext) -> Result {
    let key = context.service.get_verification_key(context.parse_id("endpoint")?).await?;
    render_signing(&context, Some(key)).await
}

pub(crate) async fn rotate_secret(context: TenantContext) -> Result {
    let id = context.parse_id("endpoint")?;
    context.service.rotate_secret(id, None, None).await?;
    Ok(FlashMessage::Rotated.redirect_to(&format!("{}/signing", context.format_endpoint_path(id))))
}

/// A public key is shown even without a `revealed_key`.
async fn render_signing(context: &TenantContext, revealed_key: Option<String>) -> Result {
    let endpoint = &context.load_endpoint().await?;
    let caller = &context.session.caller;
    let retired_until = endpoint.retired_secrets.iter().map(|retired| retired.until).max();
    let page = SigningPage {
        context,
        endpoint,
        endpoint_path: context.format_endpoint_path(endpoint.id),
        key: revealed_key.or_else(|| endpoint.public_key()),
        can_reveal: caller.has_capability(Capability::ViewEndpointSecret),
        can_rotate: caller.has_capability(Capability::ManageEndpointSecret),
        retired_until: retired_until.filter(|until| *until > context.dispatcher().now()),
        snippets: build_snippets(endpoint),
    };
    Ok(context.render_page(Section::ENDPOINTS, "Signing", &page))
}

fn build_snippets(endpoint: &Endpoint) -> Vec<(&'static str, String)> {
    let (rust_scheme, scripts): (String, &[Snippet]) = match &endpoint.config.signing {
        Signing::Native => ("native()".into(), NATIVE_SNIPPETS),
        Signing::Standard(StandardVersion::V1) => ("standard()".into(), STANDARD_SNIPPETS),
        Signing::Standard(StandardVersion::V1a) => ("standard()".into(), &[]),
        Signing::Standard(StandardVersion::V2a) => {
            (format!("standard().endpoint_id(\"{}\")?", endpoint.id), &[])
        }
        Signing::Rfc9421(_) => ("rfc9421()".into(), &[]),
        _ => return Vec::new(),
    };
    let scripts = scripts.iter().map(|&(language, code)| (language, code.to_owned()));
    scripts.chain([("Rust", RUST_SNIPPET.replace("SCHEME", &rust_scheme))]).collect()
}
