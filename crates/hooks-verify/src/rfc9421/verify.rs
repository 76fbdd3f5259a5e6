//! Verifies signatures (RFC 9421, section 3.2).

use alloc::vec::Vec;
use core::iter;

use sfv::{BareItem, ListEntry, Parameters};

use super::component::{Component, ComponentSource};
use super::digest::{self, ExpectedDigest};
use super::field::{self, HeaderLines};
use super::{
    CONTENT_DIGEST, MAX_COMPONENTS, Rfc9421, SIGNATURE, SIGNATURE_INPUT, base, get_algorithm_name,
};
use crate::key::PreparedKey;
use crate::limits::MAX_SIGNATURES;
use crate::policy::{VerifiedClaims, VerifyPolicy};
use crate::{Error, Field, Headers, Request};

const MALFORMED: Error = Error::Malformed(Field::SignatureInput);

/// One member of `Signature-Input`: the components and parameters of one signature.
struct SignatureInput<'a> {
    member: &'a ListEntry,
    components: Vec<Component>,
    created: i64,
    expires: Option<i64>,
    key_id: Option<&'a str>,
    algorithm: Option<&'a str>,
    tag: Option<&'a str>,
}

impl<'a> SignatureInput<'a> {
    fn parse(member: &'a ListEntry) -> Result<Self, Error> {
        let ListEntry::InnerList(list) = member else { return Err(MALFORMED) };
        let mut components = Vec::new();
        for item in &list.items {
            let component = Component::new(item.clone()).ok_or(MALFORMED)?;
            if components.len() == MAX_COMPONENTS || components.contains(&component) {
                return Err(MALFORMED);
            }
            components.push(component);
        }
        let read_integer =
            |name| read_parameter(&list.params, name, |item| item.as_integer().map(i64::from));
        let read_string =
            |name| read_parameter(&list.params, name, |item| Some(item.as_string()?.as_str()));
        Ok(Self {
            member,
            components,
            created: read_integer("created")?.ok_or(Error::Missing(Field::Timestamp))?,
            expires: read_integer("expires")?,
            key_id: read_string("keyid")?,
            algorithm: read_string("alg")?,
            tag: read_string("tag")?,
        })
    }

    fn covers_digest(&self, algorithm: &str) -> bool {
        self.components.iter().any(|component| component.covers_member(&CONTENT_DIGEST, algorithm))
    }

    fn covers_body(&self) -> bool {
        digest::has_trusted_algorithm(|algorithm| self.covers_digest(algorithm))
    }
}

/// A parameter may be absent, but not of the wrong type.
fn read_parameter<'a, T>(
    parameters: &'a Parameters,
    name: &str,
    read: impl Fn(&'a BareItem) -> Option<T>,
) -> Result<Option<T>, Error> {
    parameters.get(name).map(|value| read(value).ok_or(MALFORMED)).transpose()
}

impl Rfc9421 {
    pub(crate) fn verify<H: Headers + ?Sized>(
        &self,
        keys: &[PreparedKey],
        request: Request<'_, H>,
        body: &[u8],
        policy: &VerifyPolicy,
        now: i64,
    ) -> Result<VerifiedClaims, Error> {
        let (claims, expected) = self.authenticate(keys, request, policy, now)?;
        if let Some(expected) = expected {
            expected.check(body)?;
        }
        Ok(claims)
    }

    /// Finds a valid signature, and returns the digest that it covers. Does not need the body.
    pub(crate) fn authenticate<H: Headers + ?Sized>(
        &self,
        keys: &[PreparedKey],
        request: Request<'_, H>,
        policy: &VerifyPolicy,
        now: i64,
    ) -> Result<(VerifiedClaims, Option<ExpectedDigest>), Error> {
        let Request { method, url, headers } = request;
        let signatures =
            HeaderLines::read(headers, SIGNATURE.as_str(), Field::Signature)?.parse_dictionary()?;
        let inputs = HeaderLines::read(headers, SIGNATURE_INPUT.as_str(), Field::SignatureInput)?;
        let inputs = inputs.parse_dictionary()?;
        if inputs.len() > MAX_SIGNATURES {
            return Err(Error::TooManySignatures);
        }
        let source = ComponentSource { method, url: policy.resolve_url(url), headers };
        let verify_member = |label, member| {
            let signature = signatures.get(label).and_then(field::as_byte_sequence);
            let signature = signature.ok_or(Error::Malformed(Field::Signature))?;
            let input = SignatureInput::parse(member)?;
            self.check_policy(&input, policy, now)?;
            self.verify_signature(keys, &input, signature, &source)
        };
        let mut reported_error = None;
        for (label, member) in &inputs {
            match verify_member(label, member) {
                Ok(found) => return Ok(found),
                // A mismatch is the most informative error: the others may come from a proxy's
                // signature.
                Err(Error::Mismatch) => reported_error = Some(Error::Mismatch),
                Err(error) => reported_error = reported_error.or(Some(error)),
            }
        }
        Err(reported_error.unwrap_or(MALFORMED))
    }

    /// Checks that `input` satisfies `policy` and these settings, before any cryptography.
    fn check_policy(
        &self,
        input: &SignatureInput<'_>,
        policy: &VerifyPolicy,
        now: i64,
    ) -> Result<(), Error> {
        policy.check_timestamp(input.created, now)?;
        if input.expires.is_some_and(|expires| expires < now) {
            Err(Error::Expired)
        } else if !input.covers_body() && !policy.allow_unsigned_body {
            Err(Error::UnsignedBody)
        } else if !self.components.iter().all(|required| input.components.contains(required))
            || self.tag.as_ref().is_some_and(|tag| input.tag != Some(tag.as_str()))
        {
            Err(Error::Uncovered)
        } else {
            Ok(())
        }
    }

    fn verify_signature<H: Headers + ?Sized>(
        &self,
        keys: &[PreparedKey],
        input: &SignatureInput<'_>,
        signature: &[u8],
        source: &ComponentSource<'_, H>,
    ) -> Result<(VerifiedClaims, Option<ExpectedDigest>), Error> {
        let base = base::build_signature_base(&input.components, input.member, source)
            .map_err(|(_, error)| error)?;
        let is_signed_by = |(index, key): (usize, &PreparedKey)| {
            let key_id = self.key_ids.get(index).map(|id| id.as_str());
            key_id.zip(input.key_id).is_none_or(|(expected, actual)| expected == actual)
                && input.algorithm.is_none_or(|name| get_algorithm_name(key) == Some(name))
                && key.verify(base.as_bytes(), iter::once(signature))
        };
        if !keys.iter().enumerate().any(is_signed_by) {
            return Err(Error::Mismatch);
        }
        let expected = if input.covers_body() {
            Some(ExpectedDigest::read(source.headers, |name| input.covers_digest(name))?)
        } else {
            None
        };
        let covers_id =
            input.components.iter().any(|component| component.is_header(&self.id_header));
        Ok((VerifiedClaims { timestamp: Some(input.created), covers_id }, expected))
    }
}
