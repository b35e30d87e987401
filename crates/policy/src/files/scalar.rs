//! The types of YAML scalars, as kubectl resolves them: YAML 1.1's booleans and numbers, without its dates and base 60.

use base64::Engine;
use serde_json::Value;

/// The value of a scalar that has no quotes.
pub(super) fn plain(text: &str) -> Result<Value, String> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        _ if matches!(text.strip_prefix(['+', '-']).unwrap_or(text), ".inf" | ".Inf" | ".INF")
            || matches!(text, ".nan" | ".NaN" | ".NAN") =>
        {
            return Err("an infinite or undefined number cannot be written as JSON; put it in quotes".into());
        }
        _ => number(text).unwrap_or_else(|| text.into()),
    })
}

/// The value of a scalar with a core tag, such as `!!str 12`.
pub(super) fn tagged(tag: &str, text: &str) -> Result<Value, String> {
    let value = match tag {
        "null" | "bool" | "int" | "float" => plain(text)?,
        "binary" => {
            let compact: String = text.split_whitespace().collect();
            let bytes = base64::engine::general_purpose::STANDARD.decode(compact);
            return Ok(String::from_utf8_lossy(&bytes.map_err(|_| "a !!binary value is not base64")?).into());
        }
        _ => return Ok(text.into()),
    };
    match (tag, &value) {
        ("null", Value::Null) | ("bool", Value::Bool(_)) | ("int" | "float", Value::Number(_)) => Ok(value),
        _ => Err(format!("the value is not a !!{tag}")),
    }
}

fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    if text.starts_with("._") {
        return None;
    }
    let text = text.replace('_', "");
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if let (Ok(magnitude), false) = (u64::from_str_radix(digits, radix), digits.starts_with('+')) {
        if !text.starts_with('-') {
            return Some(magnitude.into());
        }
        if let Some(value) = 0i64.checked_sub_unsigned(magnitude) {
            return Some(value.into());
        }
    }
    if !unsigned.bytes().all(|b| b.is_ascii_digit() || b".eE+-".contains(&b)) {
        return None;
    }
    let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
    // kubectl sends `1.0` as `1`, so the cluster holds an integer.
    Some(if float.fract() == 0.0 && float.abs() < i64::MAX as f64 { (float as i64).into() } else { float.into() })
}
