//! Public keys, and checking a signature with one.

use p256::ecdsa::signature::hazmat::PrehashVerifier;
use rsa::{BoxedUint, Pkcs1v15Sign, Pss};
use serde_json::{Value as Json, json};
use sha2::digest::const_oid::AssociatedOid;
use sha2::digest::{Digest, FixedOutputReset};
use x509_parser::x509::SubjectPublicKeyInfo;

use super::{base64, unsigned};

/// Checking a signature with a larger RSA key could not be interrupted in time.
const MAX_RSA_BITS: usize = 16_384;

#[derive(Clone, PartialEq)]
pub(super) enum PublicKey {
    Rsa {
        modulus: Vec<u8>,
        exponent: Vec<u8>,
    },
    /// This is an uncompressed point, whose length tells its curve.
    Ecdsa(Vec<u8>),
    Ed25519(Vec<u8>),
    Other,
}

impl PublicKey {
    pub fn rsa(modulus: &[u8], exponent: &[u8]) -> Self {
        let [modulus, exponent] =
            [modulus, exponent].map(|bytes| bytes.iter().copied().skip_while(|it| *it == 0).collect());
        Self::Rsa { modulus, exponent }
    }

    pub fn of(info: &SubjectPublicKeyInfo<'_>) -> Self {
        match info.parsed() {
            Ok(x509_parser::public_key::PublicKey::RSA(key)) => Self::rsa(key.modulus, key.exponent),
            Ok(x509_parser::public_key::PublicKey::EC(point)) => Self::Ecdsa(point.data().into()),
            _ if info.algorithm.algorithm.to_id_string() == "1.3.101.112" => {
                Self::Ed25519(info.subject_public_key.data.to_vec())
            }
            _ => Self::Other,
        }
    }

    /// Gives Go's number for the algorithm, and the key as Go writes it.
    pub fn describe(&self) -> (u8, Json) {
        match self {
            Self::Rsa { modulus, exponent } => (1, json!({"N": unsigned(modulus), "E": unsigned(exponent)})),
            Self::Ecdsa(point) => {
                (3, json!({"Curve": {}, "X": unsigned(coordinates(point).0), "Y": unsigned(coordinates(point).1)}))
            }
            Self::Ed25519(bytes) => (4, base64(bytes)),
            Self::Other => (0, Json::Null),
        }
    }

    /// `family` is how the name of a JWT's algorithm starts: `RS`, `PS`, `ES` or `Ed`.
    pub fn verifies<D: Digest + FixedOutputReset + AssociatedOid>(
        &self,
        family: &str,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        let hash = D::digest(message);
        macro_rules! on_curve {
            ($curve:ident, $point:expr) => {
                $curve::ecdsa::VerifyingKey::from_sec1_bytes($point)
                    .and_then(|key| key.verify_prehash(&hash, &$curve::ecdsa::Signature::from_slice(signature)?))
                    .is_ok()
            };
        }
        match (self, family) {
            (Self::Rsa { modulus, exponent }, "RS" | "PS")
                if 8 * modulus.len() <= MAX_RSA_BITS && exponent.len() <= 4 =>
            {
                let [modulus, exponent] = [modulus, exponent].map(|bytes| BoxedUint::from_be_slice_vartime(bytes));
                rsa::PublicKey::new_with_size_limits(modulus, exponent, 1024..=MAX_RSA_BITS).is_ok_and(|key| {
                    match family {
                        "RS" => key.verify(Pkcs1v15Sign::new::<D>(), &hash, signature).is_ok(),
                        _ => key.verify(Pss::<D> { salt_len: None, ..Pss::new() }, &hash, signature).is_ok(),
                    }
                })
            }
            (Self::Ecdsa(point), "ES") => on_curve!(p256, point) || on_curve!(p384, point) || on_curve!(p521, point),
            (Self::Ed25519(key), "Ed") => ring::signature::UnparsedPublicKey::new(&ring::signature::ED25519, key)
                .verify(message, signature)
                .is_ok(),
            _ => false,
        }
    }
}

pub(super) fn coordinates(point: &[u8]) -> (&[u8], &[u8]) {
    let both = point.get(1..).unwrap_or_default();
    both.split_at(both.len() / 2)
}
