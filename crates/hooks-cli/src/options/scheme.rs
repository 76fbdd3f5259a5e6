//! Options that select a signature scheme and its keys.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use hooks_verify::rfc9421::Rfc9421;
use hooks_verify::{Scheme, Signer, Verifier};

use super::secrets::SecretOptions;

/// Lists the schemes in the help, and suggests one for a misspelling.
pub(crate) fn create_scheme_parser() -> impl TypedValueParser<Value = Scheme> {
    PossibleValuesParser::new(Scheme::all().map(|scheme| scheme.name()))
        .try_map(|name| name.parse())
}

#[derive(clap::Args)]
pub(crate) struct SchemeOptions {
    /// How requests are signed
    #[arg(long, value_name = "NAME", default_value = "native", value_parser = create_scheme_parser(), ignore_case = true)]
    scheme: Scheme,

    #[command(flatten)]
    secrets: SecretOptions,

    /// The signature header, if it is not the scheme's usual one
    #[arg(long, value_name = "NAME")]
    signature_header: Option<String>,

    /// The header with the delivery's id, if it is not the scheme's usual one
    #[arg(long, value_name = "NAME")]
    id_header: Option<String>,

    /// Standard Webhooks: the endpoint that Ed25519 signatures are bound to (v2a instead of v1a)
    #[arg(long, value_name = "ID")]
    endpoint_id: Option<String>,

    /// RFC 9421: the keyid of each secret, in the same order
    #[arg(long, value_name = "ID")]
    key_id: Vec<String>,

    /// RFC 9421: a component that must be covered; repeat it for each
    #[arg(long, value_name = "NAME")]
    component: Vec<String>,
}

impl SchemeOptions {
    pub(crate) fn build_signer(self) -> anyhow::Result<Signer> {
        Ok(Signer::new(self.build_scheme()?, self.secrets.read()?)?)
    }

    fn build_scheme(&self) -> anyhow::Result<Scheme> {
        let mut scheme = self.scheme.clone();
        if !(self.key_id.is_empty() && self.component.is_empty()) {
            let is_rfc9421 = scheme == Scheme::rfc9421();
            anyhow::ensure!(is_rfc9421, "--key-id and --component are for --scheme rfc9421");
            scheme = self.build_rfc9421_settings()?.into();
        }
        if let Some(name) = &self.signature_header {
            scheme = scheme.signature_header(name)?;
        }
        if let Some(name) = &self.id_header {
            scheme = scheme.id_header(name)?;
        }
        if let Some(id) = &self.endpoint_id {
            scheme = scheme.endpoint_id(id)?;
        }
        Ok(scheme)
    }

    fn build_rfc9421_settings(&self) -> anyhow::Result<Rfc9421> {
        let settings = Rfc9421::default().key_ids(&self.key_id)?;
        Ok(if self.component.is_empty() {
            settings
        } else {
            settings.components(&self.component)?
        })
    }
}

#[derive(clap::Args)]
pub(crate) struct VerifierOptions {
    #[command(flatten)]
    scheme: SchemeOptions,

    /// How far the timestamp may be from now, either way, such as 30s or 1h [default: by scheme]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    tolerance: Option<Duration>,

    /// RFC 9421: accept a signature that does not cover the body, which anyone could then change
    #[arg(long)]
    dangerous_allow_unsigned_body: bool,
}

impl VerifierOptions {
    pub(crate) fn build_verifier(self) -> anyhow::Result<Verifier> {
        let mut verifier =
            Verifier::new(self.scheme.build_scheme()?, self.scheme.secrets.read_for_verifying()?)?;
        if let Some(tolerance) = self.tolerance {
            verifier = verifier.tolerance(tolerance);
        }
        if self.dangerous_allow_unsigned_body {
            verifier = verifier.dangerous_allow_unsigned_body();
        }
        Ok(verifier)
    }
}
