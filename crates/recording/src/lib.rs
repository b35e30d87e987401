//! This crate defines the format in which gateways record traffic and `tollgate replay` reads it. Each line is one
//! [`Entry`] as JSON, and `docs/authoring.md` describes the fields.
//!
//! Every release reads all earlier versions. Fields may be added within a version, and are never removed.

mod redact;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use self::redact::Redacted;

pub const VERSION: u32 = 1;
/// The result of a policy whose pool was down or that ran out of time.
pub const UNKNOWN: &str = "unknown";

/// An entry is one recorded review, with what was decided.
#[derive(Deserialize, Serialize)]
pub struct Entry<'a> {
    pub version: u32,
    pub time: String,
    /// `mutate` or `validate`.
    pub phase: Cow<'a, str>,
    /// Those that did anything but allow, without quotas and rate limits.
    pub policies: Vec<PolicyResult<'a>>,
    /// When validating, the mutating policies that the object has been through.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mutators: Vec<Cow<'a, str>>,
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub patch: Option<&'a RawValue>,
    /// The review lacks the contents of a Secret, or the fields that are `withheld`. The patch is then left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub redacted: bool,
    /// The names of the object's fields that were emptied, such as the `command` of `kubectl exec`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<String>,
    #[serde(borrow)]
    pub review: &'a RawValue,
}

/// This is the result that one policy gave for a recorded review.
#[derive(Deserialize, Serialize)]
pub struct PolicyResult<'a> {
    /// `Kind/name`.
    pub name: Cow<'a, str>,
    /// `deny`, `warn`, `audit`, `mutate`, `excepted`, `error` (which did not deny) or [`UNKNOWN`].
    pub result: Cow<'a, str>,
}

/// This error says why a line is not an entry. It never quotes the line.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the recording has version {0}, and this tollgate reads only {VERSION}")]
    Version(u32),
    #[error("this is not a line of a recording (column {column})")]
    Malformed { column: usize },
}

impl<'a> Entry<'a> {
    pub fn parse(line: &'a [u8]) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        match serde_json::from_slice::<Self>(line) {
            Ok(entry) if entry.version == VERSION => Ok(entry),
            Ok(entry) => Err(Error::Version(entry.version)),
            Err(error) => Err(match serde_json::from_slice(line) {
                Ok(Head { version }) if version != VERSION => Error::Version(version),
                _ => Error::Malformed { column: error.column() },
            }),
        }
    }
}
