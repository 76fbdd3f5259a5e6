//! Checking an endpoint's OAuth client and certificates before they are saved.

use hooks_core::oauth::decode_private_key;
use hooks_core::{ClientAuthentication, EndpointConfig, EndpointId, EndpointUrl, InvalidInput};
use hooks_tls::Rs256Key;
use hooks_transport::EndpointTls;

use crate::Dispatcher;

impl Dispatcher {
    /// Checks only what differs from `previous`, so that an endpoint stays editable after its
    /// certificate has expired.
    pub(super) async fn check_authentication(
        &self,
        config: &EndpointConfig,
        previous: Option<&EndpointConfig>,
    ) -> Result<(), InvalidInput> {
        let mut tls = EndpointTls::new(EndpointId::default());
        tls.client_identity = select_changed(config, previous, |it| &it.client_identity);
        tls.trusted_roots = select_changed(config, previous, |it| &it.trusted_roots);
        let has_certificates = tls.client_identity.is_some() || tls.trusted_roots.is_some();
        if has_certificates && !self.shared.transport.supports_endpoint_tls() {
            let problem = "the sender's transport cannot use an endpoint's certificates";
            return Err(InvalidInput::from_problem("TLS settings", problem));
        }

        let mut private_key = None;
        if let Some(oauth) = select_changed(config, previous, |it| &it.oauth) {
            self.check_token_url(&oauth.token_url)?;
            if let ClientAuthentication::Jwt(jwt) = &oauth.authentication {
                private_key = Some(decode_private_key(jwt));
            }
        }
        if !has_certificates && private_key.is_none() {
            return Ok(());
        }
        let now = self.now();
        let parse_keys = move || {
            if let Some(key) = private_key {
                Rs256Key::parse(&key)
                    .map_err(|error| InvalidInput::from_problem("JWT private key", error))?;
            }
            tls.check(now)
        };
        self.shared.resources.run_blocking(self.share_key(), parse_keys).await
    }

    fn check_token_url(&self, url: &EndpointUrl) -> Result<(), InvalidInput> {
        let transport = &self.shared.transport;
        transport.check_scheme(url.uri()).map_err(|error| match error {
            InvalidInput::Url(problem) => InvalidInput::from_problem("token URL", problem),
            other => other,
        })?;
        transport.check(url.uri()).map_err(|error| InvalidInput::from_problem("token URL", error))
    }
}

/// Returns the setting that `get_setting` selects, if it is present and new.
fn select_changed<T: Clone + PartialEq>(
    config: &EndpointConfig,
    previous: Option<&EndpointConfig>,
    get_setting: fn(&EndpointConfig) -> &Option<T>,
) -> Option<T> {
    let setting = get_setting(config);
    if previous.map(get_setting) == Some(setting) { None } else { setting.clone() }
}
