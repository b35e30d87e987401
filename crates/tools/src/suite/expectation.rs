//! What a case expects, and how a result differs from that.

use serde::Deserialize;
use serde_json::Value as Json;
use tollgate_value::text::truncate;

use crate::Grade;
use crate::judge::Judgement;

const MAX_DIFFERENCES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Allow,
    Audit,
    Warn,
    Deny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExpectationSpec {
    verdict: Verdict,
    message: Option<String>,
    #[serde(default)]
    messages: Vec<String>,
    mutated: Option<bool>,
    object: Option<serde_json::Map<String, Json>>,
    pod: Option<serde_json::Map<String, Json>>,
    generated: Option<Vec<serde_json::Map<String, Json>>>,
}

pub(crate) struct Expectation {
    verdict: Verdict,
    messages: Vec<String>,
    mutated: Option<bool>,
    object: Option<Json>,
    pod: Option<Json>,
    generated: Option<Json>,
}

impl Verdict {
    fn as_str(self) -> &'static str {
        ["allow", "audit", "warn", "deny"][self as usize]
    }
}

impl Expectation {
    /// `raw` is `written` with its nulls.
    pub(super) fn new(written: ExpectationSpec, raw: &Json) -> Self {
        Self {
            verdict: written.verdict,
            messages: written.message.into_iter().chain(written.messages).collect(),
            mutated: written.mutated,
            object: written.object.map(|_| raw["object"].clone()),
            pod: written.pod.map(|_| raw["pod"].clone()),
            generated: written.generated.map(|_| raw["generated"].clone()),
        }
    }

    /// `judgements` are on the case's object, and then on what it would create.
    pub fn differences(&self, judgements: &[Judgement]) -> Vec<String> {
        let notes = || judgements.iter().flat_map(|judgement| &judgement.notes);
        let levels = [Verdict::Deny, Verdict::Warn, Verdict::Audit];
        let verdict =
            levels.into_iter().find(|it| notes().any(|note| note.level == it.as_str())).unwrap_or(Verdict::Allow);
        let mut found = Vec::new();
        let is_staged = notes().any(|note| note.message.contains(super::answers::OUTAGE));
        if !is_staged && judgements.iter().any(|judgement| judgement.grade == Grade::Error) {
            found.push("a policy could not judge".to_owned());
        } else if verdict != self.verdict {
            found.push(format!("the verdict is {}, not {}", verdict.as_str(), self.verdict.as_str()));
        }
        let missing = self.messages.iter().filter(|part| !notes().any(|note| note.message.contains(*part)));
        found.extend(missing.map(|part| format!("no message has {part:?}")));
        match (self.mutated, judgements.iter().any(|judgement| judgement.patch.is_some())) {
            (Some(true), false) => found.push("nothing was mutated".into()),
            (Some(false), true) => found.push("something was mutated".into()),
            _ => {}
        }
        if let Some(expected) = &self.generated {
            let all = || judgements.iter().flat_map(|judgement| &judgement.generated);
            match (expected.as_array().map_or(0, Vec::len), all().count()) {
                (wanted, count) if wanted != count => {
                    found.push(format!("{count} objects are generated, not {wanted}"))
                }
                _ => compare(
                    "generated",
                    expected,
                    &all().map(|it| it.object.clone()).collect(),
                    all().any(|it| it.is_private),
                    &mut found,
                ),
            }
        }
        let pod = judgements.iter().rfind(|judgement| judgement.write.kind.is("", "Pod"));
        for (name, expected, judgement) in [("object", &self.object, judgements.first()), ("pod", &self.pod, pod)] {
            match (expected, judgement) {
                (Some(expected), Some(Judgement { write, .. })) => {
                    compare(name, expected, &write.object, write.has_private_parts(), &mut found)
                }
                (Some(_), None) => found.push("the object creates no pod".into()),
                (None, _) => {}
            }
        }
        found
    }
}

/// A map may have more fields than are expected, and null stands for absence. A list must have as many items.
fn compare(path: &str, expected: &Json, actual: &Json, is_private: bool, found: &mut Vec<String>) {
    let show = |value: &Json| match value {
        Json::Null => "absent".to_owned(),
        value => truncate(&value.to_string(), 300).to_owned(),
    };
    match (expected, actual) {
        _ if found.len() >= MAX_DIFFERENCES => {}
        (Json::Object(fields), Json::Object(_)) => {
            fields
                .iter()
                .for_each(|(name, it)| compare(&format!("{path}.{name}"), it, &actual[name], is_private, found));
        }
        (Json::Object(fields), Json::Null) if !fields.is_empty() && fields.values().all(Json::is_null) => {}
        (Json::Array(expected), Json::Array(actual)) if expected.len() == actual.len() => {
            for (i, (expected, actual)) in expected.iter().zip(actual).enumerate() {
                compare(&format!("{path}[{i}]"), expected, actual, is_private, found);
            }
        }
        _ if expected == actual => {}
        _ if is_private => found.push(format!("{path} differs; the values are withheld, since they may be a Secret's")),
        _ => found.push(format!("{path} is {}, not {}", show(actual), show(expected))),
    }
}
