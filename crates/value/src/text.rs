//! Shortening and comparing text that comes from users.

/// The longest prefix of `text` that has at most `max` bytes and ends on a character.
pub fn truncate(text: &str, max: usize) -> &str {
    &text[..text.floor_char_boundary(max)]
}

/// `==`, without a call for the short texts that most names and values are. glibc's `memcmp` is slowest for the empty
/// `String` that names the core group, since it makes a masked load from a pointer to nowhere.
#[inline(always)]
pub fn is_same(a: &str, b: &str) -> bool {
    fn ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk::<N>() && a.last_chunk::<N>() == b.last_chunk::<N>()
    }
    let (a, b) = (a.as_bytes(), b.as_bytes());
    a.len() == b.len()
        && match a.len() {
            0..2 => ends::<1>(a, b),
            2..4 => ends::<2>(a, b),
            4..8 => ends::<4>(a, b),
            8..=16 => ends::<8>(a, b),
            _ => a == b,
        }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_difference_in_any_byte_of_a_text_is_seen() {
        for text in (0..40).map(|length| "a".repeat(length)) {
            assert!(super::is_same(&text, &text.clone()) && !super::is_same(&text, &format!("{text}a")));
            for at in 0..text.len() {
                assert!(!super::is_same(&text, &format!("{}b{}", &text[..at], &text[at + 1..])));
            }
        }
    }
}
