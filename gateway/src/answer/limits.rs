//! kube-apiserver silently drops warnings and audit annotations that break its rules. These are made to fit instead.

use std::collections::BTreeMap;

use tollgate_proto::Annotation;
use tollgate_value::text::truncate;
use twox_hash::XxHash3_64;

/// In characters. Past the total, every warning is cut to the short length.
const WARNINGS_TOTAL: usize = 4096;
const SHORT_WARNING: usize = 256;
const MAX_KEY: usize = 63;
const MAX_ANNOTATIONS: usize = 100;
const MAX_VALUE_BYTES: usize = 10 << 10;

pub(super) fn warnings(written: &[String]) -> Vec<String> {
    let clean = |text: &str, limit| {
        let characters = text.trim().chars().take(limit).map(|c| if c.is_control() { ' ' } else { c });
        characters.collect::<String>().trim().to_owned()
    };
    // Returns the warnings that fit the total, and whether all did.
    let fit = |limit| {
        let (mut kept, mut total) = (Vec::new(), 0);
        for warning in written.iter().map(|text| clean(text, limit)).filter(|text| !text.is_empty()) {
            if !kept.contains(&warning) {
                total += warning.chars().count();
                if total > WARNINGS_TOTAL {
                    return (kept, false);
                }
                kept.push(warning);
            }
        }
        (kept, true)
    };
    match fit(WARNINGS_TOTAL + 1) {
        (whole, true) => whole,
        _ => fit(SHORT_WARNING).0,
    }
}

pub(super) fn annotations<'a>(written: impl Iterator<Item = &'a Annotation>) -> BTreeMap<String, String> {
    let mut values = BTreeMap::<String, Vec<&str>>::new();
    for Annotation { key: written, value } in written {
        let key = key(written);
        if values.len() < MAX_ANNOTATIONS || values.contains_key(&key) {
            let values = values.entry(key).or_default();
            if values.len() < MAX_ANNOTATIONS && !values.contains(&value.as_str()) {
                values.push(value);
            }
        }
    }
    values.into_iter().map(|(key, values)| (key, truncate(&values.join(", "), MAX_VALUE_BYTES).to_owned())).collect()
}

/// A key that does not fit keeps what it can of its text, and gets a hash of all of it so that it stays distinct.
fn key(written: &str) -> String {
    let edge = |c: char| c.is_ascii_alphanumeric();
    let inner = |c: char| edge(c) || "._-".contains(c);
    if written.len() <= MAX_KEY && written.starts_with(edge) && written.ends_with(edge) && written.chars().all(inner) {
        return written.to_owned();
    }
    let readable = written.chars().skip_while(|c| !edge(*c)).take(MAX_KEY - 9).map(|c| if inner(c) { c } else { '_' });
    let readable: String = readable.collect();
    format!(
        "{readable}{}{:08x}",
        if readable.is_empty() { "" } else { "-" },
        XxHash3_64::oneshot(written.as_bytes()) as u32
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_lose_control_characters_blanks_and_repeats() {
        let written = ["a\nb\tc", " ", "a b c", "\u{85}d"].map(String::from);
        assert_eq!(warnings(&written), ["a b c", "d"]);
    }

    #[test]
    fn long_warnings_are_cut_only_when_the_total_is_too_large() {
        let written: Vec<_> = (0..30).map(|i| format!("{i:é<1000}")).collect();
        assert_eq!(warnings(&written[..4]), written[..4]);
        let cut = warnings(&written);
        assert_eq!(cut.len(), 16);
        assert!(cut.iter().all(|warning| warning.chars().count() == 256));
    }

    #[test]
    fn every_key_becomes_a_distinct_valid_one() {
        let long = "p".repeat(80);
        let keys = ["fine_key", "a/b", "a_b", "", "-é-", &format!("{long}_one"), &format!("{long}_two")].map(key);
        assert_eq!(keys[0], "fine_key");
        assert!(keys.iter().all(|fitted| key(fitted) == *fitted), "{keys:?}");
        assert_eq!(keys.iter().collect::<std::collections::BTreeSet<_>>().len(), keys.len());
    }

    #[test]
    fn distinct_values_of_one_key_are_joined() {
        let written = ["x", "y", "x"].map(|value| Annotation { key: "k".into(), value: value.into() });
        assert_eq!(annotations(written.iter())["k"], "x, y");
    }
}
