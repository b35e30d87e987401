//! A text that is known at compile time, such as a field's name, prepared for comparing.

/// Up to this length, a text is told by its ends alone.
const SHORT: usize = 16;

/// A name is a text that is known at compile time, prepared so that it is quick to compare.
#[derive(Clone, Copy)]
pub struct Name<Text = Box<str>> {
    ends: [u64; 2],
    text: Text,
}

/// The first and the last bytes, which overlap in a short text.
#[inline(always)]
fn ends(text: &str) -> [u64; 2] {
    let bytes = text.as_bytes();
    if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        [u64::from_ne_bytes(*first), u64::from_ne_bytes(*last)]
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        [u32::from_ne_bytes(*first).into(), u32::from_ne_bytes(*last).into()]
    } else {
        [bytes.iter().fold(0, |all, byte| all << 8 | u64::from(*byte)), 0]
    }
}

impl Name {
    pub fn new(text: &str) -> Self {
        Self { ends: ends(text), text: text.into() }
    }
}

impl<'a> From<&'a str> for Name<&'a str> {
    fn from(text: &'a str) -> Self {
        Self { ends: ends(text), text }
    }
}

impl<Text: std::ops::Deref<Target = str>> Name<Text> {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    #[inline(always)]
    pub fn is(&self, other: &str) -> bool {
        other.len() == self.text.len() && ends(other) == self.ends && (other.len() <= SHORT || *other == *self.text)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_is_no_text_but_its_own() {
        for text in (0..40).map(|length| "a".repeat(length)) {
            let name = super::Name::new(&text);
            let changed = (0..text.len()).map(|at| format!("{}b{}", &text[..at], &text[at + 1..]));
            assert!(name.is(&text) && !changed.chain([format!("{text}a")]).any(|other| name.is(&other)), "{text}");
        }
    }
}
