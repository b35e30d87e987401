//! `ClusterQuota`: a ResourceQuota over any number of namespaces.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::Value;

use super::{Lowered, check, decode};
use crate::matching::{MatchResources, Operation, Rule};
use crate::quota::writes::{CHANGES_METADATA, creation, reads_metadata, rules};
use crate::quota::{self, Amount, Limit, Quota, ScopeName, ScopeRequirement, ScopeSelector, Uncountable};
use crate::selector::{Operator, Selector};
use crate::{Binding, Document, Error, FailurePolicy, Kind, NamedExpression, Policy, Spec, Step};

const MAX_LIMITS: usize = 256;
const MAX_OVERRIDES: usize = 5000;

/// Limits what the objects in any number of namespaces use together.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct ClusterQuotaSpec {
    /// The limits, under the names that a ResourceQuota uses, such as `pods`, `requests.cpu` or `count/jobs.batch`.
    #[schemars(schema_with = "quantities")]
    hard: BTreeMap<String, Value>,
    /// The namespaces that share the quota. All by default.
    #[serde(default)]
    namespace_selector: Selector,
    /// CEL over `namespaceObject` and `object`. Each value gets the whole of `hard`.
    partition_by: Option<String>,
    /// Other amounts for some of the limits, in named partitions.
    #[serde(default)]
    overrides: Vec<Override>,
    /// Only objects that are in all of these scopes count.
    #[serde(default)]
    scopes: Vec<ScopeName>,
    /// Only objects that meet all of these requirements count.
    #[serde(default)]
    scope_selector: ScopeSelector,
    /// What happens when usage cannot be counted. Fail by default.
    #[serde(default)]
    failure_policy: FailurePolicy,
    /// The workers that work out usage. `default` by default.
    pool: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Override {
    /// Values of `partitionBy`, as strings.
    partitions: Vec<String>,
    /// The amounts for each of those partitions. Each name must be in `spec.hard`, which has the amounts for the rest.
    #[schemars(schema_with = "quantities")]
    hard: BTreeMap<String, Value>,
}

/// Decoding drops nulls, and a limit without a value must not vanish.
fn check_values(document: &Document, field: &str, hard: &Value) -> Result<(), Error> {
    let empty = hard.as_object().into_iter().flatten().find(|(_, value)| value.is_null());
    empty.map_or(Ok(()), |(name, _)| Err(document.error(&format!("{field}.{name}"), "has no value")))
}

fn add_overrides(document: &Document, quota: &mut Quota, overrides: Vec<Override>) -> Result<(), Error> {
    if !overrides.is_empty() && quota.partition_by.is_none() {
        return Err(document.error("spec.overrides", "names partitions, so the quota needs spec.partitionBy"));
    }
    for (i, Override { partitions, hard }) in overrides.into_iter().enumerate() {
        let error = |field: &str, problem: &str| document.error(&format!("spec.overrides[{i}].{field}"), problem);
        check_values(document, &format!("spec.overrides[{i}].hard"), &document.json["spec"]["overrides"][i]["hard"])?;
        if partitions.is_empty() || hard.is_empty() {
            return Err(error(if hard.is_empty() { "hard" } else { "partitions" }, "is empty"));
        }
        let amounts = hard.iter().map(|(name, value)| {
            let error = |problem: &str| error(&format!("hard.{name}"), problem);
            let position = quota.limits.iter().position(|limit| limit.name == *name);
            let position =
                position.ok_or_else(|| error("is not in spec.hard, which must limit the other partitions"))?;
            Ok((position, amount(name, value).map_err(|problem| error(&problem.to_string()))?))
        });
        let amounts = amounts.collect::<Result<BTreeMap<_, _>, Error>>()?;
        for partition in partitions {
            if quota.overrides.len() == MAX_OVERRIDES {
                return Err(document.error("spec.overrides", format!("may name at most {MAX_OVERRIDES} partitions")));
            }
            if quota.overrides.insert(partition.clone(), amounts.clone()).is_some() {
                return Err(error("partitions", &format!("names {partition:?} for the second time")));
            }
        }
    }
    Ok(())
}

fn amount(name: &str, value: &Value) -> Result<u64, Uncountable> {
    Amount::parse(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)).counted(name)
}

fn quantities(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "minProperties": 1, "maxProperties": MAX_LIMITS,
        "additionalProperties": {"x-kubernetes-preserve-unknown-fields": true}})
}

