//! Signs and verifies requests for any [`Recipe`].

use alloc::string::String;
use alloc::vec::Vec;

use super::content::{SignedContent, SignedValues};
use super::names::HeaderNames;
use super::url::SignedUrl;
use super::{Part, Recipe, SignatureHeader, Timestamp, Version, time};
use crate::headers;
use crate::key::PreparedKey;
use crate::limits::{MAX_RESPELLING_BYTES, MIN_URL_SPELLINGS};
use crate::policy::{VerifiedClaims, VerifyPolicy};
use crate::url::UrlParts;
use crate::{Error, Field, Headers, HeadersMut, Message, Name, Request, SetupError, SignError};

/// A validated recipe, with the settings that are chosen at run time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RecipeEngine {
    pub(crate) recipe: Recipe,
    pub(crate) names: HeaderNames,
    /// Preferred if the request has a signature under these names and none under `names`. A header
    /// that is absent under the preferred names is read under the others.
    fallback_names: Option<HeaderNames>,
    /// The versions that the settings allow, in order of preference.
    pub(crate) versions: Vec<&'static Version>,
    pub(crate) endpoint_id: String,
    signs_id: bool,
    signs_timestamp: bool,
    pub(crate) signs_url: bool,
}

/// The values in a request's headers. Filled in place, since a move measurably slows verifying.
struct ParsedHeaders<'a> {
    header: SignatureHeader<'a>,
    values: SignedValues<'a>,
}

impl RecipeEngine {
    pub(crate) fn new(recipe: Recipe, fallback: Option<&Recipe>) -> Result<Self, SetupError> {
        recipe
            .validate()
            .map_err(|expected| SetupError::invalid_setting("recipe", recipe.name, expected))?;
        Ok(Self {
            names: HeaderNames::from_recipe(&recipe)?,
            fallback_names: fallback.map(HeaderNames::from_recipe).transpose()?,
            versions: recipe
                .versions
                .iter()
                .filter(|version| !version.signs(Part::EndpointId))
                .collect(),
            endpoint_id: String::new(),
            signs_id: recipe.signs(Part::Id),
            signs_timestamp: recipe.signs(Part::Timestamp),
            signs_url: recipe.signs(Part::Url),
            recipe,
        })
    }

    pub(crate) fn set_endpoint_id(&mut self, id: &str) {
        self.endpoint_id = id.into();
        self.versions = self.recipe.versions.iter().collect();
    }

