//! A `metadata.namespace` on a policy kind that is cluster-scoped. It looks like a limit to one namespace, and is none.
//!
//! Tollgate's own kinds are refused. The kinds of Kubernetes, Gatekeeper and Kyverno keep the meaning that they have
//! there, with a warning: kubectl drops the namespace, kustomize adds one to every kind that it does not know, and
//! published policies have one. None of those cluster-scoped kinds grants an exception.

use super::{Loader, Warning};
use crate::kinds::{NATIVE_GROUP, OWN_GROUP, tenants};
use crate::{Document, Error};

const FIELD: &str = "metadata.namespace";

/// YAML reads the namespaces `no` and `2024` as a boolean and a number, and those count too.
fn has_namespace(document: &Document) -> bool {
    let namespace = &document.json["metadata"]["namespace"];
    !namespace.is_null() && *namespace != ""
}

/// Refuses an object of one of tollgate's cluster-scoped kinds that has a namespace.
pub fn refuse_namespace(document: &Document) -> Result<(), Error> {
    // A kind that is misspelt gets a message of its own.
    let is_cluster_scoped = crate::OWN_KINDS.iter().any(|own| own.kind == document.kind() && !own.is_namespaced);
    if document.group() != OWN_GROUP || !has_namespace(document) || !is_cluster_scoped {
        return Ok(());
    }
    let selector = match document.kind() {
        "ClusterQuota" | "UniquenessPolicy" => "spec.namespaceSelector",
        "ExceptionApproval" => "spec.request.namespace",
        _ => "spec.matchConstraints.namespaceSelector",
    };
    let problem = format!(
        "this kind is cluster-scoped, so it would act in every namespace; remove the field, and choose namespaces with {selector}"
    );
    Err(document.error(FIELD, problem))
}

impl Loader {
    /// Tells whether the document is of a policy kind that has no namespace.
    pub(super) fn is_cluster_scoped(&self, document: &Document) -> bool {
        (matches!(document.group(), OWN_GROUP | NATIVE_GROUP) && !tenants::is_kind(document.kind()))
            || self.owner(document).is_some_and(|owner| self.dialects[owner].is_cluster_scoped(document))
    }

    /// Warns of a cluster-scoped policy that has a namespace.
    pub(super) fn namespace_warning(&self, document: &Document) -> Option<Warning> {
        let problem =
            "this kind is cluster-scoped, so the namespace is ignored and does not limit where it acts; remove it";
        (has_namespace(document) && self.is_cluster_scoped(document))
            .then(|| Warning { check: "ignored-namespace", ..Warning::unused(document.error(FIELD, problem)) })
    }
}
