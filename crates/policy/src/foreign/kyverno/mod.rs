//! Kyverno's kinds. A `cel_policy` is one policy, and so is each rule of a `cluster_policy`; either may have more for pod
//! `controllers`.

mod calls;
mod cel_policy;
mod cluster_policy;
mod controllers;
mod exception;
mod filters;

use serde_json::json;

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
        let drafts = output.keep(drafts);
        output.drafts.extend(drafts.into_iter().flatten());
    }
}

/// The namespace of a namespaced policy. Without one it would apply everywhere.
fn home(document: &Document) -> Result<Option<&str>, Error> {
    match (document.kind() == "Policy" || document.kind().starts_with("Namespaced"), document.namespace()) {
        (true, "") => Err(document.error("metadata.namespace", "is missing")),
        (is_namespaced, name) => Ok(is_namespaced.then_some(name)),
    }
}

/// Keeps a namespaced policy to its namespace.
fn confine(draft: &mut Draft, namespace: &str) {
    draft.name = format!("{namespace}.{}", draft.name);
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*/*"], "scope": "Namespaced"});
    let selector = json!({"matchLabels": {NAMESPACE_NAME_LABEL: namespace}});
    draft.spec["matchResources"] = json!({"resourceRules": [rule], "namespaceSelector": selector});
}
