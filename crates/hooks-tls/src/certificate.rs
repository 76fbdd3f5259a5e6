//! The fields of an X.509 certificate (RFC 5280, 4.1) that webpki does not expose.
//!
//! The `der` crate decodes and encodes every value. Fields keep their original bytes, so a
//! certificate that is encoded again differs only in what was changed.

use std::net::IpAddr;
use std::time::Duration;

use der::asn1::{AnyRef, BitStringRef, GeneralizedTime, ObjectIdentifier, UtcTime};
use der::{Decode, Encode, ErrorKind, Reader, SliceReader, Tag, TagNumber, Tagged};

pub(crate) const KEY_USAGE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.15");
pub(crate) const SUBJECT_ALT_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.17");
pub(crate) const BASIC_CONSTRAINTS: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.19");
pub(crate) const EXTENDED_KEY_USAGE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.37");
pub(crate) const NETSCAPE_CERT_TYPE: ObjectIdentifier =
    ObjectIdentifier::new_unwrap("2.16.840.1.113730.1.1");
const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");
const RSA_PSS: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.10");
const SERVER_AUTH: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.1");

const VERSION_TAG: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(0) };
const EXTENSIONS_TAG: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(3) };
const DNS_NAME_TAG: Tag = Tag::ContextSpecific { constructed: false, number: TagNumber(2) };
const IP_ADDRESS_TAG: Tag = Tag::ContextSpecific { constructed: false, number: TagNumber(7) };

/// The value of the version field in a version 3 certificate.
const VERSION_3: u8 = 2;

/// A certificate of version 1 or 3, split into its fields.
#[derive(Clone)]
pub(crate) struct Certificate<'a> {
    /// The `TBSCertificate`: the part that the issuer signed.
    pub(crate) signed_part: AnyRef<'a>,
    pub(crate) is_version_1: bool,
    serial_number: AnyRef<'a>,
    inner_signature_algorithm: AnyRef<'a>,
    issuer: AnyRef<'a>,
    validity: AnyRef<'a>,
    subject: AnyRef<'a>,
    pub(crate) public_key_info: AnyRef<'a>,
    pub(crate) extensions: Vec<Extension<'a>>,
    signature_algorithm: AnyRef<'a>,
    signature: AnyRef<'a>,
}

#[derive(Clone, Copy)]
pub(crate) struct Extension<'a> {
    /// The encoded object identifier. It is not decoded, because `der` limits the size of an arc.
    pub(crate) id: &'a [u8],
    pub(crate) is_critical: bool,
    pub(crate) value: &'a [u8],
}

#[derive(Clone, Copy)]
pub(crate) struct BasicConstraints {
    pub(crate) is_ca: bool,
    pub(crate) max_intermediate_count: Option<u32>,
}

/// An entry of `subjectAltName` that can name a server.
#[derive(Clone, Copy)]
pub(crate) enum AltName<'a> {
    Dns(&'a [u8]),
    Address(IpAddr),
}

