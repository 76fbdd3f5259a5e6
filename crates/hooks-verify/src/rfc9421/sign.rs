//! Creates signatures (RFC 9421, section 3.1).

use alloc::borrow::{Cow, ToOwned};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use sfv::{BareItem, InnerList, Integer, ListEntry, Parameters, key_ref, string_ref};

use super::component::{Component, ComponentSource};
use super::{
    CONTENT_DIGEST, Rfc9421, SIGNATURE, SIGNATURE_INPUT, base, digest, field, get_algorithm_name,
};
use crate::key::PreparedKey;
use crate::url::UrlParts;
use crate::{Error, Field, Headers, HeadersMut, Message, SignError, headers};

impl Rfc9421 {
    pub(crate) fn sign(
        &self,
        keys: &[PreparedKey],
        message: &Message<'_>,
        headers: &mut impl HeadersMut,
    ) -> Result<(), SignError> {
        let created = Integer::try_from(message.timestamp).map_err(|_| SignError::Timestamp)?;
        headers.set(&self.id_header, message.id.into())?;
        headers.set(&CONTENT_DIGEST, digest::header(message.body))?;
        let components = self.select_components(headers);
        let url = UrlParts::resolve(message.url, None).map(UrlParts::to_target);
        let source = ComponentSource { method: message.method, url, headers };

        let mut inputs = Vec::new();
        let mut signatures = Vec::new();
        for (index, (key, key_id)) in keys.iter().zip(&self.key_ids).enumerate() {
            let input = self.build_input(&components, created, key, key_id);
            let base =
                base::build_signature_base(&components, &input, &source).map_err(to_sign_error)?;
            let Some(signature) = key.sign(base.as_bytes()) else { continue };
            inputs.push(self.format_member(index, &input));
            signatures.push(self.format_member(index, &signature.as_ref().to_vec().into()));
        }
        headers.set(&SIGNATURE_INPUT, inputs.join(", "))?;
        headers.set(&SIGNATURE, signatures.join(", "))
    }

    fn select_components(&self, headers: &impl Headers) -> Cow<'_, [Component]> {
        if !self.components.is_empty() {
            return Cow::Borrowed(&self.components);
        }
        let id = self.id_header.as_str();
        ["@method", "@target-uri", "content-type", CONTENT_DIGEST.as_str(), id]
            .into_iter()
            .filter(|name| name.starts_with('@') || headers::contains(headers, name))
            .filter_map(Component::parse)
            .collect()
    }

    fn format_member(&self, index: usize, value: &ListEntry) -> String {
        match index {
            0 => format!("{}={}", self.label, field::serialize(value)),
            _ => format!("{}-{}={}", self.label, index + 1, field::serialize(value)),
        }
    }

    fn build_input(
        &self,
        components: &[Component],
        created: Integer,
        key: &PreparedKey,
        id: &sfv::String,
    ) -> ListEntry {
        let mut parameters = Parameters::new();
        let mut add = |name, value: BareItem| parameters.insert(key_ref(name).to_owned(), value);
        add("created", created.into());
        add("keyid", id.clone().into());
        if let Some(name) = get_algorithm_name(key) {
            add("alg", string_ref(name).to_owned().into());
        }
        if let Some(tag) = &self.tag {
            add("tag", tag.clone().into());
        } else if !self.untagged {
            add("tag", string_ref("webhook").to_owned().into());
        }
        let items = components.iter().map(|component| component.identifier.clone()).collect();
        InnerList::with_params(items, parameters).into()
    }
}

fn to_sign_error((component, error): (&Component, Error)) -> SignError {
    match error {
        Error::Missing(Field::Url) => SignError::Url,
        _ => SignError::Component(component.name().into()),
    }
}
