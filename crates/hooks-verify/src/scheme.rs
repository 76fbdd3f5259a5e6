//! Signature schemes and their settings.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use zeroize::Zeroizing;

use crate::key::{self, Algorithm, KeyPurpose, PreparedKey};
use crate::limits::{DEFAULT_TOLERANCE, MAX_BODY_BYTES};
use crate::recipe::{KeyFormat, Recipe, RecipeEngine, open};
#[cfg(feature = "rfc9421")]
use crate::rfc9421::{self, Rfc9421};
use crate::secret::{KeyMaterial, KeyRole, SecretTexts};
use crate::{Headers, Name, SecretProblem, SetupError};

/// A signature scheme that sender and receiver have agreed on.
///
/// ```
/// use hooks_verify::Scheme;
///
/// let scheme = Scheme::native().signature_header("Acme-Signature")?.id_header("Acme-Delivery")?;
/// assert!(scheme.header_names().eq(["acme-signature", "acme-delivery"]));
/// # Ok::<(), hooks_verify::SetupError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scheme(pub(crate) SchemeKind);

#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(clippy::large_enum_variant, reason = "few are made, and they are read on the hot path")]
pub(crate) enum SchemeKind {
    Recipe(RecipeEngine),
    #[cfg(feature = "rfc9421")]
    Rfc9421(Rfc9421),
}

impl Scheme {
    /// The hooks wire contract: `Webhook-Signature: t=<seconds>,v1=<hex HMAC of "<t>.<body>">`,
    /// with the id in `Webhook-Delivery`. The key is the secret's own bytes.
    pub fn native() -> Self {
        Self::from_built_in_recipe(open::NATIVE)
    }

    /// Standard Webhooks: signs under `webhook-*` headers, and verifies those or `svix-*`.
    ///
    /// A `whsec_` secret means `v1`. A `whsk_` or `whpk_` key means `v2a` if there is an
    /// [endpoint id](Self::endpoint_id), and `v1a` if not.
    pub fn standard() -> Self {
        Self::with_fallback_names(open::STANDARD, Some(&open::SVIX))
    }

    /// Like [`standard`](Self::standard), but signs under `svix-*` headers.
    pub fn svix() -> Self {
        Self::with_fallback_names(open::SVIX, Some(&open::STANDARD))
    }

    /// HTTP Message Signatures with the default settings. An [`Rfc9421`] has others.
    #[cfg(feature = "rfc9421")]
    pub fn rfc9421() -> Self {
        Rfc9421::default().into()
    }

    /// Builds a custom scheme. Rejects a `recipe` that leaves the body or its timestamp unsigned.
    pub fn custom(recipe: Recipe) -> Result<Self, SetupError> {
        Self(SchemeKind::Recipe(RecipeEngine::new(recipe, None)?)).with_distinct_names()
    }

    pub(crate) fn from_built_in_recipe(recipe: Recipe) -> Self {
        Self::with_fallback_names(recipe, None)
    }

    pub(crate) fn with_fallback_names(recipe: Recipe, fallback: Option<&Recipe>) -> Self {
        Self(SchemeKind::Recipe(
            RecipeEngine::new(recipe, fallback).expect("built-in recipes are valid"),
        ))
    }

    /// Renames the header that holds the signatures.
    pub fn signature_header(mut self, name: &str) -> Result<Self, SetupError> {
        match &mut self.0 {
            SchemeKind::Recipe(engine) => engine.names.signature = Name::parse(name)?,
            #[cfg(feature = "rfc9421")]
            SchemeKind::Rfc9421(_) => {
                return Err(SetupError::invalid_setting(
                    "header name",
                    name,
                    "none: RFC 9421 fixes it",
                ));
            }
        }
        self.with_distinct_names()
    }

    /// Renames the header that holds the delivery's id.
    pub fn id_header(mut self, name: &str) -> Result<Self, SetupError> {
        let name = Name::parse(name)?;
        match &mut self.0 {
            SchemeKind::Recipe(engine) => engine.names.id = Some(name),
            #[cfg(feature = "rfc9421")]
            SchemeKind::Rfc9421(settings) => settings.id_header = name,
        }
        self.with_distinct_names()
    }

