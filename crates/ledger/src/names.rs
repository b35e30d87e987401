//! The form in which a request's text is stored. No text that a request supplies is stored at a length of its choosing.

use std::borrow::Cow;

use sha2::{Digest, Sha256};

/// The length in bytes of a shortened name. A name below this length is stored as it is.
pub const SHORTENED_BYTES: usize = 1024;
/// A Kubernetes uid has 36 bytes.
const MAX_UID_BYTES: usize = 64;

/// The name under which the ledger keeps an object. A long name keeps its start, and ends in a digest of the whole.
///
/// Names that are exactly as long as a shortened one are shortened too, so that no two objects share an entry.
pub fn stored_name(object: &str) -> Cow<'_, str> {
    if object.len() < SHORTENED_BYTES {
        return object.into();
    }
    let digest = digest(object.as_bytes());
    let start = &object[..object.floor_char_boundary(SHORTENED_BYTES - digest.len())];
    [start, &"-".repeat(SHORTENED_BYTES - start.len() - digest.len()), &digest].concat().into()
}

pub(crate) fn stored_uid(uid: &str) -> Cow<'_, str> {
    if uid.len() <= MAX_UID_BYTES { uid.into() } else { digest(uid.as_bytes()).into() }
}

/// 128 bits of SHA-256, so that nobody can choose a text that shares another's counter.
pub(crate) fn digest(bytes: &[u8]) -> String {
    let first = Sha256::digest(bytes).into_iter().take(16).fold(0u128, |number, byte| number << 8 | u128::from(byte));
    format!("{first:032x}")
}

/// This names the counters of one partition, or of one owner of keys.
pub(crate) struct Counters {
    suffix: String,
    is_exclusive: bool,
}

impl Counters {
    pub fn new(partition: &str, is_exclusive: bool) -> Self {
        let is_named = is_exclusive || !partition.is_empty();
        Self {
            suffix: if is_named { format!("@{}", digest(partition.as_bytes())) } else { String::new() },
            is_exclusive,
        }
    }

    pub fn field(&self, name: &str) -> String {
        match self.is_exclusive {
            true => ["k:", &digest(name.as_bytes()), &self.suffix].concat(),
            false => ["u:", name, &self.suffix].concat(),
        }
    }

    pub fn suffix_length(&self) -> usize {
        self.suffix.len()
    }

    /// For the counter of a key under one owner, gives its counter under all owners.
    pub fn of_all_owners(field: &str) -> Option<&str> {
        field.split_once('@').map(|(key, _)| key).filter(|key| key.starts_with("k:"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_are_shortened_to_one_length_and_stay_apart() {
        let short = "x".repeat(SHORTENED_BYTES - 1);
        assert_eq!(stored_name(&short), short);
        for start in ["", "a", "ab"] {
            let [first, second] = ["1", "2"].map(|end| [start, &"語".repeat(5000), end].concat());
            let shortened = stored_name(&first);
            assert_eq!(shortened.len(), SHORTENED_BYTES);
            assert_ne!(shortened, stored_name(&second));
            assert_ne!(shortened, stored_name(&shortened));
        }
    }
}
