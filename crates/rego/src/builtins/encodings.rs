//! Base64, JSON and YAML as Go reads and writes them.

use anyhow::{Result, bail};
use base64::Engine;
use base64::alphabet::{Alphabet, STANDARD, URL_SAFE};
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::PAD;
use regorus::Value;
use tollgate_cel::{Arena, json};
use tollgate_policy::files;

use super::{Call, TOO_LARGE};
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

pub(super) fn from_json(call: &Call<'_>) -> Result<Value> {
    match json::parse(&Arena::new(), call.text(0)?) {
        Ok(value) => Ok(convert(value)),
        Err(error) if ["out of range", "levels deep"].iter().any(|it| error.to_string().contains(it)) => {
            bail!(TOO_LARGE)
        }
        Err(error) => bail!(error),
    }
}

pub(super) fn from_yaml(call: &Call<'_>) -> Result<Value> {
    match files::first_value(call.text(0)?) {
        Ok(value) => Ok(convert(json::borrow(&Arena::new(), &value))),
        Err(files::Unread::Refused) => bail!(TOO_LARGE),
        Err(files::Unread::NotYaml) => bail!("it is not YAML"),
    }
}

/// Whether the text could be read. What is beyond a limit stays an error.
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
