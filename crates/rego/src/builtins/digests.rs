//! Hashes, UUIDs and random numbers.

use hmac::{EagerHash, Hmac, KeyInit, Mac};
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};
use tollgate_value::Value::{self, Int};
use uuid::{Uuid, Variant};

use super::{Answer, Builtin, Operands, OrUndefined, builtin};
use crate::values::{Heap, Outcome, as_int};

/// UUIDs count steps of 100 ns from 1582, and this many of them came before 1970.
const UUID_EPOCH: i64 = 122_192_928_000_000_000;

pub(super) const ALL: &[Builtin] = &[
    builtin("crypto.md5", hash::<Md5>),
    builtin("crypto.sha1", hash::<Sha1>),
    builtin("crypto.sha256", hash::<Sha256>),
    builtin("crypto.hmac.md5", keyed_hash::<Md5>),
    builtin("crypto.hmac.sha1", keyed_hash::<Sha1>),
    builtin("crypto.hmac.sha256", keyed_hash::<Sha256>),
    builtin("crypto.hmac.sha512", keyed_hash::<Sha512>),
    builtin("crypto.hmac.equal", |heap, [a, b, ..]| Ok(Value::Bool(is_same(heap.bytes_of(a)?, heap.bytes_of(b)?)))),
    builtin("rand.intn", |heap, [key, limit, ..]| {
        let (limit, bits) = (as_int(limit)?.unsigned_abs(), u128::from_le_bytes(random(heap, key)?));
        Ok(Int(bits.checked_rem(limit.into()).unwrap_or(0) as i64))
    }),
    builtin("uuid.rfc4122", |heap, [key, ..]| {
        let uuid = uuid::Builder::from_random_bytes(random(heap, key)?).into_uuid();
        heap.string(&uuid.to_string())
    }),
    builtin("uuid.parse", |heap, [text, ..]| heap.text(text).and_then(|text| parse_uuid(heap, text))),
];

/// Compares in a time that does not depend on the contents.
pub(super) fn is_same(a: &[u8], b: &[u8]) -> bool {
    subtle::ConstantTimeEq::ct_eq(a, b).into()
}

fn hash<'a, D: Digest>(heap: &mut Heap<'a>, [text, ..]: &Operands<'a>) -> Answer<'a> {
    let bytes = heap.bytes_of(text)?;
    heap.work(32 + bytes.len() / 4)?;
    heap.string(&hex::encode(D::digest(bytes)))
}

pub(super) fn hmac<D: EagerHash>(key: &[u8], message: &[u8]) -> Outcome<Vec<u8>> {
    Ok(Hmac::<D>::new_from_slice(key).or_undefined()?.chain_update(message).finalize().into_bytes().to_vec())
}

fn keyed_hash<'a, D: EagerHash>(heap: &mut Heap<'a>, [text, key, ..]: &Operands<'a>) -> Answer<'a> {
    let (bytes, key) = (heap.bytes_of(text)?, heap.bytes_of(key)?);
    heap.work(128 + (bytes.len() + key.len()) / 4)?;
    heap.string(&hex::encode(hmac::<D>(key, bytes)?))
}

/// The bytes are the same for one key during an evaluation.
fn random<'a>(heap: &mut Heap<'a>, key: &Value<'a>) -> Outcome<[u8; 16]> {
    let (_, seed) = heap.moment();
    hmac::<Sha256>(&seed.to_le_bytes(), heap.bytes_of(key)?)?.first_chunk().copied().or_undefined()
}

fn parse_uuid<'a>(heap: &mut Heap<'a>, text: &str) -> Answer<'a> {
    // Go takes any two characters for the braces around a UUID.
    let inner = if text.len() == 38 { text.as_bytes().get(1..37) } else { None };
    let uuid = Uuid::try_parse_ascii(&inner.unwrap_or(text.as_bytes()).to_ascii_lowercase()).or_undefined()?;
    let ((low, middle, high, rest), version) = (uuid.as_fields(), uuid.get_version_num());
    let variant = match uuid.get_variant() {
        Variant::NCS => "Reserved",
        Variant::RFC4122 => "RFC4122",
        Variant::Microsoft => "Microsoft",
        _ => "Future",
    };
    let mut fields = vec![("version", super::size(version)), ("variant", Value::String(variant))];
    if version == 1 || version == 2 {
        let ticks = i64::from(high & 0xfff) << 48 | i64::from(middle) << 32 | i64::from(low);
        let node = Vec::from_iter(rest[2..].iter().map(|byte| format!("{byte:02x}"))).join("-");
        let cast = ["global:unicast", "global:multicast", "local:unicast", "local:multicast"][usize::from(rest[2] & 3)];
        fields.extend([
            ("time", Int((ticks - UUID_EPOCH).wrapping_mul(100))),
            ("clocksequence", Int((u16::from_be_bytes([rest[0], rest[1]]) & 0x3fff).into())),
            ("nodeid", heap.string(&node)?),
            ("macvariables", Value::String(cast)),
        ]);
    }
    if version == 2 {
        let domain = ["Person", "Group", "Org"]
            .get(usize::from(rest[1]))
            .map_or(format!("Domain{}", rest[1]), |it| (*it).into());
        fields.extend([("id", Int(low.into())), ("domain", heap.string(&domain)?)]);
    }
    heap.record(fields)
}
