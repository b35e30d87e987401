//! Native policies as AdmissionPolicies, one for each binding.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::draft::{Draft, part_name};
use super::{Loader, Output, Translation};
use crate::Document;

impl Loader {
    /// Rewrites the native policies among documents that load as a [`Set`](super::Set).
    pub fn translate_native(&self, documents: Vec<Document>) -> Translation {
        let is_native =
            |it: &Document| it.group() == "admissionregistration.k8s.io" && it.kind().contains("AdmissionPolicy");
        let (native, mut documents): (Vec<_>, Vec<_>) = documents.into_iter().partition(is_native);
        let (mut output, native) = (Output::default(), self.distinct(native).unwrap_or_default());
        // Both are by the policy's name, and then by its kind.
        let mut bound = HashMap::<_, Vec<_>>::new();
        let mut kinds = HashMap::<_, HashSet<_>>::new();
        for document in native.iter().chain(&documents) {
            match document.kind().strip_suffix("Binding") {
                Some(kind) => {
                    bound.entry((document.json["spec"]["policyName"].as_str(), kind)).or_default().push(document)
                }
                None if document.kind().ends_with("AdmissionPolicy") => {
                    _ = kinds.entry(document.name()).or_default().insert(document.kind())
                }
                None => {}
            }
        }
        let mut converted = Vec::new();
        for policy in native.iter().filter(|it| !it.kind().ends_with("Binding")) {
            let bindings = bound.remove(&(Some(policy.name()), policy.kind())).unwrap_or_default();
            let is_ambiguous = kinds.get(policy.name()).is_some_and(|kinds| kinds.len() > 1);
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
                draft.inherit_metadata(binding);
                converted.push(draft.finish(is_ambiguous));
            }
        }
        documents.extend(converted);
        Translation { documents, refusals: output.refusals, ..Translation::default() }
    }
}