    #[inline]
    pub(crate) fn find_version(&self, key: &PreparedKey) -> Option<&'static Version> {
        self.versions.iter().copied().find(|version| version.algorithm == key.algorithm())
    }

    pub(crate) fn select_names(&self, headers: &(impl Headers + ?Sized)) -> &HeaderNames {
        let is_used = |names: &HeaderNames| headers::contains(headers, names.signature.as_str());
        match &self.fallback_names {
            Some(fallback) if !is_used(&self.names) && is_used(fallback) => fallback,
            _ => &self.names,
        }
    }

    /// Returns the name of the id header that [`verify`](Self::verify) reads from `headers`.
    pub(crate) fn select_id_header(&self, headers: &(impl Headers + ?Sized)) -> Option<&Name> {
        let Some(fallback) = &self.fallback_names else { return self.names.id.as_ref() };
        [self.select_names(headers), &self.names, fallback]
            .into_iter()
            .filter_map(|names| names.id.as_ref())
            .find(|name| headers::contains(headers, name.as_str()))
    }

    /// Lists the prefixes of the request's signatures that are well formed for this recipe.
    pub(crate) fn list_prefixes(&self, headers: &(impl Headers + ?Sized)) -> Vec<&'static str> {
        let lines = headers::find_values(headers, self.select_names(headers).signature.as_str());
        let Ok(header) = SignatureHeader::parse(&self.recipe, lines) else { return Vec::new() };
        let is_decodable = |text| self.recipe.encoding.decode(text).is_some();
        let prefixes = self.recipe.versions.iter().map(|version| version.prefix);
        prefixes.filter(|prefix| header.signatures(prefix).any(is_decodable)).collect()
    }

    pub(crate) fn check_headers<H: Headers + ?Sized>(
        &self,
        request: Request<'_, H>,
        policy: &VerifyPolicy,
        now: i64,
    ) -> Result<(), Error> {
        self.read_headers(&mut self.create_empty_headers(request.method), request, policy, now)?;
        if self.signs_url && policy.resolve_url(request.url).is_none() {
            return Err(Error::Missing(Field::Url));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn verify<H: Headers + ?Sized>(
        &self,
        keys: &[PreparedKey],
        request: Request<'_, H>,
        body: &[u8],
        policy: &VerifyPolicy,
        now: i64,
    ) -> Result<VerifiedClaims, Error> {
        let mut parsed = self.create_empty_headers(request.method);
        let mut timestamp = self.read_headers(&mut parsed, request, policy, now)?;
        let is_signed = if self.signs_url {
            self.is_signed_with_url(keys, &parsed, request.url, body, policy)?
        } else {
            self.is_signed(keys, &parsed.header, &parsed.values, body)
        };
        if !is_signed && !self.is_signed_under_fallback(keys, request.headers, &parsed.values, body)
        {
            return Err(Error::Mismatch);
        }
        // The body is parsed only after it is authenticated.
        if let Some(body_timestamp) = time::read_from_body(&self.recipe, body)? {
            timestamp = Some(policy.check_timestamp(body_timestamp, now)?);
        }
        Ok(VerifiedClaims { timestamp, covers_id: self.signs_id })
    }

    fn is_signed_with_url(
        &self,
        keys: &[PreparedKey],
        ParsedHeaders { header, values }: &ParsedHeaders<'_>,
        received_url: &str,
        body: &[u8],
        policy: &VerifyPolicy,
    ) -> Result<bool, Error> {
        let public_url = policy.split_public_url();
        let url = UrlParts::resolve(received_url, public_url).ok_or(Error::Missing(Field::Url))?;
        let public_query = public_url.map_or("", |url| url.query);
        let format = self.recipe.body;
        let applied = format.apply(body, &url).ok_or(Error::DigestMismatch)?;
        let mut attempt_count = 0;
        let mut is_signed = |body: &[u8]| {
            self.recipe.url.is_any_spelling_signed(url, public_query, |url| {
                attempt_count += 1;
                let is_within_limit = attempt_count <= MIN_URL_SPELLINGS
                    || body.len() <= MAX_RESPELLING_BYTES / attempt_count;
                let values = SignedValues { url: Some(url), ..*values };
                is_within_limit && self.is_signed(keys, header, &values, body)
            })
        };
        Ok(is_signed(&applied)
            || format.apply_alternative(body, &applied).is_some_and(|body| is_signed(&body)))
    }

    /// Checks the second signature of a request that has one under each set of names.
    #[cold]
    fn is_signed_under_fallback(
        &self,
        keys: &[PreparedKey],
        headers: &(impl Headers + ?Sized),
        values: &SignedValues<'_>,
        body: &[u8],
    ) -> bool {
        let Some(fallback) = &self.fallback_names else { return false };
        let lines = headers::find_values(headers, fallback.signature.as_str());
        headers::contains(headers, self.names.signature.as_str())
            && SignatureHeader::parse(&self.recipe, lines)
                .is_ok_and(|header| self.is_signed(keys, &header, values, body))
    }

    #[inline]
    fn is_signed(
        &self,
        keys: &[PreparedKey],
        header: &SignatureHeader<'_>,
        values: &SignedValues<'_>,
        body: &[u8],
    ) -> bool {
        keys.iter().any(|key| {
            self.find_version(key).is_some_and(|version| {
                let decode = |text| self.recipe.encoding.decode(text);
                let signatures = header.signatures(version.prefix).filter_map(decode);
                key.verify(&SignedContent { parts: version.signed, values, body }, signatures)
            })
        })
    }

    /// Reads the request's headers into `parsed`, then validates and returns their timestamp.
    #[inline]
    fn read_headers<'a, H: Headers + ?Sized>(
        &'a self,
        parsed: &mut ParsedHeaders<'a>,
        request: Request<'a, H>,
        policy: &VerifyPolicy,
        now: i64,
    ) -> Result<Option<i64>, Error> {
        let (mut timestamp_header, mut id_header) =
            self.names.scan(request.headers, &mut parsed.header)?;
        if let Some(fallback) = &self.fallback_names {
            if !parsed.header.is_present {
                let (timestamp, id) = fallback.scan(request.headers, &mut parsed.header)?;
                timestamp_header = timestamp.or(timestamp_header);
                id_header = id.or(id_header);
            } else if self.signs_id && (timestamp_header.is_absent() || id_header.is_absent()) {
                let unused_signatures = &mut SignatureHeader::new_absent(&self.recipe);
                let (timestamp, id) = fallback.scan(request.headers, unused_signatures)?;
                timestamp_header = timestamp_header.or(timestamp);
                id_header = id_header.or(id);
            }
        }
        parsed.header.require_signature()?;
        let mut timestamp = None;
        if self.signs_timestamp
            && let Some((location, format)) = self.recipe.timestamp
        {
            parsed.values.timestamp = match location {
                Timestamp::Header(_) => timestamp_header.get(Field::Timestamp)?,
                _ => parsed.header.timestamp().ok_or(Error::Missing(Field::Timestamp))?,
            };
            timestamp = Some(policy.check_timestamp(format.parse(parsed.values.timestamp)?, now)?);
        }
        if self.signs_id {
            parsed.values.id = id_header.get(Field::Id)?;
        }
        Ok(timestamp)
    }

    #[inline]
    fn create_empty_headers<'a>(&'a self, method: &'a str) -> ParsedHeaders<'a> {
        ParsedHeaders {
            header: SignatureHeader::new_absent(&self.recipe),
            values: self.create_values(method),
        }
    }

    pub(crate) fn sign(
        &self,
        keys: &[PreparedKey],
        message: &Message<'_>,
        headers: &mut impl HeadersMut,
    ) -> Result<(), SignError> {
        if self.signs_id && message.id.contains('.') {
            return Err(SignError::Id);
        }
        let mut url: Option<SignedUrl<'_>> = None;
        if self.signs_url {
            let parts = UrlParts::resolve(message.url, None).ok_or(SignError::Url)?;
            url = Some(self.recipe.url.apply(parts));
        }
        let mut timestamp = String::new();
        if let Some((_, format)) = self.recipe.timestamp {
            format.append(message.timestamp, &mut timestamp).ok_or(SignError::Timestamp)?;
        }
        let values = SignedValues {
            id: message.id.as_bytes(),
            timestamp: timestamp.as_bytes(),
            url: url.as_ref(),
            ..self.create_values(message.method)
        };
        let body = match &url {
            Some(url) => {
                self.recipe.body.apply(message.body, &url.parts).ok_or(SignError::BodyHash)?
            }
            None => message.body.into(),
        };
        let signatures = self.build_signature_header(keys, &values, &timestamp, &body);

        if let Some(name) = &self.names.id {
            headers.set(name, message.id.into())?;
        }
        if let Some(name) = &self.names.timestamp {
            headers.set(name, timestamp)?;
        }
        headers.set(&self.names.signature, signatures)
    }

    fn build_signature_header(
        &self,
        keys: &[PreparedKey],
        values: &SignedValues<'_>,
        timestamp: &str,
        body: &[u8],
    ) -> String {
        // The exact size of a native header, so that `http` takes the buffer without copying it.
        let mut header = String::with_capacity(12 + 68 * keys.len());
        if let Some((Timestamp::Item(prefix), _)) = self.recipe.timestamp {
            header.extend([prefix, timestamp]);
        }
        let max_signatures = if self.recipe.separator.is_some() { keys.len() } else { 1 };
        for key in keys.iter().take(max_signatures) {
            let Some(version) = self.find_version(key) else { continue };
            let content = SignedContent { parts: version.signed, values, body };
            let Some(signature) = key.sign(&content) else { continue };
            if !header.is_empty()
                && let Some(separator) = self.recipe.separator
            {
                header.push(separator.into());
            }
            header.push_str(version.prefix);
            self.recipe.encoding.append(&signature, &mut header);
        }
        header
    }

    #[inline]
    fn create_values<'a>(&'a self, method: &'a str) -> SignedValues<'a> {
        SignedValues { id: &[], timestamp: &[], endpoint_id: &self.endpoint_id, method, url: None }
    }
}
