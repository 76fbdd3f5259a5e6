//! One exchange with an endpoint's token URL.

use hooks_core::oauth::{
    AccessToken, TokenRequest, TokenResponse, build_assertion, decode_private_key,
};
use hooks_core::{
    ClientAuthentication, Endpoint, Failure, FailureKind, OAuthConfig, Outcome, Secret,
};
use hooks_tls::Rs256Key;
use hooks_transport::{EndpointTls, Request, SendContext};

use crate::dispatcher::Shared;

/// The longest description of a failure, which may quote the authorization server.
const MAX_DETAIL_BYTES: usize = 512;

/// Returns an access token or a redacted failure, and the refresh token that the server issued.
pub(super) async fn request_token(
    shared: &Shared,
    endpoint: &Endpoint,
    oauth: &OAuthConfig,
    refresh_token: Option<&Secret>,
) -> (Result<AccessToken, Failure>, Option<Secret>) {
    let assertion = match sign_assertion(shared, endpoint, oauth).await {
        Ok(assertion) => assertion,
        Err(problem) => return (Err(create_failure(&problem)), None),
    };
    let user_agent = shared.config.request_builder.user_agent.clone();
    let TokenRequest { headers, body, is_repeatable, .. } =
        TokenRequest::new(oauth, refresh_token, assertion.as_ref(), user_agent);
    let uri = oauth.token_url.uri().clone();
    let timeout = shared.config.timeout;
    let request = Request { uri, headers, body, timeout, may_resend: is_repeatable };
    let mut context = SendContext::new(endpoint.tenant);
    context.tls = EndpointTls::select(endpoint, &oauth.token_url);
    context.needs_response_body = true;

    let requested_at = shared.config.clocks.monotonic.now();
    let (result, next_token) = match shared.send_request(request, context).await {
        Outcome::Answered(response) => {
            let response = TokenResponse::parse(&response, requested_at);
            (response.access_token, response.refresh_token)
        }
        Outcome::Failed(failure) if failure.kind == FailureKind::Local => {
            return (Err(failure), None);
        }
        Outcome::Failed(failure) => {
            (Err(format!("the request to the token URL failed: {}", failure.detail)), None)
        }
    };
    let tokens = [refresh_token, assertion.as_ref(), next_token.as_ref()];
    let tokens: Vec<_> = tokens.into_iter().flatten().map(Secret::expose).collect();
    let result = result.map_err(|problem| redact_failure(endpoint, &tokens, &problem));
    (result, next_token)
}

/// Returns a new client assertion, if `oauth` authenticates with one.
async fn sign_assertion(
    shared: &Shared,
    endpoint: &Endpoint,
    oauth: &OAuthConfig,
) -> Result<Option<Secret>, String> {
    let ClientAuthentication::Jwt(jwt) = oauth.authentication.clone() else { return Ok(None) };
    let oauth = oauth.clone();
    let clock = shared.config.clocks.wall.clone();
    let nonce = shared.config.random.bytes();
    let sign = move || {
        let key = Rs256Key::parse(&decode_private_key(&jwt))?;
        build_assertion(&oauth, &jwt, clock.now(), nonce, |message| key.sign(message))
    };
    let result = shared.resources.run_blocking(endpoint.tenant.into(), sign).await;
    result.map(Some).map_err(|error| error.to_string())
}

pub(super) fn create_failure(problem: &str) -> Failure {
    let detail = format!("no OAuth access token: {problem}");
    Failure { kind: FailureKind::Authentication, detail }
}

/// Truncates only after redacting, so that no part of a credential remains.
fn redact_failure(endpoint: &Endpoint, tokens: &[&str], problem: &str) -> Failure {
    let outcome = Outcome::failed(FailureKind::Authentication, problem);
    let problem = match endpoint.redact_with_tokens(tokens, outcome) {
        Outcome::Failed(failure) => failure.detail,
        Outcome::Answered(_) => String::new(),
    };
    create_failure(&problem[..problem.floor_char_boundary(MAX_DETAIL_BYTES)])
}
