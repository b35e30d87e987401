//! Kyverno's two kinds of `PolicyException`, as conditions of the policies that they name.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::filters::Filters;
use crate::foreign::cel::{all, not, quote};
use crate::foreign::draft::Draft;
use crate::foreign::resources::Resources;
use crate::foreign::unsupported;
use crate::kinds::decode;
use crate::{Document, Error, NamedExpression};

pub(super) struct Exception<'a> {
    document: &'a Document,
    written: Written,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Written {
    policy_refs: Vec<Reference>,
    match_conditions: Vec<NamedExpression>,
    exceptions: Vec<Rules>,
    r#match: Filters,
    expires_at: Option<String>,
    evaluation_mode: Option<String>,
    #[serde(rename = "properties")]
    _properties: IgnoredAny,
    #[serde(rename = "background")]
    _background: IgnoredAny,
    #[serde(rename = "reportResult")]
    _result: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reference {
    name: String,
    kind: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Rules {
    policy_name: String,
    rule_names: Vec<String>,
}

impl<'a> Exception<'a> {
    pub fn new(document: &'a Document) -> Result<Self, Error> {
        let refused = [
            ("images", "exceptions for some values"),
            ("allowedValues", "exceptions for some values"),
            ("podSecurity", "exceptions for some controls"),
            ("conditions", "JMESPath"),
        ];
        match refused.iter().find(|(field, _)| !document.json["spec"][field].is_null()) {
            Some((field, what)) => Err(unsupported(document, &format!("spec.{field}"), what)),
            None => {
                let written = decode::<Written>(document)?.spec;
                if written.evaluation_mode.as_ref().is_some_and(|mode| mode != "Kubernetes") {
                    return Err(unsupported(
                        document,
                        "spec.evaluationMode",
                        "payloads that are no Kubernetes objects",
                    ));
                }
                Ok(Self { document, written })
            }
        }
    }

    /// `rule` is that of a ClusterPolicy.
    pub fn apply(&self, policy: &Document, rule: &str, draft: &mut Draft) {
        let Written { policy_refs, match_conditions, exceptions, r#match, expires_at, .. } = &self.written;
        let whole_name = if policy.kind() == "Policy" {
            format!("{}/{}", policy.namespace(), policy.name())
        } else {
            policy.name().to_owned()
        };
        let holds = if policy_refs.iter().any(|it| (&*it.kind, &*it.name) == (policy.kind(), policy.name())) {
            let lasts = expires_at.iter().map(|end| format!("time.now() < timestamp({})", quote(end)));
            all(lasts.chain(match_conditions.iter().map(|it| format!("({}\n)", it.expression))))
        } else if !rule.is_empty()
            && exceptions.iter().any(|it| it.policy_name == whole_name && it.rule_names.iter().any(|it| fits(rule, it)))
        {
            r#match.condition(draft, Resources(&[]))
        } else {
            return;
        };
        draft.require(&format!("exception.{}.{}", self.document.namespace(), self.document.name()), not(&holds));
    }
}

/// `*` stands for any characters, and `?` for one.
fn fits(name: &str, pattern: &str) -> bool {
    let name: Vec<_> = name.chars().collect();
    // For each length, whether so much of the name fits the pattern so far.
    let mut fitting: Vec<_> = (0..=name.len()).map(|length| length == 0).collect();
    for wanted in pattern.chars() {
        let fits_now = |length: usize| match wanted {
            '*' => fitting[..=length].contains(&true),
            _ => length > 0 && fitting[length - 1] && (wanted == '?' || wanted == name[length - 1]),
        };
        fitting = (0..=name.len()).map(fits_now).collect();
    }
    fitting[name.len()]
}
