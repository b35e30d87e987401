//! Durations in Go's notation (`1h30m`, `1.5s`, `250us`), which flags, documents, `?timeout=` and CEL all use.

use std::time::Duration;

/// This error says why a text is not a duration.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a positive duration such as 100ms, 2s or 1m30s")]
pub struct Error(String);

const UNITS: [(&str, i128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("\u{b5}s", 1_000),
    ("\u{3bc}s", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

pub fn parse_positive(text: &str) -> Result<Duration, Error> {
    match parse_nanos(text) {
        Some(nanos) if nanos > 0 => Ok(Duration::from_nanos(nanos.unsigned_abs())),
        _ => Err(Error(text.to_owned())),
    }
}

/// Signed nanoseconds, or `None` if `text` is malformed or beyond about 292 years.
pub fn parse_nanos(text: &str) -> Option<i64> {
    let negative = text.starts_with('-');
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0i128;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_number(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_number).unwrap_or(tail.len()));
        let (_, size) = UNITS.iter().find(|(name, _)| *name == unit)?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
            return None;
        }
        let fraction = &fraction[..fraction.len().min(18)];
        let value = |digits: &str| if digits.is_empty() { Some(0) } else { digits.parse::<u64>().ok().map(i128::from) };
        total =
            total.checked_add(value(whole)? * size + value(fraction)? * size / 10i128.pow(fraction.len() as u32))?;
        rest = tail;
        if rest.is_empty() {
            return i64::try_from(if negative { -total } else { total }).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_fractions_and_signs_add_up() {
        for (text, nanos) in
            [("0", 0), ("1h30m", 5_400_000_000_000), ("1.5s", 1_500_000_000), ("-2ms", -2_000_000), (".5us", 500)]
        {
            assert_eq!(parse_nanos(text), Some(nanos), "{text}");
        }
    }

    #[test]
    fn malformed_and_huge_durations_are_refused() {
        for text in ["", "5", "s", "1d", "1..2s", "1s2", "3000000h", "1 s", "-"] {
            assert_eq!(parse_nanos(text), None, "{text}");
        }
        assert!(parse_positive("0s").is_err());
    }
}
