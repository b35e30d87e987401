//! Tolerations, and which make others redundant.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};
use tollgate_value::Value;

use super::Fields;
use crate::call::{Admission, Call};

/// A toleration is one entry of a pod's `spec.tolerations`.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub operator: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    /// Reads an annotation as Go does: keys in any case, and null for a field that is not set.
    pub fn parse_all(text: &str) -> serde_json::Result<Vec<Self>> {
        let read = |fields: Map<String, Json>| {
            let spelt = fields
                .into_iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(key, value)| (key.to_lowercase().replace("tolerationseconds", "tolerationSeconds"), value));
            serde_json::from_value(spelt.collect())
        };
        serde_json::from_str::<Option<Vec<_>>>(text)?.into_iter().flatten().map(read).collect()
    }

    /// Those in the field `tolerations`.
    pub fn all_of(owner: Value<'_>) -> Vec<Self> {
        let read = |item: &Value<'_>| {
            let [key, operator, value, effect] =
                ["key", "operator", "value", "effect"].map(|field| item.text(field).to_owned());
            let toleration_seconds =
                if let Value::Int(seconds) = item.get("tolerationSeconds") { Some(seconds) } else { None };
            Self { key, operator, value, effect, toleration_seconds }
        };
        owner.get("tolerations").items().iter().map(read).collect()
    }

    /// For any value of the taint.
    pub fn exists(key: &str, effect: &str) -> Self {
        Self { key: key.into(), operator: "Exists".into(), effect: effect.into(), ..Self::default() }
    }

    /// Whether it tolerates all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let limit = self.toleration_seconds.filter(|_| self.effect == "NoExecute");
        let takes_in = match &*self.operator {
            "Exists" => self.key.is_empty() || self.key == other.key,
            "Equal" | "" => other.operator == "Equal" && (&self.key, &self.value) == (&other.key, &other.value),
            _ => false,
        };
        self == other
            || (takes_in
                && (self.effect.is_empty() || self.effect == other.effect)
                && limit.is_none_or(|limit| other.toleration_seconds.is_some_and(|seconds| seconds <= limit)))
    }
}

/// Gives the pod `more` after its own, without any that another covers. Returns what it then has.
pub fn merge(call: &mut Call<'_>, more: Vec<Toleration>) -> Admission<Vec<Toleration>> {
    let own = Toleration::all_of(call.spec());
    let (all, mut kept) = ([&own[..], &more].concat(), Vec::<Toleration>::new());
    for (i, candidate) in all.iter().enumerate() {
        if all.len() > 64 {
            call.check_clock()?;
        }
        if !kept.iter().chain(all[i..].iter().filter(|later| *later != candidate)).any(|other| other.covers(candidate))
        {
            kept.push(candidate.clone());
        }
    }
    if kept != own {
        call.set(&["spec", "tolerations"], json!(kept))?;
    }
    Ok(kept)
}
