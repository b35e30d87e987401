//! From policies to webhook entries.
//!
//! Each phase has a fail-closed entry and a fail-open one. Where their rules overlap, one condition and its negation
//! part them, so that every request goes to exactly one.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};
use tollgate_engine::Engine;
use tollgate_policy::matching::Scope;
use tollgate_policy::{Binding, OWN_KINDS, Phase, Policy};

use super::exemptions::{Exemptions, patterns};
use super::pattern::{Pattern, join, list, rules};

/// kube-apiserver runs the condition for every request. One that is too long loses its namespaces and exclusions, and
/// if it still is, all fails closed.
const MAX_CONDITION_BYTES: usize = 64 << 10;

/// The requests that one binding of one policy may want.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Want {
    patterns: Vec<Pattern>,
    excluded: Vec<Pattern>,
    /// Lists that must each have the namespace, and one that must not.
    namespaces: Vec<Vec<String>>,
    excluded_namespaces: Vec<String>,
}

impl Want {
    fn new(policy: &Policy, binding: &Binding) -> Self {
        let filters = [&policy.spec.constraints, &binding.resources];
        let (mut patterns, narrowing) =
            (Pattern::of(&filters[0].resource_rules), Pattern::of(&filters[1].resource_rules));
        if !filters[1].resource_rules.is_empty() {
            patterns =
                patterns.iter().flat_map(|pattern| narrowing.iter().filter_map(|other| pattern.and(other))).collect();
        }
        let (namespaces, excluded_namespaces): (Vec<_>, Vec<_>) =
            filters.iter().map(|filter| filter.namespace_selector.namespace_names()).unzip();
        Self {
            patterns,
            excluded: filters.iter().flat_map(|filter| Pattern::of(&filter.exclude_resource_rules)).collect(),
            namespaces: namespaces.into_iter().filter(|names| !names.is_empty()).collect(),
            excluded_namespaces: excluded_namespaces.concat(),
        }
    }

    /// What it asks beyond its patterns.
    fn narrowing(&self) -> Vec<String> {
        // A Namespace is selected by its own name, and other cluster-scoped objects always.
        let among = self
            .namespaces
            .iter()
            .map(|names| format!("(!has(request.namespace) || request.namespace in {})", list(names)));
        let outside = (!self.excluded_namespaces.is_empty())
            .then(|| format!("!(has(request.namespace) && request.namespace in {})", list(&self.excluded_namespaces)));
        among
            .chain(outside)
            .chain(self.excluded.iter().map(|pattern| format!("!({})", pattern.strict_condition())))
            .collect()
    }
}

/// True for every request that is wanted, and `None` if that is all that the rules match.
fn condition(wants: &BTreeSet<Want>, is_needed: bool) -> Option<String> {
    let mut narrowings = BTreeMap::<_, BTreeSet<_>>::new();
    for want in wants {
        for pattern in &want.patterns {
            narrowings.entry(pattern.condition()).or_default().insert(join("&&", want.narrowing()));
        }
    }
    let mut patterns = BTreeMap::<_, Vec<_>>::new();
    for (pattern, narrowings) in &narrowings {
        patterns
            .entry((!narrowings.contains("true")).then(|| join("||", narrowings.iter().cloned())))
            .or_default()
            .push(pattern.clone());
    }
    let has_names = wants.iter().flat_map(|want| &want.patterns).any(|pattern| !pattern.names.is_empty());
    if !is_needed && !has_names && patterns.keys().all(Option::is_none) {
        return None;
    }
    let exact = join(
        "||",
        patterns
            .into_iter()
            .map(|(narrowing, patterns)| join("&&", [join("||", patterns)].into_iter().chain(narrowing))),
    );
    if exact.len() <= MAX_CONDITION_BYTES {
        return Some(exact);
    }
    static WARNING: std::sync::Once = std::sync::Once::new();
    WARNING.call_once(|| tracing::warn!("the closed policies name too many namespaces and rules for one condition, so more requests fail closed than they want"));
    Some(join("||", narrowings.into_keys()))
}

fn entry(
    name: String,
    patterns: &[&Pattern],
    failure_policy: &str,
    conditions: Vec<(String, String)>,
    client: Json,
) -> Json {
    let mut entry = json!({
        "name": name, "clientConfig": client, "rules": rules(patterns.iter().copied()), "failurePolicy": failure_policy,
        "matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}, "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": 3, "admissionReviewVersions": ["v1"],
    });
    if !conditions.is_empty() {
        entry["matchConditions"] =
            conditions.into_iter().map(|(name, expression)| json!({"name": name, "expression": expression})).collect();
    }
    entry
}

