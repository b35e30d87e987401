//! `tollgate convert`: Gatekeeper's, Kyverno's and native policies as AdmissionPolicies to apply to a cluster.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::Value as Json;
use tollgate_engine::Engine;
use tollgate_policy::load::{Translation, mutates};
use tollgate_policy::{Document, Phase, Policy};
use tollgate_sources::DIALECTS;
use tollgate_value::secrets;

use crate::{Error, Grade, input, notice};

/// This is a run of `tollgate convert`.
pub struct Convert {
    pub paths: Vec<PathBuf>,
    /// Every policy that validates only audits.
    pub audits: bool,
}

impl Convert {
    /// If anything is refused, nothing is printed, since the output is piped into `kubectl apply`.
    pub fn run(self) -> Result<Grade, Error> {
        let input::PolicyFiles { mut documents, unreadable, .. } = input::read_policies(&self.paths)?;
        documents.retain(|it| !it.is_for_a_tool());
        let loader = DIALECTS.loader();
        documents
            .iter()
            .flat_map(|it| loader.unknown_targets(it))
            .for_each(|unknown| notice(&unknown.error.to_string()));
        let Translation { mut documents, policies: built, warnings, refusals } = loader.translate(documents);
        let mut refusals: Vec<_> = unreadable.iter().chain(&refusals).map(ToString::to_string).collect();
        refusals.extend(built.iter().map(|it| match &it.spec.task {
            Some(task) => match &task.refusal {
                Some(cause) => format!("{}: {task}: {cause}", it.origin.locate(&cause.field)),
                None => {
                    format!("{}: {task} acts on stored objects, so run it as it is, with --manage-resources", it.origin)
                }
            },
            None => format!("{}: an AdmissionPolicy cannot express a {}", it.origin, it.kind),
        }));
        documents.retain(|it| loader.load(vec![it.clone()]).map_err(|error| refusals.push(error.to_string())).is_ok());
        let set = loader.load(documents.iter().filter(|it| is_policy(it)).cloned().collect())?;
        warnings.iter().chain(&set.warnings).for_each(|warning| notice(&warning.to_string()));
        let native = loader.translate_native(documents);
        refusals.extend(native.refusals.iter().map(ToString::to_string));
        let (mut policies, others): (Vec<_>, Vec<_>) = native.documents.into_iter().partition(is_policy);
        policies.iter_mut().filter(|_| self.audits).for_each(drop_mutating_parts);
        let engine = Engine::new(DIALECTS, loader.load(policies.clone())?, None);
        refusals.extend(engine.problems().iter().map(ToString::to_string));
        if !refusals.is_empty() {
            refusals.iter().for_each(|refusal| notice(&format!("not converted: {refusal}")));
            notice("nothing was printed; mend what was refused, or take it out of the input");
            return Ok(Grade::Error);
        }
        let compiled = || engine.policies().iter();
        let param_kinds: HashSet<_> =
            compiled().flat_map(|it| &it.policy.spec.param_kind).map(|it| &*it.kind).collect();
        let is_param = |it: &&Document| !secrets::is_in(&it.json) && param_kinds.contains(it.kind());
        // These can refuse or change a request whatever their actions are.
        let can_act = |policy: &Policy| policy.counts() || policy.spec.acts_in(Phase::Mutate);
        let acting: HashSet<_> =
            compiled().filter(|it| self.audits && can_act(&it.policy)).map(|it| &*it.key).collect();
        let (acting, kept): (Vec<_>, Vec<_>) =
            policies.iter().partition(|it| acting.contains(&*format!("{}/{}", it.kind(), it.name())));
        for document in acting {
            notice(&format!("left out: {} mutates or counts, which --audit cannot hold back", document.name()));
        }
        let printed: Vec<_> = kept.into_iter().chain(others.iter().filter(is_param)).collect();
        if printed.is_empty() {
            return Err(Error::Usage("there is no policy in force in these files".into()));
        }
        let mut text = String::new();
        for document in &printed {
            text.push_str("---\n");
            text.push_str(&serde_saphyr::to_string(&self.fit_to_apply(document)).map_err(io::Error::other)?);
        }
        io::stdout().write_all(text.as_bytes())?;
        let read: BTreeSet<_> = compiled()
            .flat_map(|it| it.policy.spec.kinds())
            .map(|it| format!("{} {}", it.api_version, it.kind))
            .collect();
        if !read.is_empty() {
            notice(&format!("workers must be allowed to watch {}", Vec::from_iter(read).join(", ")));
        }
        Ok(Grade::Pass)
    }

    /// Without what a cluster has added.
    fn fit_to_apply(&self, document: &Document) -> Json {
        let mut json = document.json.clone();
        json.as_object_mut().into_iter().for_each(|fields| drop(fields.remove("status")));
        json["metadata"]
            .as_object_mut()
            .into_iter()
            .for_each(|it| it.retain(|name, _| ["name", "namespace", "labels", "annotations"].contains(&&**name)));
        if let Some(Json::Object(annotations)) = json["metadata"].get_mut("annotations") {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        if self.audits && document.kind() == "AdmissionPolicy" {
            let spec = &mut json["spec"];
            let units = if spec["parts"].is_array() {
                spec["parts"].as_array_mut().map_or(&mut [][..], |it| it)
            } else {
                std::slice::from_mut(spec)
            };
            units.iter_mut().for_each(|unit| unit["validationActions"] = serde_json::json!(["Audit"]));
        }
        if document.group() == "tollgate.dev" {
            tollgate_policy::spell_nulls(&mut json["spec"]);
        }
        json
    }
}

/// A policy that only mutates stays whole, and is left out as such.
fn drop_mutating_parts(policy: &mut Document) {
    let name = policy.name().to_owned();
    if let Some(Json::Array(parts)) = policy.json.pointer_mut("/spec/parts")
        && parts.iter().any(mutates)
        && !parts.iter().all(mutates)
    {
        parts.retain(|part| !mutates(part));
        notice(&format!("left out: the parts of {name} that mutate, which --audit cannot hold back"));
    }
}

fn is_policy(document: &Document) -> bool {
    document.group() == "tollgate.dev"
        || (document.group() == "admissionregistration.k8s.io" && document.kind().contains("AdmissionPolicy"))
}