pub(super) fn lower(document: &Document) -> Result<Lowered, Error> {
    let written = decode::<ClusterQuotaSpec>(document)?.spec;
    check_values(document, "spec.hard", &document.json["spec"]["hard"])?;
    if !(1..=MAX_LIMITS).contains(&written.hard.len()) {
        return Err(document.error("spec.hard", format!("must have 1 to {MAX_LIMITS} limits")));
    }
    written.namespace_selector.check().map_err(|error| document.error_under("spec.namespaceSelector", error))?;
    let mut scopes = written.scope_selector.match_expressions;
    for (i, ScopeRequirement { scope_name, operator, values }) in scopes.iter().enumerate() {
        let error =
            |field, problem| document.error(&format!("spec.scopeSelector.matchExpressions[{i}].{field}"), problem);
        if *operator != Operator::Exists
            && !matches!(scope_name, ScopeName::PriorityClass | ScopeName::VolumeAttributesClass)
        {
            return Err(error("operator", "must be Exists for this scope"));
        }
        operator.check(values).map_err(|problem| error("values", problem))?;
    }
    let exists = |scope_name| ScopeRequirement { scope_name, operator: Operator::Exists, values: Vec::new() };
    scopes.extend(written.scopes.into_iter().map(exists));
    let has = |name| scopes.iter().any(|scope| scope.scope_name == name);
    if (has(ScopeName::Terminating) && has(ScopeName::NotTerminating))
        || (has(ScopeName::BestEffort) && has(ScopeName::NotBestEffort))
    {
        return Err(document.error("spec.scopes", "conflict, so that no pod would count"));
    }
    let limits = written.hard.iter().map(|(name, value)| {
        limit(name, value, &scopes).map_err(|problem| document.error(&format!("spec.hard.{name}"), problem))
    });
    let limits = limits.collect::<Result<_, _>>()?;
    let mut quota = Quota { limits, scopes, partition_by: written.partition_by, ..Quota::default() };
    add_overrides(document, &mut quota, written.overrides)?;
    let spec = spec(quota, written.namespace_selector, written.failure_policy, check::pool(document, written.pool)?);
    Ok(Lowered::Policy(Box::new(Policy::new(Kind::ClusterQuota, document, spec, vec![Binding::built_in()]))))
}

/// Gives the spec that enforces a quota. Its condition keeps the usual writes to a status, such as a kubelet's, away.
pub(super) fn spec(quota: Quota, namespace_selector: Selector, failure_policy: FailurePolicy, pool: String) -> Spec {
    let condition = || NamedExpression { name: "status-changes-metadata".into(), expression: CHANGES_METADATA.into() };
    Spec {
        constraints: MatchResources { namespace_selector, resource_rules: rules(&quota), ..MatchResources::default() },
        conditions: Vec::from_iter(reads_metadata(&quota).then(condition)),
        failure_policy,
        pool,
        steps: vec![Step::Quota(quota)],
        ..Spec::default()
    }
}

#[derive(Debug, thiserror::Error)]
enum InvalidLimit {
    #[error(
        "is nothing that a quota counts; expected a name such as pods, requests.cpu, \
             requests.nvidia.com/gpu or count/jobs.batch"
    )]
    Unknown,
    #[error("would never count, since the scope {:?} is for {}", .0, .0.resource())]
    OutOfScope(ScopeName),
    #[error(transparent)]
    Amount(#[from] Uncountable),
}

fn limit(name: &str, value: &Value, scopes: &[ScopeRequirement]) -> Result<Limit, InvalidLimit> {
    let (resource, measure) = quota::classify(name).filter(|_| name.len() <= 400).ok_or(InvalidLimit::Unknown)?;
    if let Some(scope) = scopes.iter().find(|scope| scope.scope_name.resource() != resource) {
        return Err(InvalidLimit::OutOfScope(scope.scope_name));
    }
    Ok(Limit::new(name, (resource, measure), amount(name, value)?))
}

/// The requests that an invalid quota is about, as far as that can be told.
pub(super) fn salvage(spec: &Value) -> MatchResources {
    let growth = |(resource, measure): (&str, Option<String>)| {
        let mut update = Rule { operations: vec![Operation::Update], ..creation(resource) };
        if resource == quota::PODS {
            update.resources = vec!["pods/resize".into()];
        }
        [creation(resource)].into_iter().chain(measure.filter(|measure| measure != quota::PODS).map(|_| update))
    };
    let names = spec["hard"].as_object().into_iter().flatten();
    MatchResources {
        resource_rules: names.filter_map(|(name, _)| quota::classify(name)).flat_map(growth).collect(),
        namespace_selector: Selector::deserialize(&spec["namespaceSelector"]).unwrap_or_default(),
        ..MatchResources::default()
    }
}
