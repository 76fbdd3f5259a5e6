//! The editing and validation of an endpoint's settings.

use std::collections::BTreeSet;
use std::time::Duration;

use hooks_dispatch::{EndpointConfig, Headers, InvalidInput, OAuthConfig, Pem, Policy};

use super::operational::check_operational_filter;
use super::quotas::check_endpoint_size;
use super::retry_schedule::{check_retry_schedule, replace_delays};
use super::secrets::check_secret_length;
use super::tenant::TenantService;
use super::visibility::{format_origin, get_userinfo, is_sensitive_header};

/// An endpoint's settings during a create or update through a
/// [`TenantService`].
///
/// The editor tracks which credentials the caller supplied and which were kept from the store.
/// Only changed settings are validated, so a stored endpoint stays editable under stricter rules.
#[derive(Debug)]
pub struct EndpointEditor {
    /// The settings to store.
    pub config: EndpointConfig,
    /// The settings before the edit.
    previous: EndpointConfig,
    /// The dispatcher's retry policy.
    default_policy: Policy,
    /// Lower-case names of the headers whose values the caller supplied in this edit.
    supplied_headers: BTreeSet<String>,
    is_oauth_supplied: bool,
    is_identity_supplied: bool,
    /// Whether the edit called `set_disabled(false)`.
    pub(super) is_enable_requested: bool,
}

impl EndpointEditor {
    /// Disables or enables the endpoint. Enabling a disabled or unavailable endpoint also resets
    /// its health, so that held deliveries are sent at once.
    pub fn set_disabled(&mut self, is_disabled: bool) {
        self.config.disabled = is_disabled;
        self.is_enable_requested = !is_disabled;
    }

    /// Retries once after each of `delays`, and keeps the rest of the endpoint's policy.
    ///
    /// There may be 50 delays of at least a second, of which 10 are under a minute, and they may
    /// total 30 days.
    pub fn set_retry_schedule(&mut self, delays: &[Duration]) -> Result<(), InvalidInput> {
        check_retry_schedule(delays)?;
        let policy = self.config.policy.as_ref().unwrap_or(&self.default_policy);
        self.config.policy = Some(replace_delays(policy.clone(), delays));
        Ok(())
    }

    /// Replaces all custom headers. A value of `None` keeps the stored value of that name.
    pub fn replace_headers<'a>(
        &mut self,
        headers: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Result<(), InvalidInput> {
        self.config.headers = Headers::default();
        for (name, value) in headers {
            let name = name.to_ascii_lowercase();
            match value {
                Some(value) => {
                    self.config.headers.set(&name, value)?;
                    self.supplied_headers.insert(name);
                }
                None => {
                    let stored = self.previous.headers.iter().find(|(stored, _)| *stored == name);
                    let Some((_, value)) = stored else {
                        return Err(make_header_error(&name, "it has no stored value: enter one"));
                    };
                    self.config.headers.set(&name, value)?;
                    self.supplied_headers.remove(&name);
                }
            }
        }
        Ok(())
    }

    /// Replaces or removes the OAuth client. Every secret in `oauth` must come from the caller.
    pub fn set_oauth(&mut self, oauth: Option<OAuthConfig>) {
        self.config.oauth = oauth.map(Box::new);
        self.is_oauth_supplied = true;
    }

    /// Replaces or removes the client certificate and its key, which must come from the caller.
    pub fn set_client_identity(&mut self, identity: Option<Pem>) {
        self.config.client_identity = identity;
        self.is_identity_supplied = true;
    }

    /// Sets the URL to `url` with the stored user name and password in place of its own. Fails
    /// unless the stored URL has credentials, and the same origin as `url`.
    pub fn set_url_keeping_credentials(&mut self, url: &str) -> Result<(), InvalidInput> {
        let url = url.parse()?;
        let Some(userinfo) = get_userinfo(&self.previous.url) else {
            let problem = "it has no stored user name and password: enter them, or remove them";
            return Err(InvalidInput::Url(problem.to_owned()));
        };
        if format_origin(&url) != format_origin(&self.previous.url) {
            let problem = "the stored user name and password are not sent to another origin: \
                           enter them again, or remove them";
            return Err(InvalidInput::Url(problem.to_owned()));
        }
        self.config.url = url.to_string().replacen("://", &format!("://{userinfo}@"), 1).parse()?;
        Ok(())
    }

    /// Applies `edit` to `previous`, and returns the validated result.
    pub(super) fn apply_edit(
        previous: &EndpointConfig,
        tenant: &TenantService,
        is_operational: bool,
        edit: impl FnOnce(&mut Self) -> Result<(), InvalidInput>,
    ) -> Result<Self, InvalidInput> {
        let mut editor = Self {
            config: previous.clone(),
            previous: previous.clone(),
            default_policy: tenant.dispatcher().default_policy().clone(),
            supplied_headers: BTreeSet::new(),
            is_oauth_supplied: false,
            is_identity_supplied: false,
            is_enable_requested: false,
        };
        edit(&mut editor)?;

        let config = &editor.config;
        if let Some(secret) = &config.secret
            && config.secret != previous.secret
        {
            check_secret_length(secret, &config.signing)?;
        }
        check_endpoint_size(tenant.caller(), config, previous)?;
        if is_operational && config.filter != previous.filter {
            check_operational_filter(&config.filter)?;
        }
        if format_origin(&config.url) != format_origin(&previous.url) {
            editor.check_no_credential_is_kept()?;
        }
        if let Some((oauth, stored)) = config.oauth.as_ref().zip(previous.oauth.as_ref())
            && oauth.token_url != stored.token_url
            && !editor.is_oauth_supplied
        {
            let problem = "the stored secrets are not sent to another URL: supply them again";
            return Err(InvalidInput::from_problem("token URL", problem));
        }
        Ok(editor)
    }

    /// No caller can read a sensitive header's value, an access token or a private key, so none may
    /// redirect one to a host of their choice. This goes by what was supplied, since comparing values
    /// would confirm a guess.
    fn check_no_credential_is_kept(&self) -> Result<(), InvalidInput> {
        let Self { config, previous, .. } = self;
        let is_oauth_kept =
            config.oauth.is_some() && previous.oauth.is_some() && !self.is_oauth_supplied;
        let is_identity_kept = config.client_identity.is_some()
            && previous.client_identity.is_some()
            && !self.is_identity_supplied;
        if is_oauth_kept || is_identity_kept {
            let name = if is_oauth_kept { "OAuth client" } else { "client certificate" };
            return Err(InvalidInput::Url(format!(
                "the endpoint's {name} is not used with another origin: remove it first, and set \
                 it again after changing the URL"
            )));
        }
        for (name, _) in self.config.headers.iter() {
            if is_sensitive_header(name) && !self.supplied_headers.contains(name) {
                let problem = "its stored value is not sent to another origin: supply the value \
                               together with the new URL, or remove the header first";
                return Err(make_header_error(name, problem));
            }
        }
        Ok(())
    }
}

fn make_header_error(name: &str, problem: &'static str) -> InvalidInput {
    InvalidInput::Header { name: name.chars().take(64).collect(), problem }
}
