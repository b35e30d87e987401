//! Finding the numbers in a text that a float would round. OPA keeps their digits, so rounding could turn a comparison
//! with a limit the other way.

/// Gives the digits of a decimal number, without its exponent and without the zeros at either end.
fn digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['+', '-', '.'], "").trim_matches('0').to_owned()
}

/// Tells whether the text is a number that becomes another number as a float.
pub(super) fn is_rounded(text: &str) -> bool {
    text.parse::<f64>().is_ok_and(|float| float.is_finite() && digits(&format!("{float:e}")) != digits(text))
}

/// Tells whether well-formed JSON has a number that is rounded to a whole one. Other fractions are left alone, because
/// many programs write floats with more digits than they need.
pub(super) fn is_rounded_to_whole_in(json: &str) -> bool {
    let (mut in_string, mut is_escaped) = (false, false);
    let ends_a_number = |c: char| {
        in_string ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        in_string || !matches!(c, '0'..='9' | '+' | '-' | '.' | 'e' | 'E')
    };
    let is_whole = |word: &&str| word.parse::<i64>().is_err() && word.parse::<f64>().is_ok_and(|it| it.fract() == 0.0);
    json.split(ends_a_number).filter(is_whole).any(is_rounded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_that_loses_digits_is_rounded() {
        assert!(["1000.00000000000001", "1e-400", "18446744073709551617"].into_iter().all(is_rounded));
        assert!(!["0.1", "-1.50E3", "0.0", "1e300", "0.30000000000000004", "abc", ""].into_iter().any(is_rounded));
        assert!(is_rounded_to_whole_in(r#"{"a\\": [true, 18446744073709551617]}"#));
        assert!(!is_rounded_to_whole_in(r#"["\" 18446744073709551617", 9007199254740993, 0.10000000000000001, 2.0]"#));
    }
}
