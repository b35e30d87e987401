//! `NamespacePolicy`: validations that a namespace's owners write for their own objects. Its author is not trusted.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Lowered, check, decode, tenants};
use crate::matching::{MatchResources, Operation, Rule};
use crate::selector::Selector;
use crate::{
    Action, Binding, Document, Error, FailurePolicy, Kind, NamedExpression, Policy, Spec, Step, Validation, Workloads,
};

/// The limits on cost end an evaluation long before this, unless it reads a large object again and again.
const TIMEOUT: Duration = Duration::from_millis(250);

/// These are the groups, versions and resources that a policy may match. Kubernetes' role `edit` may write all of them.
/// A policy on others, such as RoleBindings or ResourceQuotas, could keep the operator from restricting the namespace.
const RESOURCES: [(&str, &str, &[&str]); 6] = [
    (
        "",
        "v1",
        &["configmaps", "persistentvolumeclaims", "pods", "replicationcontrollers", "serviceaccounts", "services"],
    ),
    ("apps", "v1", &["daemonsets", "deployments", "replicasets", "statefulsets"]),
    ("autoscaling", "v2", &["horizontalpodautoscalers"]),
    ("batch", "v1", &["cronjobs", "jobs"]),
    ("networking.k8s.io", "v1", &["ingresses"]),
    ("policy", "v1", &["poddisruptionbudgets"]),
];

/// Validates the objects that are created or updated in its own namespace.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct NamespacePolicySpec {
    /// The requests that the policy is about.
    match_constraints: Constraints,
    /// CEL conditions that must all hold for the policy to apply.
    match_conditions: Vec<NamedExpression>,
    /// Expressions that others can use as `variables.<name>`.
    variables: Vec<NamedExpression>,
    /// What must hold for the request to pass.
    validations: Vec<Validation>,
    /// What a failed validation leads to. Deny by default.
    validation_actions: Option<Vec<Action>>,
    /// What happens when the policy cannot judge. Fail by default.
    failure_policy: FailurePolicy,
    /// What happens to a workload whose pods the policy would refuse. Warn by default.
    workloads: Workloads,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Constraints {
    /// A request must match one of these. They name workloads and other resources that the role `edit` may write.
    resource_rules: Vec<Rule>,
    /// Selects by the labels of the old or the new object.
    object_selector: Selector,
}

/// Gives a rule for each resource, spelt in one way, so that tenants can add only a few rules to the webhooks.
fn narrowed(document: &Document, position: usize, rule: &Rule) -> Result<Vec<Rule>, Error> {
    let error = |field: &str, problem: &str| {
        document.error(&format!("spec.matchConstraints.resourceRules[{position}].{field}"), problem)
    };
    if rule.operations.iter().any(|it| !matches!(it, Operation::Create | Operation::Update)) {
        return Err(error("operations", "must be CREATE, UPDATE or both"));
    }
    if !rule.resource_names.is_empty() {
        return Err(error("resourceNames", "cannot be used here; test request.name in spec.matchConditions"));
    }
    let lists = |names: &[String], name: &str| names.iter().any(|listed| listed == name || listed == "*");
    let narrow = |name: &String| {
        let Some((group, version, _)) = RESOURCES.iter().find(|(.., names)| names.contains(&&**name)) else {
            let known = RESOURCES.map(|(.., names)| names.join(", ")).join(", ");
            return Err(error("resources", &format!("a NamespacePolicy cannot match {name:?}; it can match {known}")));
        };
        for (field, listed, needed) in
            [("apiGroups", &rule.api_groups, group), ("apiVersions", &rule.api_versions, version)]
        {
            if !lists(listed, needed) {
                return Err(error(field, &format!("must have {needed:?} for {name}")));
            }
        }
        let (api_groups, api_versions) = (vec![(*group).to_owned()], vec![(*version).to_owned()]);
        Ok(Rule {
            api_groups,
            api_versions,
            resources: vec![name.clone()],
            operations: rule.operations.clone(),
            ..Rule::default()
        })
    };
    rule.resources.iter().map(narrow).collect()
}

pub(super) fn lower(document: &Document) -> Result<Lowered, Error> {
    tenants::check(document)?;
    let written = decode::<NamespacePolicySpec>(document)?.spec;
    if written.validations.is_empty() {
        return Err(document.error("spec.validations", "must have at least one validation"));
    }
    let Constraints { resource_rules, object_selector } = written.match_constraints;
    let mut spec = Spec {
        constraints: MatchResources { resource_rules, object_selector, ..MatchResources::default() },
        conditions: written.match_conditions,
        variables: written.variables,
        steps: vec![Step::Validations(written.validations)],
        failure_policy: written.failure_policy,
        workloads: written.workloads,
        home: Some(document.namespace().to_owned()),
        timeout: Some(TIMEOUT),
        ..Spec::default()
    };
    check::spec(document, Kind::NamespacePolicy, &spec)?;
    let rules = spec.constraints.resource_rules.iter().enumerate().map(|(i, rule)| narrowed(document, i, rule));
    spec.constraints.resource_rules = rules.collect::<Result<Vec<_>, _>>()?.concat();
    tenants::confine(&mut spec.constraints, document);
    let binding = Binding { actions: written.validation_actions.unwrap_or(vec![Action::Deny]), ..Binding::built_in() };
    check::binding(document, &binding)?;
    let policy = Policy::new(Kind::NamespacePolicy, document, spec, vec![binding]);
    Ok(Lowered::Policy(Policy { name: tenants::name(document), ..policy }.into()))
}