    fn with_distinct_names(self) -> Result<Self, SetupError> {
        let is_repeated =
            |name: &&str| self.header_names().filter(|other| other == name).count() > 1;
        if let Some(name) = self.header_names().find(is_repeated) {
            return Err(SetupError::invalid_setting(
                "header name",
                name,
                "one that has no other use",
            ));
        }
        Ok(self)
    }

    /// Binds asymmetric signatures to one endpoint (Standard Webhooks `v2a`), so that a request
    /// for one customer cannot be replayed to another who trusts the same public key.
    /// Other kinds of signature ignore it.
    pub fn endpoint_id(mut self, id: &str) -> Result<Self, SetupError> {
        if id.is_empty() || id.contains('.') {
            return Err(SetupError::invalid_setting("endpoint id", id, "text with no full stop"));
        }
        match &mut self.0 {
            SchemeKind::Recipe(engine) => engine.set_endpoint_id(id),
            #[cfg(feature = "rfc9421")]
            SchemeKind::Rfc9421(_) => {}
        }
        Ok(self)
    }

    /// The scheme's name.
    pub fn name(&self) -> &'static str {
        self.recipe().map_or("rfc9421", |recipe| recipe.name)
    }

    /// The recipe that the scheme was made from. Only RFC 9421 has none.
    pub fn recipe(&self) -> Option<&Recipe> {
        self.engine().map(|engine| &engine.recipe)
    }

    /// The tower layer's default size limit for a body.
    pub fn max_body_bytes(&self) -> usize {
        self.recipe().map_or(MAX_BODY_BYTES, |recipe| recipe.max_body_bytes)
    }

    /// How old a timestamp may be, unless [`Verifier::tolerance`](crate::Verifier::tolerance) is
    /// set.
    pub fn max_age(&self) -> Duration {
        self.recipe().map_or(DEFAULT_TOLERANCE, |recipe| recipe.max_age)
    }

    /// Whether a signature can cover the URL. An RFC 9421 sender decides that for each request.
    pub(crate) fn can_sign_url(&self) -> bool {
        self.engine().is_none_or(|engine| engine.signs_url)
    }

    /// The headers that signing sets, in lower case.
    pub fn header_names(&self) -> impl Iterator<Item = &str> {
        let names = match &self.0 {
            SchemeKind::Recipe(RecipeEngine { names, .. }) => {
                [Some(&names.signature), names.timestamp.as_ref(), names.id.as_ref(), None]
            }
            #[cfg(feature = "rfc9421")]
            SchemeKind::Rfc9421(settings) => settings.header_names().map(Some),
        };
        names.into_iter().flatten().map(Name::as_str)
    }

    /// Encodes `random`, 32 bytes from a secure random source, as a new shared secret, or as a
    /// private key if the scheme has no shared secrets.
    ///
    /// ```
    /// let secret = hooks_verify::Scheme::native().new_secret(&[7; 32]);
    /// assert_eq!(secret, "whsec_BwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwc=");
    /// ```
    pub fn new_secret(&self, random: &[u8; 32]) -> String {
        self.generate_secret(random, true)
            .or_else(|| self.new_private_key(random))
            .unwrap_or_default()
    }

    /// Encodes `random`, 32 bytes from a secure random source, as a new private key, if the scheme
    /// has such keys. [`Signer::public_keys`](crate::Signer::public_keys) returns its public key.
    pub fn new_private_key(&self, random: &[u8; 32]) -> Option<String> {
        self.generate_secret(random, false)
    }

    fn generate_secret(&self, random: &[u8; 32], is_symmetric: bool) -> Option<String> {
        let algorithm =
            self.find_algorithm(|algorithm| algorithm.is_symmetric() == is_symmetric)?;
        let role = if is_symmetric { KeyRole::Shared } else { KeyRole::Private };
        Some(self.key_format().encode(&Zeroizing::new(key::generate_key(algorithm, random)), role))
    }

    pub(crate) fn engine(&self) -> Option<&RecipeEngine> {
        match &self.0 {
            SchemeKind::Recipe(engine) => Some(engine),
            #[cfg(feature = "rfc9421")]
            SchemeKind::Rfc9421(_) => None,
        }
    }

    /// The header that holds this request's id.
    pub(crate) fn select_id_header(&self, headers: &(impl Headers + ?Sized)) -> Option<&Name> {
        match &self.0 {
            SchemeKind::Recipe(engine) => engine.select_id_header(headers),
            #[cfg(feature = "rfc9421")]
            SchemeKind::Rfc9421(settings) => Some(&settings.id_header),
        }
    }

    pub(crate) fn key_format(&self) -> KeyFormat {
        self.recipe().map_or(KeyFormat::Standard, |recipe| recipe.key_format)
    }

    /// Returns the scheme's most preferred algorithm that satisfies `predicate`.
    fn find_algorithm(&self, predicate: impl Fn(&Algorithm) -> bool) -> Option<Algorithm> {
        match &self.0 {
            SchemeKind::Recipe(engine) => {
                engine.versions.iter().map(|version| version.algorithm).find(predicate)
            }
            #[cfg(feature = "rfc9421")]
            SchemeKind::Rfc9421(_) => {
                rfc9421::ALGORITHMS.into_iter().map(|(_, algorithm)| algorithm).find(predicate)
            }
        }
    }

    pub(crate) fn prepare_keys(
        &self,
        secrets: &SecretTexts,
        purpose: KeyPurpose,
    ) -> Result<Vec<PreparedKey>, SetupError> {
        let decode = match purpose {
            KeyPurpose::Sign => KeyFormat::decode,
            KeyPurpose::Verify => KeyFormat::decode_leniently,
        };
        self.prepare_materials(
            secrets.0.iter().map(|text| decode(self.key_format(), text)),
            purpose,
        )
    }

    pub(crate) fn prepare_raw_keys(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
        purpose: KeyPurpose,
    ) -> Result<Vec<PreparedKey>, SetupError> {
        self.prepare_materials(
            keys.into_iter().map(|key| KeyMaterial::from_raw(key.as_ref())),
            purpose,
        )
    }

    pub(crate) fn prepare_materials(
        &self,
        materials: impl Iterator<Item = Result<KeyMaterial, SecretProblem>>,
        purpose: KeyPurpose,
    ) -> Result<Vec<PreparedKey>, SetupError> {
        let mut keys = Vec::new();
        let mut secondary_keys = Vec::new();
        for (index, material) in materials.enumerate() {
            let to_error = |problem| SetupError::Secret { index, problem };
            let material = material.map_err(to_error)?;
            let preferred = self.find_algorithm(|algorithm| algorithm.accepts_material(&material));
            let preferred = preferred.ok_or(SecretProblem::Unsupported).map_err(to_error)?;
            let prepare = |algorithm| PreparedKey::new(algorithm, &material, purpose);
            keys.push(prepare(preferred).map_err(to_error)?);
            if purpose == KeyPurpose::Verify && preferred.is_symmetric() {
                for algorithm in self.list_other_hmac_algorithms(preferred) {
                    secondary_keys.push(prepare(algorithm).map_err(to_error)?);
                }
            }
        }
        if keys.is_empty() {
            return Err(SetupError::NoSecrets);
        }
        #[cfg(feature = "rfc9421")]
        if let SchemeKind::Rfc9421(settings) = &self.0 {
            settings.check_key_ids(keys.len())?;
        }
        keys.append(&mut secondary_keys);
        Ok(keys)
    }

    fn list_other_hmac_algorithms(&self, preferred: Algorithm) -> impl Iterator<Item = Algorithm> {
        let versions = self.engine().into_iter().flat_map(|engine| &engine.versions);
        versions
            .map(|version| version.algorithm)
            .filter(move |algorithm| algorithm.is_symmetric() && *algorithm != preferred)
    }
}

#[cfg(feature = "rfc9421")]
impl From<Rfc9421> for Scheme {
    fn from(settings: Rfc9421) -> Self {
        Self(SchemeKind::Rfc9421(settings))
    }
}
