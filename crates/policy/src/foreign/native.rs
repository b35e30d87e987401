//! Native policies as AdmissionPolicies, one for each binding.

use serde_json::json;

use super::draft::{Draft, part_name};
use super::{Output, Translation};
use crate::Document;

/// The documents must load as a [`Set`](crate::Set).
pub fn translate(documents: Vec<Document>) -> Translation {
    let is_native =
        |it: &Document| it.group() == "admissionregistration.k8s.io" && it.kind().contains("AdmissionPolicy");
    let (native, mut documents): (Vec<_>, Vec<_>) = documents.into_iter().partition(is_native);
    let (mut output, native) = (Output::default(), crate::set::distinct(native).unwrap_or_default());
    for policy in native.iter().filter(|it| !it.kind().ends_with("Binding")) {
        let binds = |it: &&Document| {
            it.kind().strip_suffix("Binding") == Some(policy.kind()) && it.json["spec"]["policyName"] == policy.name()
        };
        let bindings: Vec<_> = native.iter().filter(binds).collect();
        let is_twin = |it: &Document| {
            it.name() == policy.name() && it.kind() != policy.kind() && it.kind().ends_with("AdmissionPolicy")
        };
        let is_ambiguous = native.iter().chain(&documents).any(is_twin);
        for binding in &bindings {
            let Some(mut draft) = output.keep(Draft::new(policy, policy.json["spec"].clone())) else { continue };
            ["matchResources", "paramRef", "validationActions"]
                .iter()
                .for_each(|it| draft.spec[it] = binding.json["spec"][it].clone());
            draft.spec["judgesFinalizerRemoval"] = json!(true);
            if draft.spec["paramKind"].is_null() {
                draft.spec["paramRef"] = json!(null);
            }
            if bindings.len() > 1 {
                draft.name = part_name(policy.name(), binding.name());
            }
            documents.push(draft.finish(is_ambiguous));
        }
    }
    Translation { documents, warnings: output.warnings, refusals: output.refusals }
}