impl<'a> Certificate<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> der::Result<Self> {
        let [signed_part, signature_algorithm, signature] =
            decode_fields(AnyRef::from_der(bytes)?)?;
        let fields: Vec<AnyRef<'_>> = signed_part.decode_as()?;
        let (is_version_1, fields) = match fields.split_first() {
            Some((version, rest)) if version.tag() == VERSION_TAG => {
                if u8::from_der(version.value())? != VERSION_3 {
                    return Err(VERSION_TAG.value_error().into());
                }
                (false, rest)
            }
            _ => (true, &fields[..]),
        };
        let (&required, optional) = fields.split_first_chunk().ok_or(ErrorKind::Failed)?;
        let [serial_number, inner_signature_algorithm, issuer, validity, subject, public_key_info] =
            required;
        let extensions = match optional {
            [] => Vec::new(),
            [list] if list.tag() == EXTENSIONS_TAG && !is_version_1 => {
                let list = Vec::<AnyRef<'_>>::from_der(list.value())?;
                list.into_iter().map(Extension::parse).collect::<der::Result<_>>()?
            }
            _ => return Err(ErrorKind::Failed.into()),
        };
        Ok(Self {
            signed_part,
            is_version_1,
            serial_number,
            inner_signature_algorithm,
            issuer,
            validity,
            subject,
            public_key_info,
            extensions,
            signature_algorithm,
            signature,
        })
    }

    /// Encodes the fields as a version 3 `TBSCertificate`.
    pub(crate) fn encode_signed_part(&self) -> der::Result<Vec<u8>> {
        let version = VERSION_3.to_der()?;
        let extensions = self.extensions.iter().map(Extension::encode);
        let extensions = encode_sequence(&extensions.collect::<der::Result<Vec<_>>>()?)?;
        let fields = [
            AnyRef::new(VERSION_TAG, &version)?,
            self.serial_number,
            self.inner_signature_algorithm,
            self.issuer,
            self.validity,
            self.subject,
            self.public_key_info,
            AnyRef::new(EXTENSIONS_TAG, &extensions)?,
        ];
        fields.to_der()
    }

    /// Encodes a certificate that has `signed_part` and this certificate's signature.
    pub(crate) fn encode_with(&self, signed_part: &[u8]) -> der::Result<Vec<u8>> {
        [AnyRef::from_der(signed_part)?, self.signature_algorithm, self.signature].to_der()
    }

    /// Returns the identifier that determines the hash function of the issuer's signature.
    pub(crate) fn read_signature_hash_id(&self) -> der::Result<ObjectIdentifier> {
        let read_fields = |algorithm: AnyRef<'a>| algorithm.decode_as::<Vec<AnyRef<'a>>>();
        let fields = read_fields(self.signature_algorithm)?;
        let id = fields.first().ok_or(ErrorKind::Failed)?.decode_as()?;
        if id != RSA_PSS {
            return Ok(id);
        }
        let parameters = *fields.get(1).ok_or(ErrorKind::Failed)?;
        // The first parameter of RSA-PSS is its hash function (RFC 4055, 3.1).
        let hash = *read_fields(parameters)?.first().ok_or(ErrorKind::Failed)?;
        read_fields(AnyRef::from_der(hash.value())?)?.first().ok_or(ErrorKind::Failed)?.decode_as()
    }

    pub(crate) fn is_self_issued(&self) -> bool {
        self.issuer == self.subject
    }

    /// Returns `notBefore` and `notAfter` as Unix times. `der` decodes no date before 1970, and some
    /// generators leave `notBefore` at the year 1, so that becomes the epoch.
    pub(crate) fn read_validity(&self) -> der::Result<[Duration; 2]> {
        let decode_time = |time: AnyRef<'_>| match time.tag() {
            Tag::UtcTime => time.decode_as::<UtcTime>().map(|time| time.to_unix_duration()),
            _ => time.decode_as::<GeneralizedTime>().map(|time| time.to_unix_duration()),
        };
        let [not_before, not_after] = decode_fields(self.validity)?;
        Ok([decode_time(not_before).unwrap_or_default(), decode_time(not_after)?])
    }

    /// Returns the subject's common names in order, as encoded. Only an ASCII one can match a host.
    pub(crate) fn read_common_names(&self) -> der::Result<Vec<&'a [u8]>> {
        let mut names = Vec::new();
        for attributes in self.subject.decode_as::<Vec<AnyRef<'_>>>()? {
            let mut reader = SliceReader::new(attributes.value())?;
            while !reader.is_finished() {
                let mut attribute = SliceReader::new(AnyRef::decode(&mut reader)?.value())?;
                if AnyRef::decode(&mut attribute)?.value() == COMMON_NAME.as_bytes() {
                    let name = AnyRef::decode(&mut attribute)?;
                    // The bytes of UTF-16 text could spell another name in ASCII.
                    names.push(if name.tag() == Tag::BmpString { &[] } else { name.value() });
                }
            }
        }
        Ok(names)
    }

    pub(crate) fn read_alt_names(&self) -> der::Result<Vec<AltName<'a>>> {
        let entries = self.read_list(SUBJECT_ALT_NAME)?;
        entries.into_iter().filter_map(|entry| AltName::parse(entry).transpose()).collect()
    }

    /// Encodes the value of `subjectAltName` with `name` as an additional entry.
    pub(crate) fn encode_alt_names_with(&self, name: AltName<'_>) -> der::Result<Vec<u8>> {
        let (tag, value) = match name {
            AltName::Dns(name) => (DNS_NAME_TAG, name.to_vec()),
            AltName::Address(IpAddr::V4(address)) => (IP_ADDRESS_TAG, address.octets().to_vec()),
            AltName::Address(IpAddr::V6(address)) => (IP_ADDRESS_TAG, address.octets().to_vec()),
        };
        let mut entries = self.read_list(SUBJECT_ALT_NAME)?;
        entries.push(AnyRef::new(tag, &value)?);
        entries.to_der()
    }

    pub(crate) fn read_basic_constraints(&self) -> der::Result<Option<BasicConstraints>> {
        let Some(value) = self.find_extension(BASIC_CONSTRAINTS)? else { return Ok(None) };
        AnyRef::from_der(value)?.sequence(|reader| {
            let is_ca = Option::<bool>::decode(reader)?.unwrap_or(false);
            Ok(Some(BasicConstraints { is_ca, max_intermediate_count: reader.decode()? }))
        })
    }

    /// Whether the bit string extension `id` is absent, or has one of the bits at `indexes` set.
    pub(crate) fn permits_any(&self, id: ObjectIdentifier, indexes: &[usize]) -> der::Result<bool> {
        let Some(value) = self.find_extension(id)? else { return Ok(true) };
        let bits = BitStringRef::from_der(value)?;
        Ok(indexes.iter().any(|&index| bits.get(index) == Some(true)))
    }

    /// Whether `extendedKeyUsage` is absent, or includes `serverAuth`.
    pub(crate) fn permits_server_auth(&self) -> der::Result<bool> {
        let purposes = self.read_list(EXTENDED_KEY_USAGE)?;
        Ok(self.find_extension(EXTENDED_KEY_USAGE)?.is_none()
            || purposes.iter().any(|purpose| purpose.value() == SERVER_AUTH.as_bytes()))
    }

    /// Returns the value of the extension `id`. A repeated extension is ambiguous, so it is an error.
    pub(crate) fn find_extension(&self, id: ObjectIdentifier) -> der::Result<Option<&'a [u8]>> {
        let mut matches = self.extensions.iter().filter(|extension| extension.id == id.as_bytes());
        match (matches.next(), matches.next()) {
            (first, None) => Ok(first.map(|extension| extension.value)),
            _ => Err(ErrorKind::Failed.into()),
        }
    }

    pub(crate) fn remove_extension(&mut self, id: ObjectIdentifier) {
        self.extensions.retain(|extension| extension.id != id.as_bytes());
    }

    /// Returns the elements of the `SEQUENCE OF` extension `id`, or none if it is absent.
    fn read_list(&self, id: ObjectIdentifier) -> der::Result<Vec<AnyRef<'a>>> {
        self.find_extension(id)?.map_or(Ok(Vec::new()), Vec::from_der)
    }
}

