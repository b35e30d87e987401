//! Kyverno's two kinds of `PolicyException`, as conditions of the policies that they name.

use serde::Deserialize;
use serde::de::IgnoredAny;
use tollgate_foreign::cel::{all, any, not, quote};
use tollgate_foreign::resources::Resources;
use tollgate_policy::load::Draft;
use tollgate_policy::{AUDIT_UID, Document, Error, NamedExpression, decode};

use super::controllers::on_template;
use super::filters::Filters;
use super::selections::with_absent_objects_as_empty;
use super::{holds, ignores_failures};

pub(super) struct Exception<'a> {
    document: &'a Document,
    spec: ExceptionSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ExceptionSpec {
    policy_refs: Vec<Reference>,
    match_conditions: Vec<NamedExpression>,
    exceptions: Vec<Rules>,
    r#match: Filters,
    expires_at: Option<String>,
    evaluation_mode: Option<String>,
    #[serde(rename = "properties")]
    _properties: IgnoredAny,
    background: Option<bool>,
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
            Some((field, what)) => Err(document.unsupported(&format!("spec.{field}"), what)),
            None => {
                let written = decode::<ExceptionSpec>(document)?.spec;
                if written.evaluation_mode.as_ref().is_some_and(|mode| mode != "Kubernetes") {
                    return Err(document.unsupported("spec.evaluationMode", "payloads that are no Kubernetes objects"));
                }
                Ok(Self { document, spec: written })
            }
        }
    }

    /// Applies the newer kind to a ValidatingPolicy or a MutatingPolicy. `template` is where the pod template is, if the
    /// draft was generated for controllers.
    pub fn apply_to_policy(&self, policy: &Document, template: Option<&str>, draft: &mut Draft) {
        let ExceptionSpec { policy_refs, match_conditions, expires_at, .. } = &self.spec;
        if !policy_refs.iter().any(|it| (&*it.kind, &*it.name) == (policy.kind(), policy.name())) {
            return;
        }
        let lasts = expires_at.iter().map(|end| format!("time.now() < timestamp({})", quote(end)));
        let conditions =
            match_conditions.iter().map(|it| format!("({}\n)", with_absent_objects_as_empty(&it.expression)));
        let written = all(lasts.chain(conditions));
        let condition = match template.map(|template| on_template(&written, template)) {
            // It may be written for the workload or for its pods, and then errs on the other.
            Some(for_pods) if for_pods != written => any([holds(&written), holds(&for_pods)]),
            Some(_) => holds(&written),
            // Under `Ignore`, the error of a match condition would switch the whole policy off.
            None if ignores_failures(draft) && !policy.kind().contains("Mutating") => holds(&written),
            None => written,
        };
        self.exempt(draft, &condition);
    }

    /// Applies the older kind to a rule of a ClusterPolicy or a Policy.
    pub fn apply_to_rule(&self, policy: &Document, rule: &str, draft: &mut Draft) {
        let ExceptionSpec { exceptions, r#match, background, .. } = &self.spec;
        let whole_name = if policy.kind() == "Policy" {
            format!("{}/{}", policy.namespace(), policy.name())
        } else {
            policy.name().to_owned()
        };
        if exceptions.iter().any(|it| it.policy_name == whole_name && it.rule_names.iter().any(|it| fits(rule, it))) {
            let is_no_audit =
                (*background == Some(false)).then(|| format!("request.?uid.orValue('') != {}", quote(AUDIT_UID)));
            let condition = all(is_no_audit.into_iter().chain([r#match.condition(draft, Resources(&[]))]));
            self.exempt(draft, &condition);
        }
    }

    fn exempt(&self, draft: &mut Draft, condition: &str) {
        draft.require(&format!("exception.{}.{}", self.document.namespace(), self.document.name()), not(condition));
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
