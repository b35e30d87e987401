//! Bounding text that comes from users.

/// The longest prefix of `text` that has at most `max` bytes and ends on a character.
pub fn truncate(text: &str, max: usize) -> &str {
    &text[..text.floor_char_boundary(max)]
}
