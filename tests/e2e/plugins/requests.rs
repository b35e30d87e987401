//! Certificate requests, with subjects that no library would write.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{PublicKeyData, SigningKey};

use super::*;

pub const COMMON_NAME: u8 = 3;
pub const ORGANIZATION: u8 = 10;
pub const UTF8: u8 = 12;
pub const OCTETS: u8 = 4;
pub const EMPTY_SET: &[u8] = &[0x31, 0];

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let length = match u16::try_from(body.len()).unwrap().to_be_bytes() {
        [0, short @ ..128] => vec![short],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [&[tag][..], &length, &body].concat()
}

/// One part of a subject.
pub fn attribute(kind: u8, tag: u8, text: &str) -> Vec<u8> {
    der(0x31, &[&der(0x30, &[&[6, 3, 0x55, 4, kind], &der(tag, &[text.as_bytes()])])])
}

pub fn request_for(name: &str, signer: &str, subject: &[&[u8]]) -> Value {
    const ECDSA_WITH_SHA256: &[u8] = &[0x30, 10, 6, 8, 0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2];
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let signed = der(0x30, &[&[2, 1, 0], &der(0x30, subject), &key.subject_public_key_info(), &[0xa0, 0]]);
    let request = der(0x30, &[&signed, ECDSA_WITH_SHA256, &der(3, &[&[0], &key.sign(&signed).unwrap()])]);
    let pem = format!(
        "-----BEGIN CERTIFICATE REQUEST-----\n{}\n-----END CERTIFICATE REQUEST-----\n",
        STANDARD.encode(request)
    );
    let spec = json!({"signerName": signer, "usages": ["client auth"], "request": STANDARD.encode(pem)});
    object("certificates.k8s.io/v1", "CertificateSigningRequest", name, json!({"spec": spec}))
}

pub fn signing_request(name: &str, signer: &str, [common_name, organization]: [&str; 2]) -> Value {
    request_for(
        name,
        signer,
        &[&attribute(COMMON_NAME, UTF8, common_name), &attribute(ORGANIZATION, UTF8, organization)],
    )
}
