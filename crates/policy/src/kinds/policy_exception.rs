//! `PolicyException`: requests that some policies pass over.

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Lowered, check, decode, tenants};
use crate::matching::MatchResources;
use crate::{Document, Error, Exception};

/// Lets some requests past some policies and rate limits. Quotas have no exceptions.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct PolicyExceptionSpec {
    /// The names of the policies.
    #[schemars(length(min = 1))]
    pub policies: Vec<String>,
    /// The requests to let past. With a namespaceSelector, no cluster-scoped object is among them but a Namespace.
    #[serde(default)]
    pub match_constraints: MatchResources,
    /// With users or groups, only the requests of these users, and of the members of those groups, are let past.
    pub users: Option<Vec<String>>,
    /// With users or groups, only the requests of the members of these groups, and of those users, are let past.
    pub groups: Option<Vec<String>>,
    /// In place of matchConstraints, a Kyverno exception to some rules, as `tollgate convert` prints it.
    #[serde(default)]
    #[schemars(schema_with = "super::admission_policy::any_object")]
    pub kyverno: serde_json::Value,
    /// When the exception ends, such as `2027-03-01T00:00:00Z`. Never by default.
    #[schemars(extend("format" = "date-time"))]
    pub expires_at: Option<String>,
    /// Why it is needed.
    #[serde(rename = "reason")]
    pub _reason: Option<String>,
}

pub(super) fn lower(document: &Document) -> Result<Lowered, Error> {
    decode::<PolicyExceptionSpec>(document)?.spec.lower(document)
}

impl PolicyExceptionSpec {
    pub fn lower(self, document: &Document) -> Result<Lowered, Error> {
        let Self { policies, match_constraints: resources, users, groups, expires_at, kyverno, .. } = self;
        if policies.is_empty() {
            return Err(document.error("spec.policies", "must name at least one policy"));
        }
        check::resources(document, "spec.matchConstraints", &resources)?;
        let names_requesters = users.is_some() || groups.is_some();
        let (users, groups) = (users.unwrap_or_default(), groups.unwrap_or_default());
        // A list that a template has left empty must not open the exception to everybody.
        if names_requesters && users.is_empty() && groups.is_empty() {
            return Err(
                document.error("spec.users", "must name a user or a group; to except everybody, leave both fields out")
            );
        }
        if names_requesters && !kyverno.is_null() {
            return Err(document.error("spec.kyverno", "cannot be used with spec.users or spec.groups"));
        }
        let kyverno = (!kyverno.is_null()).then(|| document.json["spec"]["kyverno"].clone());
        match (resources == MatchResources::default() && !names_requesters, &kyverno) {
            (true, None) => return Err(document.error("spec.matchConstraints", "must have a rule or a selector")),
            (is_empty, Some(_)) if !is_empty || expires_at.is_some() => {
                return Err(
                    document.error("spec.kyverno", "cannot be used with spec.matchConstraints or spec.expiresAt")
                );
            }
            _ => {}
        }
        let expires_at =
            expires_at.map(|text| text.parse::<jiff::Timestamp>().and_then(SystemTime::try_from)).transpose();
        let expires_at =
            expires_at.map_err(|_| document.error("spec.expiresAt", "must be a time such as 2027-03-01T00:00:00Z"))?;
        Ok(Lowered::Exception {
            policies,
            exception: Box::new(Exception {
                name: tenants::name(document),
                resources,
                users,
                groups,
                expires_at,
                foreign: kyverno,
            }),
        })
    }
}