impl<'a> Extension<'a> {
    fn parse(extension: AnyRef<'a>) -> der::Result<Self> {
        extension.sequence(|reader| {
            let id = AnyRef::decode(reader)?;
            id.tag().assert_eq(Tag::ObjectIdentifier)?;
            let is_critical = Option::<bool>::decode(reader)?.unwrap_or(false);
            let value = AnyRef::decode(reader)?;
            value.tag().assert_eq(Tag::OctetString)?;
            Ok(Self { id: id.value(), is_critical, value: value.value() })
        })
    }

    fn encode(&self) -> der::Result<Vec<u8>> {
        let mut fields = vec![AnyRef::new(Tag::ObjectIdentifier, self.id)?.to_der()?];
        if self.is_critical {
            fields.push(true.to_der()?);
        }
        fields.push(AnyRef::new(Tag::OctetString, self.value)?.to_der()?);
        encode_sequence(&fields)
    }
}

impl<'a> AltName<'a> {
    /// Returns `None` for another kind of entry, such as an email address.
    fn parse(entry: AnyRef<'a>) -> der::Result<Option<Self>> {
        let value = entry.value();
        match entry.tag() {
            DNS_NAME_TAG => Ok(Some(Self::Dns(value))),
            IP_ADDRESS_TAG => {
                let ipv4 = <[u8; 4]>::try_from(value).map(IpAddr::from);
                let address = ipv4.or_else(|_| <[u8; 16]>::try_from(value).map(IpAddr::from));
                Ok(Some(Self::Address(address.map_err(|_| IP_ADDRESS_TAG.length_error())?)))
            }
            _ => Ok(None),
        }
    }
}

fn decode_fields<const COUNT: usize>(sequence: AnyRef<'_>) -> der::Result<[AnyRef<'_>; COUNT]> {
    let fields: Vec<AnyRef<'_>> = sequence.decode_as()?;
    fields.try_into().map_err(|_| ErrorKind::Failed.into())
}

fn encode_sequence(encoded_elements: &[Vec<u8>]) -> der::Result<Vec<u8>> {
    AnyRef::new(Tag::Sequence, &encoded_elements.concat())?.to_der()
}
