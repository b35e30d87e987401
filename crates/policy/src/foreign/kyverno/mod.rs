//! Kyverno's kinds. A `cel_policy` is one policy, and so is each rule of a `cluster_policy`; either may have more for pod
//! `controllers`. The filters of Kyverno's `configuration` apply to all of them.

mod calls;
mod cel_policy;
mod cluster_policy;
mod configuration;
mod controllers;
mod exception;
mod filters;
mod selections;

use serde_json::json;

use self::configuration::Configuration;
use self::exception::Exception;
use super::resources::Resources;
use super::{Draft, Output, unsupported};
use crate::selector::NAMESPACE_NAME_LABEL;
use crate::{Document, Error};

pub(super) fn translate(documents: &[&Document], resources: Resources<'_>, output: &mut Output) {
    let (exceptions, policies): (Vec<&Document>, Vec<_>) =
        documents.iter().partition(|it| it.kind() == "PolicyException");
    let exceptions: Vec<_> =
        exceptions.into_iter().filter_map(|document| output.keep(Exception::new(document))).collect();
    if policies.is_empty() {
        return;
    }
    let Some(configuration) = output.keep(Configuration::among(resources.0)) else { return };
    for document in policies {
        let refuse = |what| Err(unsupported(document, "kind", what));
        let drafts = match (document.group(), document.kind().trim_start_matches("Namespaced")) {
            ("policies.kyverno.io", "ValidatingPolicy" | "MutatingPolicy") => {
                cel_policy::translate(document, &exceptions, resources)
            }
            ("kyverno.io", "ClusterPolicy" | "Policy") => cluster_policy::translate(document, &exceptions, resources),
            (_, "GeneratingPolicy") => refuse("the generation of resources"),
            (_, "ImageValidatingPolicy") => refuse("image signatures"),
            (_, "DeletingPolicy" | "CleanupPolicy" | "ClusterCleanupPolicy") => refuse("the deletion of resources"),
            _ => refuse("this kind"),
        };
        let Some(mut drafts) = output.keep(drafts) else { continue };
        output.warnings.extend(configuration.warning(document, &drafts));
        drafts.iter_mut().for_each(|draft| configuration.apply(draft));
        output.drafts.extend(drafts);
    }
}

/// The namespace of a namespaced policy. Without one it would apply everywhere.
fn home(document: &Document) -> Result<Option<&str>, Error> {
    match (document.kind() == "Policy" || document.kind().starts_with("Namespaced"), document.namespace()) {
        (true, "") => Err(document.error("metadata.namespace", "is missing")),
        (is_namespaced, name) => Ok(is_namespaced.then_some(name)),
    }
}

/// Carries over the switches that say whether a policy runs at admission, and on stored objects. Both are on by default.
fn schedule(draft: &mut Draft, admission: Option<bool>, background: Option<bool>) {
    if admission == Some(false) {
        draft.spec["admissionCondition"] = json!("false");
    }
    if background == Some(false) {
        draft.spec["background"] = json!(false);
    }
}

/// The condition, but false where it errs.
fn holds(condition: &str) -> String {
    format!("tollgate.holds({condition}\n)")
}

fn ignores_failures(draft: &Draft) -> bool {
    draft.spec["failurePolicy"] == "Ignore"
}

/// Keeps a namespaced policy to its namespace.
fn confine(draft: &mut Draft, namespace: &str) {
    draft.name = format!("{namespace}.{}", draft.name);
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*/*"], "scope": "Namespaced"});
    let selector = json!({"matchLabels": {NAMESPACE_NAME_LABEL: namespace}});
    draft.spec["matchResources"] = json!({"resourceRules": [rule], "namespaceSelector": selector});
}
