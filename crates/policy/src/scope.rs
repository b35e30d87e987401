//! A `metadata.namespace` on a policy kind that is cluster-scoped. It looks like a limit to one namespace, and is none.
//!
//! Tollgate's own kinds are refused. The kinds of Kubernetes, Gatekeeper and Kyverno keep the meaning that they have
//! there, with a warning: kubectl drops the namespace, kustomize adds one to every kind that it does not know, and
//! published policies have one. None of those cluster-scoped kinds grants an exception.

use crate::{Document, Error};

const FIELD: &str = "metadata.namespace";
/// How the warning about another engine's kind ends.
pub const IGNORED: &str = "so the namespace is ignored and does not limit where it acts; remove it";

/// Whether the document is of a policy kind that has no namespace.
pub(crate) fn is_cluster_scoped(document: &Document) -> bool {
    let kind = document.kind();
    match document.group() {
        "tollgate.dev"
        | "admissionregistration.k8s.io"
        | "constraints.gatekeeper.sh"
        | "mutations.gatekeeper.sh"
        | "syncset.gatekeeper.sh"
        | "templates.gatekeeper.sh" => true,
        "kyverno.io" => kind.starts_with("Cluster"),
        "policies.kyverno.io" => kind != "PolicyException" && !kind.starts_with("Namespaced"),
        _ => false,
    }
}

/// YAML reads the namespaces `no` and `2024` as a boolean and a number, and those count too.
fn has_namespace(document: &Document) -> bool {
    let namespace = &document.json["metadata"]["namespace"];
    !namespace.is_null() && *namespace != ""
}

/// Refuses an object of one of tollgate's own kinds that has a namespace.
pub fn check(document: &Document) -> Result<(), Error> {
    if document.group() != "tollgate.dev" || !has_namespace(document) {
        return Ok(());
    }
    let selector = match document.kind() {
        "ClusterQuota" => "spec.namespaceSelector",
        _ => "spec.matchConstraints.namespaceSelector",
    };
    let problem = format!(
        "this kind is cluster-scoped, so it would act in every namespace; remove the field, and choose namespaces with {selector}"
    );
    Err(document.error(FIELD, problem))
}

/// The warning for a cluster-scoped policy kind that has a namespace.
pub(crate) fn warning(document: &Document) -> Option<String> {
    (is_cluster_scoped(document) && has_namespace(document))
        .then(|| document.error(FIELD, format!("this kind is cluster-scoped, {IGNORED}")).to_string())
}