/// A phase's entries, as kube-apiserver stores them. `client` gives the `clientConfig` for a path.
pub(super) fn entries(
    engine: &Engine,
    phase: Phase,
    exemptions: &Exemptions,
    client: &dyn Fn(&str) -> Json,
) -> Vec<Json> {
    let mut wants = [BTreeSet::new(), BTreeSet::new()];
    for policy in engine.policies().iter().map(|compiled| &compiled.policy) {
        for binding in policy.bindings_in(phase) {
            wants[usize::from(policy.fails_closed(phase, binding))].insert(Want::new(policy, binding));
        }
    }
    let is_reachable =
        |pattern: &&Pattern| !exemptions.0.iter().flat_map(|it| &it.patterns).any(|exempt| exempt.covers(pattern));
    let [mut open, mut closed] = wants
        .each_ref()
        .map(|wants| wants.iter().flat_map(|want| &want.patterns).filter(is_reachable).collect::<Vec<_>>());
    let overlap: Vec<_> = open
        .iter()
        .copied()
        .filter(|pattern| closed.iter().any(|other| pattern.and(other).or(other.and(pattern)).is_some()))
        .collect();
    let mut parting = condition(&wants[1], !overlap.is_empty());
    // The condition ignores versions, so the closed entry must take all that the open one gives up.
    closed.extend(&overlap);
    if parting.take_if(|condition| condition.len() > MAX_CONDITION_BYTES).is_some() {
        closed.append(&mut open);
    }
    let negated = parting
        .as_ref()
        .filter(|_| !overlap.is_empty())
        .map(|condition| ("not-fail-closed".to_owned(), format!("!({condition})")));
    let sides = [
        ("closed", "Fail", closed, parting.clone().map(|condition| ("fail-closed".to_owned(), condition))),
        ("open", "Ignore", open, negated),
    ];
    let mut entries = Vec::new();
    for (side, failure_policy, patterns, parting) in
        sides.into_iter().filter(|(_, _, patterns, _)| !patterns.is_empty())
    {
        let exempt = exemptions
            .0
            .iter()
            .filter_map(|it| Some((format!("exempt-{}", it.name), format!("!({})", it.condition(&patterns)?))));
        let name = format!("{}-{side}.tollgate.dev", phase.as_str());
        let mut entry = entry(name, &patterns, failure_policy, exempt.chain(parting).collect(), client(phase.as_str()));
        if phase == Phase::Mutate {
            entry["reinvocationPolicy"] = "IfNeeded".into();
        }
        entries.push(entry);
    }
    if phase == Phase::Validate {
        let mut own = patterns("tollgate.dev", &OWN_KINDS.each_ref().map(|kind| kind.plural), &[]);
        own.iter_mut().for_each(|pattern| pattern.operations = ["CREATE", "UPDATE"].into());
        entries.push(entry("check.tollgate.dev".into(), &Vec::from_iter(&own), "Ignore", Vec::new(), client("check")));
    }
    entries
}

/// What the exemptions keep from a policy, of what it names.
pub(crate) struct Unreached {
    pub is_everything: bool,
    pub message: String,
}

/// This error says that the exemptions keep requests from a plugin that guards them.
#[derive(Debug, thiserror::Error)]
#[error(
    "the webhooks leave out requests that the plugin {plugin} must see; pass --disable-exemptions={exemptions}, and they will \
     fail while tollgate is down"
)]
/// This names an admission plugin, and the exemptions that keep some of its requests from tollgate.
pub struct HiddenFromPlugin {
    plugin: String,
    exemptions: String,
}

impl Exemptions {
    /// A plugin has no status to say so in, so one that would never see a resource that it guards is an error.
    pub fn check_plugin(&self, plugin: &Policy) -> Result<(), HiddenFromPlugin> {
        let wanted: Vec<_> = plugin.bindings.iter().flat_map(|binding| Want::new(plugin, binding).patterns).collect();
        let hiding = self
            .0
            .iter()
            .filter(|it| it.patterns.iter().any(|exempt| wanted.iter().any(|pattern| exempt.covers(pattern))));
        match hiding.map(|it| it.name).collect::<Vec<_>>().join(",") {
            names if names.is_empty() => Ok(()),
            exemptions => Err(HiddenFromPlugin { plugin: plugin.name.clone(), exemptions }),
        }
    }

    pub(crate) fn unreached(&self, policy: &Policy) -> Option<Unreached> {
        let never_sent = patterns("admissionregistration.k8s.io", &["*/*"], &[]);
        let (mut causes, mut is_everything) = (BTreeSet::new(), true);
        for want in policy.bindings.iter().map(|binding| Want::new(policy, binding)) {
            let exempting = |namespace: &String| {
                self.0
                    .iter()
                    .find(|it| it.namespaces.contains(namespace))
                    .map(|it| format!("the namespace {namespace} (exemption {})", it.name))
            };
            causes.extend(want.namespaces.iter().flatten().filter_map(exempting));
            let has_no_namespace =
                want.namespaces.iter().any(|names| names.iter().all(|name| exempting(name).is_some()));
            for pattern in &want.patterns {
                let covering = self
                    .0
                    .iter()
                    .map(|it| (format!("exemption {}", it.name), &it.patterns))
                    .chain([("kube-apiserver never sends them".to_owned(), &never_sent)]);
                let cause = covering.into_iter().find(|(_, exempt)| exempt.iter().any(|exempt| exempt.covers(pattern)));
                is_everything &=
                    cause.is_some() || (has_no_namespace && pattern.scope != Scope::Cluster && pattern.resource != "*");
                let overlaps = self
                    .0
                    .iter()
                    .filter(|it| cause.is_none() && it.patterns.iter().any(|exempt| pattern.and(exempt).is_some()));
                causes.extend(overlaps.map(|it| format!("what the exemption {} covers", it.name)));
                causes.extend(cause.map(|(cause, _)| format!("{} ({cause})", pattern.resource)));
            }
        }
        let subject = if is_everything {
            "no request reaches it, since the webhooks leave out"
        } else {
            "the webhooks leave out"
        };
        (!causes.is_empty()).then(|| Unreached {
            is_everything,
            message: format!("{subject} {}", Vec::from_iter(causes.into_iter().take(20)).join(", ")),
        })
    }
}
