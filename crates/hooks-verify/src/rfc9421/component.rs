//! The parts of a request that a signature can cover (RFC 9421, section 2).

use alloc::format;
use alloc::string::String;

use sfv::{BareItem, FieldType, Item, List, ListEntry, Parser};

use super::field::{self, HeaderLines};
use crate::url::UrlParts;
use crate::{Error, Field, Headers, Name};

const MISSING: Error = Error::Missing(Field::Component);
const MALFORMED: Error = Error::Malformed(Field::Component);

/// A request, with its URL resolved.
pub(super) struct ComponentSource<'a, H: ?Sized> {
    pub(super) method: &'a str,
    pub(super) url: Option<UrlParts<'a>>,
    pub(super) headers: &'a H,
}

/// A component that a signature can cover. Two are equal if they name the same value in the same
/// form.
#[derive(Clone, Debug)]
pub(super) struct Component {
    /// As the signer wrote it, since the order of its parameters is signed.
    pub(super) identifier: Item,
    kind: ComponentKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum ComponentKind {
    Method,
    Url(UrlPart),
    Header(Name, HeaderForm),
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum UrlPart {
    TargetUri,
    Authority,
    Scheme,
    RequestTarget,
    Path,
    Query,
    Parameter(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum HeaderForm {
    Plain,
    Strict,
    Member(String),
    Bytes,
}

impl PartialEq for Component {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind
    }
}

impl Eq for Component {}

impl Component {
    /// Parses `text`: an unquoted name, followed by any parameters.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (name, parameters) = text.split_at(text.find(';').unwrap_or(text.len()));
        let quoted = format!("\"{}\"{parameters}", name.to_ascii_lowercase());
        Self::new(Parser::new(&quoted).parse().ok()?)
    }

    /// Returns `None` if `identifier` is not a request component, or has an unknown parameter.
    pub(super) fn new(identifier: Item) -> Option<Self> {
        let name = identifier.bare_item.as_string()?.as_str();
        let get_string =
            |key| Some(String::from(identifier.params.get(key)?.as_string()?.as_str()));
        let has_flag = |key| identifier.params.get(key) == Some(&BareItem::Boolean(true));
        let header = |form| {
            let parsed = Name::parse(name).ok()?;
            // Component names must be lower-case.
            if parsed.as_str() == name { Some(ComponentKind::Header(parsed, form)) } else { None }
        };
        let kind = match (name, identifier.params.len()) {
            ("@method", 0) => ComponentKind::Method,
            ("@target-uri", 0) => ComponentKind::Url(UrlPart::TargetUri),
            ("@authority", 0) => ComponentKind::Url(UrlPart::Authority),
            ("@scheme", 0) => ComponentKind::Url(UrlPart::Scheme),
            ("@request-target", 0) => ComponentKind::Url(UrlPart::RequestTarget),
            ("@path", 0) => ComponentKind::Url(UrlPart::Path),
            ("@query", 0) => ComponentKind::Url(UrlPart::Query),
            ("@query-param", 1) => ComponentKind::Url(UrlPart::Parameter(get_string("name")?)),
            (_, 0) => header(HeaderForm::Plain)?,
            (_, 1) if has_flag("sf") => header(HeaderForm::Strict)?,
            (_, 1) if has_flag("bs") => header(HeaderForm::Bytes)?,
            (_, 1) => header(HeaderForm::Member(get_string("key")?))?,
            (_, 2) if has_flag("sf") => header(HeaderForm::Member(get_string("key")?))?,
            _ => return None,
        };
        Some(Self { identifier, kind })
    }

    pub(super) fn name(&self) -> &str {
        self.identifier.bare_item.as_string().map_or("", |name| name.as_str())
    }

    /// Whether this component covers the whole of `header`.
    pub(super) fn is_header(&self, header: &Name) -> bool {
        matches!(&self.kind, ComponentKind::Header(name, HeaderForm::Plain | HeaderForm::Strict | HeaderForm::Bytes) if name == header)
    }

    /// Whether this component covers `member` of the dictionary `header`.
    pub(super) fn covers_member(&self, header: &Name, member: &str) -> bool {
        self.is_header(header)
            || matches!(&self.kind, ComponentKind::Header(name, HeaderForm::Member(key)) if name == header && key == member)
    }

    pub(super) fn compute_value(
        &self,
        source: &ComponentSource<'_, impl Headers + ?Sized>,
    ) -> Result<String, Error> {
        let value = match &self.kind {
            ComponentKind::Method => source.method.into(),
            ComponentKind::Url(part) => {
                part.compute_value(source.url.ok_or(Error::Missing(Field::Url))?)?
            }
            ComponentKind::Header(name, form) => form.compute_value(&HeaderLines::read(
                source.headers,
                name.as_str(),
                Field::Component,
            )?)?,
        };
        // A line break would let one value inject lines into the signature base.
        let is_printable = value.bytes().all(|byte| matches!(byte, b'\t' | b' '..=b'~'));
        if is_printable { Ok(value) } else { Err(MALFORMED) }
    }
}

impl UrlPart {
    fn compute_value(&self, mut url: UrlParts<'_>) -> Result<String, Error> {
        if url.path.is_empty() {
            url.path = "/";
        }
        Ok(match self {
            Self::TargetUri => url.to_segments().concat(),
            Self::Authority if url.port == url.default_port() => url.host.to_ascii_lowercase(),
            Self::Authority => url.host.to_ascii_lowercase() + url.port,
            Self::Scheme => url.scheme.to_ascii_lowercase(),
            Self::RequestTarget => [url.path, url.query].concat(),
            Self::Path => url.path.into(),
            Self::Query if url.query.is_empty() => "?".into(),
            Self::Query => url.query.into(),
            Self::Parameter(name) => find_query_parameter(&url, name)?,
        })
    }
}

/// Both name and value are decoded and encoded again, with a space as `%20`.
fn find_query_parameter(url: &UrlParts<'_>, encoded_name: &str) -> Result<String, Error> {
    let encode = |text: &str| {
        form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
    };
    let mut values = url.parse_query().filter(|(name, _)| encode(name) == encoded_name);
    match (values.next(), values.next()) {
        (Some((_, value)), None) => Ok(encode(&value)),
        (Some(_), Some(_)) => Err(MALFORMED),
        (None, _) => Err(MISSING),
    }
}

impl HeaderForm {
    fn compute_value(&self, header: &HeaderLines<'_>) -> Result<String, Error> {
        match self {
            Self::Plain => header.join_text(),
            // An item is written like a list of one, so these two cover all three types.
            Self::Strict => match Parser::new(&header.join_text()?).parse::<List>() {
                Ok(list) => Ok(list.serialize().unwrap_or_default()),
                Err(_) => Ok(header.parse_dictionary()?.serialize().unwrap_or_default()),
            },
            Self::Member(key) => {
                header.parse_dictionary()?.get(key.as_str()).map(field::serialize).ok_or(MISSING)
            }
            Self::Bytes => {
                let lines = header.lines.iter().map(|line| ListEntry::from(line.to_vec()));
                Ok(lines.collect::<List>().serialize().unwrap_or_default())
            }
        }
    }
}
