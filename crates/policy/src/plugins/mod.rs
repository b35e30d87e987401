//! Kubernetes' admission plugins as policies: their names, their requests, and the flags that switch them on. What each
//! does is in the engine.

mod catalogue;
mod flags;

use serde_json::Value as Json;

pub use self::catalogue::*;
pub use self::flags::Flags;
use crate::matching::{MatchResources, Rule};
use crate::{Action, Binding, Phase, Policy, ReinvocationPolicy, Spec};

/// Names that kube-apiserver's flags take and that need nothing here, each with why.
const IDLE: [(&str, &str); 5] = [
    ("MutatingAdmissionPolicy", "tollgate runs the policies of --policies in any case"),
    ("ValidatingAdmissionPolicy", "tollgate runs the policies of --policies in any case"),
    ("MutatingAdmissionWebhook", "kube-apiserver calls the webhooks, tollgate among them"),
    ("ValidatingAdmissionWebhook", "kube-apiserver calls the webhooks, tollgate among them"),
    ("PodTopologyLabels", "Kubernetes 1.34 has it behind a feature gate that is off, and tollgate lacks it"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Plugin {
    pub entry: &'static Entry,
    /// Null if there is none.
    pub config: Json,
    /// Where `config` stands in the policy's origin.
    pub field: String,
}

pub(crate) enum Named {
    Plugin(&'static Entry),
    Idle(&'static str),
}

pub(crate) fn find(name: &str) -> Result<Named, String> {
    if let Some(entry) = CATALOGUE.iter().find(|entry| entry.name == name) {
        return Ok(Named::Plugin(entry));
    }
    if let Some((_, why)) = IDLE.iter().find(|(idle, _)| *idle == name) {
        return Ok(Named::Idle(why));
    }
    if name == "PersistentVolumeLabel" {
        return Err("PersistentVolumeLabel needs a cloud's API, and Kubernetes has removed it".into());
    }
    let name = tollgate_value::text::truncate(name, 100);
    let known = CATALOGUE.iter().map(|entry| entry.name).chain(IDLE.map(|(name, _)| name));
    let nearest = known.min_by_key(|known| strsim::levenshtein(&known.to_lowercase(), &name.to_lowercase()));
    Err(format!("there is no admission plugin {name:?}; did you mean {}?", nearest.unwrap_or_default()))
}

impl Entry {
    /// Its place in kube-apiserver's order, from 1.
    pub fn order(&self) -> u32 {
        1 + CATALOGUE.iter().take_while(|entry| entry.name != self.name).count() as u32
    }

    pub fn acts_in(&self, phase: Phase) -> bool {
        !if phase == Phase::Mutate { self.mutates } else { self.validates }.is_empty()
    }

    /// What whoever switches it on must know.
    pub fn caution(&self) -> Option<&'static str> {
        Some(match self.name {
            "NodeRestriction" => {
                "NodeRestriction puts tollgate in the kubelets' path: while it is down, their heartbeats fail and nodes turn NotReady"
            }
            "TaintNodesByCondition" => "with TaintNodesByCondition, no node can join while tollgate is down",
            "NamespaceAutoProvision" => {
                "NamespaceAutoProvision works only if kube-apiserver's own NamespaceLifecycle is off, since that answers 404 first"
            }
            _ => return None,
        })
    }

    pub(crate) fn rules(&self) -> Vec<Rule> {
        [self.mutates, self.validates, self.advises].into_iter().flat_map(rules).collect()
    }
}

impl Plugin {
    /// The plugin's own requests become the bindings, so `spec.constraints` can only narrow them.
    pub(crate) fn into_policy(self, mut spec: Spec, actions: &[Action]) -> (Spec, Vec<Binding>) {
        let entry = self.entry;
        if spec.constraints.resource_rules.is_empty() {
            spec.constraints.resource_rules = entry.rules();
        }
        let sides = [
            (Phase::Mutate, entry.mutates, actions),
            (Phase::Validate, entry.validates, actions),
            (Phase::Validate, entry.advises, &[Action::Warn]),
        ];
        let bindings =
            sides.into_iter().filter(|(_, written, _)| !written.is_empty()).map(|(phase, written, actions)| Binding {
                phase: Some(phase),
                resources: MatchResources { resource_rules: rules(written), ..MatchResources::default() },
                actions: actions.to_vec(),
                ..Binding::built_in()
            });
        let reads = entry.watches.map(Stored::as_read).into_iter().collect();
        (
            Spec { reads, reinvocation_policy: ReinvocationPolicy::IfNeeded, plugin: Some(self), ..spec },
            bindings.collect(),
        )
    }
}

impl Policy {
    pub fn plugin(&self) -> Option<&'static Entry> {
        self.spec.plugin.as_ref().map(|plugin| plugin.entry)
    }
}
