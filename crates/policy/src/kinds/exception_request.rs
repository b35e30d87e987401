//! `ExceptionRequest`, by which a tenant asks for an exception, and the `ExceptionApproval` that puts one in force.
//!
//! An approval is cluster-scoped, because a RoleBinding could otherwise give a tenant the right to approve. It names the
//! request's uid and generation, which only kube-apiserver sets.

use schemars::JsonSchema;
use serde::Deserialize;

use super::policy_exception::PolicyExceptionSpec;
use super::{Lowered, decode, tenants};
use crate::matching::{MatchResources, Operation, Rule};
use crate::{Document, Error};

/// Asks that some requests in its own namespace be let past some policies. It does nothing without an ExceptionApproval.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct ExceptionRequestSpec {
    /// The names of the policies.
    #[schemars(length(min = 1))]
    policies: Vec<String>,
    /// The requests to let past. By default, all in the namespace.
    #[serde(default)]
    match_constraints: MatchResources,
    /// With users or groups, only the requests of these users, and of the members of those groups, are let past.
    users: Option<Vec<String>>,
    /// With users or groups, only the requests of the members of these groups, and of those users, are let past.
    groups: Option<Vec<String>>,
    /// When the exception ends, such as `2027-03-01T00:00:00Z`.
    #[schemars(extend("format" = "date-time"))]
    expires_at: String,
    /// Why it is needed.
    #[schemars(length(min = 1))]
    reason: String,
}

/// Puts one generation of an ExceptionRequest in force.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct ExceptionApprovalSpec {
    /// The request, as its metadata was when it was reviewed.
    request: Reviewed,
    /// Anything that the approver wants to record.
    #[serde(rename = "comment")]
    _comment: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Reviewed {
    /// The request's metadata.namespace.
    pub namespace: String,
    /// The request's metadata.name.
    pub name: String,
    /// The request's metadata.uid.
    pub uid: String,
    /// The request's metadata.generation.
    pub generation: i64,
}

pub(super) fn lower_request(document: &Document) -> Result<Lowered, Error> {
    tenants::check(document)?;
    let ExceptionRequestSpec { policies, mut match_constraints, users, groups, expires_at, reason } =
        decode(document)?.spec;
    if reason.trim().is_empty() {
        return Err(document.error("spec.reason", "must say why the exception is needed"));
    }
    tenants::confine(&mut match_constraints, document);
    // A Namespace counts as being in itself, and its labels decide which policies apply in it.
    match_constraints.exclude_resource_rules.push(Rule {
        api_groups: vec![String::new()],
        api_versions: vec!["*".into()],
        operations: vec![Operation::All],
        resources: vec!["namespaces/*".into()],
        ..Rule::default()
    });
    let expires_at = Some(expires_at);
    PolicyExceptionSpec { policies, match_constraints, users, groups, expires_at, ..Default::default() }.lower(document)
}

pub(crate) fn reviewed(document: &Document) -> Result<Reviewed, Error> {
    let request = decode::<ExceptionApprovalSpec>(document)?.spec.request;
    if request.uid.is_empty() || request.generation < 1 {
        return Err(document.error("spec.request", "needs the uid and the generation in the request's metadata"));
    }
    Ok(request)
}

pub(super) fn lower_approval(document: &Document) -> Result<Lowered, Error> {
    reviewed(document).map(|_| Lowered::Approval)
}
