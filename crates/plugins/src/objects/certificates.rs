//! Signers, and the subjects of certificate requests.

use base64::Engine;
use tollgate_value::Value;
use x509_parser::asn1_rs::{Any, Class, Tag};
use x509_parser::pem::Pem;
use x509_parser::prelude::FromDer;

use super::Fields;
use crate::call::{Admission, Call};

/// The object identifiers 2.5.4.3 and 2.5.4.10.
const COMMON_NAME: &[u8] = &[0x55, 4, 3];
const ORGANIZATION: &[u8] = &[0x55, 4, 10];

/// The right may be for the signer, or for all of its domain.
pub fn may_act_for(call: &Call<'_>, verb: &str, signer: &str) -> Admission<bool> {
    let may =
        |name: &str| call.may(verb, ["certificates.k8s.io", "signers", ""], "", name).map(|decision| decision.allowed);
    Ok(may(signer)? || may(&format!("{}/*", signer.split('/').next().unwrap_or_default()))?)
}

/// A subject is the identity that a certificate request asks for.
#[derive(Default)]
pub struct Subject {
    pub common_name: String,
    pub organizations: Vec<String>,
}

/// The DER values that fill `bytes`.
fn members(mut bytes: &[u8]) -> Option<Vec<Any<'_>>> {
    let mut found = Vec::new();
    while !bytes.is_empty() {
        let (rest, member) = Any::from_der(bytes).ok()?;
        found.push(member);
        bytes = rest;
    }
    Some(found)
}

/// `None` for a value that Go, and so the signer, does not take for a string.
fn text(value: &Any<'_>) -> Option<String> {
    match value.tag() {
        _ if value.class() != Class::Universal || value.header.is_constructed() => None,
        Tag::BmpString => {
            let units: Vec<_> = value.data.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect();
            Some(String::from_utf16_lossy(units.strip_suffix(&[0]).unwrap_or(&units)))
        }
        Tag::Utf8String | Tag::PrintableString | Tag::NumericString | Tag::Ia5String | Tag::T61String => {
            Some(String::from_utf8_lossy(value.data).into_owned())
        }
        _ => None,
    }
}

/// x509-parser's reading of a name stops without an error at an empty set, and would miss what follows.
fn subject(request: &[u8]) -> Option<Subject> {
    let (_, signed) = Any::from_der(Any::from_der(request).ok()?.1.data).ok()?;
    let (after_version, _) = Any::from_der(signed.data).ok()?;
    let mut subject = Subject::default();
    for set in members(Any::from_der(after_version).ok()?.1.data)? {
        for attribute in members(set.data)? {
            let (rest, kind) = Any::from_der(attribute.data).ok()?;
            match (kind.data, text(&Any::from_der(rest).ok()?.1)) {
                (COMMON_NAME, Some(text)) => subject.common_name = text,
                (ORGANIZATION, Some(text)) => subject.organizations.push(text),
                _ => {}
            }
        }
    }
    Some(subject)
}

/// One for each PEM block of a CertificateSigningRequest. A signer takes the first that it can read, which need not be the
/// first that can be read here, so all must pass.
pub fn subjects(request: Value<'_>) -> Result<Vec<Subject>, &'static str> {
    const NO_BLOCK: &str = "PEM block type must be CERTIFICATE REQUEST";
    let pem =
        base64::engine::general_purpose::STANDARD.decode(request.get("spec").text("request")).or(Err(NO_BLOCK))?;
    let mut subjects = Vec::new();
    for block in Pem::iter_from_buffer(&pem) {
        let block = block.or(Err(NO_BLOCK))?;
        subjects.push(subject(&block.contents).ok_or("it is not a PKCS#10 request")?);
    }
    let blocks = pem.windows(11).filter(|window| window == b"-----BEGIN ").count();
    if subjects.is_empty() || subjects.len() != blocks { Err(NO_BLOCK) } else { Ok(subjects) }
}
