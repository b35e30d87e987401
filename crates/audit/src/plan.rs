//! Which resources to list, in which versions, and for which policies.

use std::borrow::Cow;
use std::collections::HashSet;

use tollgate_cluster::{Error, Served};
use tollgate_policy::matching::{Attributes, Match, MatchResources, Operation, Resource};
use tollgate_policy::{Phase, Policy};

use super::Audit;

/// A plan says which resources an audit lists.
#[derive(Default)]
pub struct Plan {
    pub targets: Vec<Target>,
    /// Each `apiVersion` whose resources are not known, with the policies that may be about them.
    pub undiscovered: Vec<(String, Vec<usize>, Error)>,
}

/// A target is one resource, with the policies that judge its objects.
pub struct Target {
    pub served: Served,
    /// Positions, each with the operation under which the policy sees the objects.
    pub policies: Vec<(usize, Operation)>,
}

fn resource(served: &Served) -> Resource<'_> {
    let (group, version) = served.api_version.split_once('/').unwrap_or(("", &served.api_version));
    Resource { group, version, resource: &served.plural }
}

impl Target {
    pub fn resource(&self) -> Resource<'_> {
        resource(&self.served)
    }
}

/// Whether it may want some object of the resource, whatever the name.
fn wants(policy: &Policy, served: &Served, operation: Operation) -> bool {
    let (resource, namespace) = (resource(served), if served.namespaced { "any" } else { "" });
    let request = Attributes { operation, resource, requested: resource, subresource: "", name: "", namespace };
    let versions = [resource.version.to_owned()];
    let found = |resources: &MatchResources| {
        let mut resources = Cow::Borrowed(resources);
        if resources.resource_rules.iter().any(|rule| !rule.resource_names.is_empty()) {
            resources.to_mut().resource_rules.iter_mut().for_each(|rule| rule.resource_names.clear());
        }
        resources.matches_rules_among(&request, Some(&versions))
    };
    !request.is_exempt()
        && found(&policy.spec.constraints) == Match::Yes
        && policy.bindings_in(Phase::Validate).any(|binding| found(&binding.resources) != Match::No)
}

impl Audit<'_> {
    fn runs(&self, policy: &Policy) -> bool {
        policy.is_audited() && (self.policies.is_empty() || self.policies.contains(&policy.name))
    }

    /// A policy sees each object once, in the most preferred version that it names.
    pub async fn plan(&self) -> Result<Plan, Error> {
        let (mut plan, mut seen) = (Plan::default(), HashSet::new());
        for api_version in self.api.api_versions().await? {
            let group = api_version.split_once('/').map_or("", |(group, _)| group);
            let names_group = |policy: &Policy| {
                let mut groups = policy.spec.constraints.resource_rules.iter().flat_map(|rule| &rule.api_groups);
                groups.any(|named| named == group || named == "*")
            };
            let all = self.engine.policies().iter().map(|compiled| &compiled.policy).enumerate();
            let policies: Vec<_> = all.filter(|(_, policy)| self.runs(policy) && names_group(policy)).collect();
            if policies.is_empty() {
                continue;
            }
            let resources = self.api.stored_resources(&api_version).await.unwrap_or_else(|error| {
                plan.undiscovered.push((api_version.clone(), policies.iter().map(|it| it.0).collect(), error));
                Vec::new()
            });
            for served in resources.into_iter().filter(|served| served.namespaced || self.namespace.is_none()) {
                let wanting = policies.iter().filter_map(|(position, policy)| {
                    let operation =
                        [Operation::Create, Operation::Update].into_iter().find(|it| wants(policy, &served, *it))?;
                    seen.insert((*position, resource(&served).to_string())).then_some((*position, operation))
                });
                let policies: Vec<_> = wanting.collect();
                plan.targets.extend((!policies.is_empty()).then_some(Target { served, policies }));
            }
        }
        Ok(plan)
    }
}
