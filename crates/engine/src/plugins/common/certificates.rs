//! Signers, and the subjects of certificate requests.

use base64::Engine;
use tollgate_cel::Value;
use x509_parser::asn1_rs::Tag;
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::pem::Pem;
use x509_parser::prelude::FromDer;
use x509_parser::x509::AttributeTypeAndValue;

use super::Fields;
use crate::plugins::call::{Call, Ruling};

/// The right may be for the signer, or for all of its domain.
pub fn may_act_for(call: &Call<'_>, verb: &str, signer: &str) -> Ruling<bool> {
    let may =
        |name: &str| call.may(verb, ["certificates.k8s.io", "signers", ""], "", name).map(|decision| decision.allowed);
    Ok(may(signer)? || may(&format!("{}/*", signer.split('/').next().unwrap_or_default()))?)
}

#[derive(Default)]
pub struct Subject {
    pub common_name: String,
    pub organizations: Vec<String>,
}

fn text(attribute: &AttributeTypeAndValue<'_>) -> String {
    let bytes = attribute.as_slice();
    if attribute.attr_value().tag() != Tag::BmpString {
        return String::from_utf8_lossy(bytes).into_owned();
    }
    let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect();
    String::from_utf16_lossy(&units).trim_end_matches('\0').to_owned()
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
        let (_, parsed) = X509CertificationRequest::from_der(&block.contents).or(Err("it is not a PKCS#10 request"))?;
        let name = &parsed.certification_request_info.subject;
        let common_name = name.iter_common_name().last().map(text).unwrap_or_default();
        subjects.push(Subject { common_name, organizations: name.iter_organization().map(text).collect() });
    }
    let blocks = pem.windows(11).filter(|window| window == b"-----BEGIN ").count();
    if subjects.is_empty() || subjects.len() != blocks { Err(NO_BLOCK) } else { Ok(subjects) }
}
