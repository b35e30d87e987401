//! From policies to the entries of the two webhook configurations.

use std::collections::HashMap;

use serde_json::{Value as Json, json};
use tollgate_engine::Engine;
use tollgate_policy::{OWN_KINDS, Phase};
use tollgate_serve::logging::Throttle;
use tollgate_serve::probe;
use tollgate_value::with_parser_stack;

use super::exemptions::patterns;
use super::pattern::{Pattern, rules};
use super::plan::{self, Webhook};
use super::selection::Conditions;
use super::wants::Want;
use super::{Webhooks, versions, wants, workloads};

/// These are a phase's entries as kube-apiserver stores them, but for their `clientConfig`. Each has its path in its place.
pub(super) type Entries = Vec<(String, Json)>;

/// This is what one derivation leaves for the next.
#[derive(Default)]
pub(super) struct Memory {
    conditions: Conditions,
    phases: [wants::Memory; 2],
}

fn entry<'a>(name: &str, patterns: impl IntoIterator<Item = &'a Pattern>, failure_policy: &str) -> Json {
    json!({
        "name": format!("{name}.tollgate.dev"), "rules": rules(patterns), "failurePolicy": failure_policy,
        "matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}, "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": 3, "admissionReviewVersions": ["v1"],
    })
}

pub(super) fn on(operations: &[&'static str], group: &str, resource: &str) -> impl Iterator<Item = Pattern> + use<> {
    let operations = std::collections::BTreeSet::from_iter(operations.iter().copied());
    patterns(group, &[resource], &[])
        .into_iter()
        .map(move |pattern| Pattern { operations: operations.clone(), ..pattern })
}

impl Webhooks {
    /// Gives the entries of the mutating and of the validating configuration. A gateway that takes no token is of an earlier
    /// release, and has only the plain paths. The probe is only needed for objects, which have a status.
    pub(super) fn derive(
        &self,
        engine: &Engine,
        has_token: bool,
        has_objects: bool,
        Memory { conditions, phases }: &mut Memory,
    ) -> [Entries; 2] {
        conditions.turn_over();
        let [mut mutating, mut validating] = with_parser_stack(|| {
            [Phase::Mutate, Phase::Validate].map(|phase| {
                let wants =
                    phases[usize::from(phase == Phase::Validate)].wants(engine, phase, &self.exemptions, conditions);
                let previews = self.previews_workloads && has_token && phase == Phase::Validate;
                let preview = previews.then(|| workloads::webhook(engine, &wants)).flatten();
                let mut entries = self.of_policies(engine, phase, has_token, wants);
                entries.extend(preview.map(|webhook| ("workloads".into(), self.of_workloads(webhook))));
                entries
            })
        });
        let adopted = self.adoption.resources().filter(|_| !self.adoption.is_shadow && has_token);
        let checked = OWN_KINDS.iter().map(|kind| ("tollgate.dev", kind.plural)).chain(adopted);
        let checked = Vec::from_iter(checked.flat_map(|(group, resource)| on(&["CREATE", "UPDATE"], group, resource)));
        let mut check = entry("check", &checked, "Ignore");
        let of_tasks = self.adoption.adopters.iter().find_map(|it| Some((it.task_condition()?, it.kinds())));
        if let Some((condition, kinds)) = of_tasks.filter(|_| self.runs_tasks && has_token) {
            let patterns =
                Vec::from_iter(kinds.iter().flat_map(|kind| on(&["CREATE", "UPDATE"], kind.group, kind.plural)));
            let mut closed = entry("check-closed", &patterns, "Fail");
            closed["matchConditions"] = json!([{"name": "acts-on-stored-objects", "expression": condition}]);
            check["matchConditions"] = json!([{"name": "not-taken", "expression": format!("!({condition})")}]);
            validating.push(("check/closed".into(), closed));
        }
        validating.push(("check".into(), check));
        mutating.extend((has_token && has_objects).then(|| ("probe".into(), self.of_probe())));
        [mutating, validating]
    }

    /// A warning is not worth a long wait.
    fn of_workloads(&self, webhook: Webhook) -> Json {
        let mut entry = self.of_webhook("workloads", webhook);
        entry["timeoutSeconds"] = 2.into();
        entry
    }

    fn of_probe(&self) -> Json {
        let mut entry = entry("probe", &Vec::from_iter(on(&["CREATE"], "coordination.k8s.io", "leases")), "Ignore");
        entry["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": self.lease_namespace}});
        entry["objectSelector"] = json!({"matchLabels": {probe::KEY: self.name}});
        entry["reinvocationPolicy"] = "Never".into();
        entry
    }

    fn of_policies(&self, engine: &Engine, phase: Phase, has_token: bool, mut wants: Vec<Want>) -> Entries {
        static THROTTLE: Throttle = Throttle::new();
        let conversions = if has_token { versions::split_off(&mut wants) } else { Default::default() };
        let [only, original, converted] = match phase {
            Phase::Mutate => ["mutate", "mutate/original", "mutate/converted"],
            Phase::Validate => ["validate", "validate/original", "validate/converted"],
        };
        let usual = (if conversions.is_empty() { only } else { original }, None, wants);
        let further =
            conversions.into_iter().map(|(condition, wants)| (converted, Some(("other-version", condition)), wants));
        let (mut entries, mut counts) = (Vec::new(), HashMap::<_, usize>::new());
        for (path, of_version, wants) in [usual].into_iter().chain(further) {
            let (webhooks, is_coarse) = plan::webhooks(&wants, phase);
            if is_coarse && THROTTLE.allows() {
                tracing::warn!(
                    "the policies' selectors do not fit in the webhooks, so more requests are sent and fail closed than they select"
                );
            }
            for mut webhook in webhooks {
                let side = if webhook.is_closed { "closed" } else { "open" };
                let count = counts.entry(side).and_modify(|count| *count += 1).or_insert(1);
                let number = if *count == 1 { String::new() } else { format!("-{count}") };
                webhook.conditions.extend(of_version.clone());
                let mut entry = self.of_webhook(&format!("{only}-{side}{number}"), webhook);
                if phase == Phase::Mutate {
                    entry["reinvocationPolicy"] = "IfNeeded".into();
                }
                // By this hash a gateway tells whether the webhooks that fail closed have all that its policies need.
                let side =
                    if side == "open" { format!("open-{:016x}", engine.closed_selection()) } else { side.into() };
                entries.push((if has_token { format!("{path}/{side}") } else { path.into() }, entry));
            }
        }
        entries
    }

    fn of_webhook(&self, name: &str, Webhook { is_closed, cell, patterns, conditions }: Webhook) -> Json {
        let (mut entry, patterns) =
            (entry(name, &patterns, if is_closed { "Fail" } else { "Ignore" }), Vec::from_iter(&patterns));
        let exempt = self
            .exemptions
            .0
            .iter()
            .filter_map(|it| Some((format!("exempt-{}", it.name), format!("!({})", it.condition(&patterns)?))));
        let conditions = exempt.chain(conditions.into_iter().map(|(name, expression)| (name.to_owned(), expression)));
        let conditions =
            Vec::from_iter(conditions.map(|(name, expression)| json!({"name": name, "expression": expression})));
        if !conditions.is_empty() {
            entry["matchConditions"] = conditions.into();
        }
        entry["namespaceSelector"] = cell.selector();
        entry
    }
}
