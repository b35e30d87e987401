//! Base64, JSON and URL queries as Go reads and writes them.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use base64::Engine;
use base64::alphabet::{Alphabet, STANDARD, URL_SAFE};
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::PAD;
use percent_encoding::percent_decode_str;
use regorus::Value;
use regorus::value::Object;
use tollgate_value::{Arena, json, scan};

use super::{Call, numbers};
use crate::convert;

fn decode(alphabet: &Alphabet, text: &str) -> Result<Value> {
    let bytes = GeneralPurpose::new(alphabet, PAD.with_decode_allow_trailing_bits(true))
        .decode(text.replace(['\r', '\n'], ""))?;
    Ok(String::from_utf8_lossy(&bytes).as_ref().into())
}

pub(super) fn from_base64(call: &Call<'_>) -> Result<Value> {
    decode(&STANDARD, call.text(0)?)
}

pub(super) fn from_base64url(call: &Call<'_>) -> Result<Value> {
    let text = call.text(0)?;
    let missing = if text.ends_with('=') { 0 } else { text.len().next_multiple_of(4) - text.len() };
    decode(&URL_SAFE, &format!("{text}{}", "=".repeat(missing)))
}

/// Go reads any JSON that is well formed, even with a number beyond a float's range or half of a surrogate pair.
pub(super) fn from_json(call: &Call<'_>) -> Result<Value> {
    match json::parse(&Arena::new(), call.text(0)?) {
        Ok(_) if numbers::is_rounded_to_whole_in(call.text(0)?) => Err(call.unreadable()),
        Ok(value) => Ok(convert(value)),
        Err(_) if is_json(call)? == true.into() => Err(call.unreadable()),
        Err(error) => bail!(error),
    }
}

pub(super) fn is_json(call: &Call<'_>) -> Result<Value> {
    match call.text(0).map(scan::explain) {
        Ok(Some(error)) if error.to_string().contains("levels deep") => Err(call.unreadable()),
        problem => Ok(matches!(problem, Ok(None)).into()),
    }
}

/// A `%` must have two hexadecimal digits after it.
fn unescape(text: &str) -> Result<Value> {
    let is_escape = |rest: &str| rest.as_bytes().get(..2).is_some_and(|pair| pair.iter().all(u8::is_ascii_hexdigit));
    ensure!(text.split('%').skip(1).all(is_escape), "an escape is malformed");
    Ok(percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().as_ref().into())
}

pub(super) fn from_query(call: &Call<'_>) -> Result<Value> {
    unescape(call.text(0)?)
}

/// The text is no URL, so `#`, spaces and line breaks are ordinary characters in it.
pub(super) fn from_query_object(call: &Call<'_>) -> Result<Value> {
    ensure!(!call.text(0)?.contains(';'), "a semicolon is no separator");
    let mut fields = BTreeMap::<Value, Vec<Value>>::new();
    for pair in call.text(0)?.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        fields.entry(unescape(key)?).or_default().push(unescape(value)?);
    }
    Ok(fields.into_iter().map(|(key, values)| (key, values.into())).collect::<Object>().into_value())
}

/// Whether the text could be read. A failure of the policy stays one.
pub(super) fn is_valid(read: Result<Value>) -> Result<Value> {
    match read {
        Err(error) if error.is::<regorus::LimitError>() => Err(error),
        read => Ok(read.is_ok().into()),
    }
}

pub(super) fn to_json(call: &Call<'_>) -> Result<Value> {
    let escaped = |c: char| match c {
        '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => format!("\\u{:04x}", u32::from(c)),
        c => c.into(),
    };
    Ok(call.regorus(call.values)?.as_string()?.chars().map(escaped).collect::<String>().into())
}

pub(super) fn to_query(call: &Call<'_>) -> Result<Value> {
    Ok(call.regorus(call.values)?.as_string()?.replace("%7E", "~").replace('*', "%2A").into())
}
