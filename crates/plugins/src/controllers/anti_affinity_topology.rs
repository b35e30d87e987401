//! LimitPodHardAntiAffinityTopology: a pod may keep others off a node, and not off a zone.

use super::Plugin;
use crate::call::{Admission, Call};
use crate::objects::Fields;

pub(super) struct AntiAffinityTopology;

impl Plugin for AntiAffinityTopology {
    fn validate(&self, call: &mut Call<'_>) -> Admission {
        const HOST: &str = "kubernetes.io/hostname";
        let terms = call.spec().at("affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution").items();
        terms.iter().map(|term| term.text("topologyKey")).find(|key| *key != HOST).map_or(Ok(()), |key| {
            call.forbid_as_named(format_args!(
                "affinity.PodAntiAffinity.RequiredDuringScheduling has TopologyKey {key} but only key {HOST} is allowed"
            ))
        })
    }
}
