//! Documents that are meant to be policies and have a mistake in their type. Any other document stands in for cluster
//! state, so such a policy would load without a word and never act.

use std::collections::HashSet;

use crate::{Document, Error, built_in};

/// The API groups of policies, each with its kinds that no other project is known to have.
const GROUPS: [(&str, &str); 9] = [
    (
        "admissionregistration.k8s.io",
        "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
    ),
    ("config.gatekeeper.sh", ""),
    ("constraints.gatekeeper.sh", ""),
    ("kyverno.io", "ClusterCleanupPolicy"),
    ("mutations.gatekeeper.sh", "Assign AssignImage AssignMetadata ModifySet"),
    (
        "policies.kyverno.io",
        "DeletingPolicy GeneratingPolicy ImageValidatingPolicy MutatingPolicy NamespacedMutatingPolicy \
         NamespacedValidatingPolicy ValidatingPolicy",
    ),
    ("syncset.gatekeeper.sh", ""),
    ("templates.gatekeeper.sh", "ConstraintTemplate"),
    ("tollgate.dev", "AdmissionPolicy"),
];
/// Every version that Gatekeeper's and Kyverno's kinds have had.
const FOREIGN_VERSIONS: [&str; 7] = ["v1", "v1alpha1", "v1alpha2", "v1beta1", "v2", "v2alpha1", "v2beta1"];

/// Whether `written` differs from `meant` by at most `typos` mistakes, apart from case.
pub(crate) fn is_near(written: &str, meant: &str, typos: usize) -> bool {
    written.len().abs_diff(meant.len()) <= typos
        && strsim::osa_distance(&written.to_lowercase(), &meant.to_lowercase()) <= typos
}

pub(crate) fn is_in_a_policy_group(document: &Document) -> bool {
    GROUPS.iter().any(|(group, _)| *group == document.group())
}

/// Splits off the documents whose type is a misspelt policy's, as errors.
pub(crate) fn sift(mut documents: Vec<Document>) -> (Vec<Document>, Vec<Error>) {
    let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
    let specs = |kind| documents.iter().filter(move |it| it.kind() == kind).map(|it| &it.json["spec"]);
    let defined: HashSet<_> = specs("CustomResourceDefinition").map(|spec| text(&spec["group"])).collect();
    let constraints: HashSet<_> =
        specs("ConstraintTemplate").map(|spec| text(&spec["crd"]["spec"]["names"]["kind"])).collect();
    let mut errors = Vec::new();
    documents.retain(|document| {
        let error = if crate::foreign::is_foreign(document) {
            unknown_version(document)
        } else if document.is_for_a_tool() || is_in_a_policy_group(document) || defined.contains(document.group()) {
            None
        } else {
            meant_group(document, &constraints).map(|group| wrong_group(document, group))
        };
        error.map(|error| errors.push(error)).is_none()
    });
    (documents, errors)
}

fn unknown_version(document: &Document) -> Option<Error> {
    let (group, version) = document.api_version().split_once('/')?;
    (!FOREIGN_VERSIONS.contains(&version))
        .then(|| document.error("apiVersion", format!("{group} has no version {version:?}")))
}

fn wrong_group(document: &Document, group: &str) -> Error {
    let version = if group == "constraints.gatekeeper.sh" { "v1beta1" } else { "v1" };
    let problem = format!(
        "must be {group}/{version}, if this is a policy; if it is not, add its CustomResourceDefinition to the files"
    );
    document.error("apiVersion", problem)
}

/// `constraints` are the kinds that the templates in the files define.
fn meant_group(document: &Document, constraints: &HashSet<String>) -> Option<&'static str> {
    let (kind, spec) = (document.kind(), &document.json["spec"]);
    if document.api_version().is_empty() || built_in::is_namespaced(document.group(), kind).is_some() {
        return None;
    }
    let has_kyverno_rules = spec["rules"].as_array().is_some_and(|rules| {
        rules
            .iter()
            .any(|rule| ["validate", "mutate", "generate", "verifyImages"].iter().any(|it| rule.get(it).is_some()))
    });
    if has_kyverno_rules && ["ClusterPolicy", "Policy"].iter().any(|meant| is_near(kind, meant, 1)) {
        return Some("kyverno.io");
    }
    // The version may have been left out.
    let written = document.api_version().split('/').next().unwrap_or_default().trim();
    let by_kind =
        GROUPS.iter().find(|(_, kinds)| kinds.split_whitespace().any(|meant| is_near(kind, meant, meant.len() / 10)));
    let by_group =
        || GROUPS.iter().find(|(group, _)| is_near(written, group, 2) || written.starts_with(&format!("{group}.v")));
    let as_constraint = constraints.contains(kind).then_some("constraints.gatekeeper.sh");
    by_kind.or_else(by_group).map(|(group, _)| *group).or(as_constraint)
}
