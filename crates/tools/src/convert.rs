//! `tollgate convert`: Gatekeeper's, Kyverno's and native policies as AdmissionPolicies to apply to a cluster.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::Value as Json;
use tollgate_engine::Engine;
use tollgate_policy::{Document, Set, foreign, secrets};

use crate::{Error, Grade, input, notice};

pub struct Convert {
    pub paths: Vec<PathBuf>,
    /// Every policy that validates only audits.
    pub audits: bool,
}

impl Convert {
    /// What is refused is told, and the rest is still printed.
    pub fn run(self) -> Result<Grade, Error> {
        let mut documents = Vec::new();
        for mut input in input::find(&self.paths)? {
            input.read(|_| true, &mut |document| {
                documents.extend(Some(document).filter(|it| !it.is_for_a_tool()));
                Ok(())
            })?;
        }
        let foreign::Translation { mut documents, warnings, refusals } = foreign::translate(documents);
        let mut refusals: Vec<_> = refusals.iter().map(ToString::to_string).collect();
        documents.retain(|it| {
            Set::from_documents(vec![it.clone()]).map_err(|error| refusals.push(error.to_string())).is_ok()
        });
        let set = Set::from_documents(documents.iter().filter(|it| is_policy(it)).cloned().collect())?;
        warnings.iter().chain(&set.warnings).for_each(|warning| notice(warning));
        let (policies, others): (Vec<_>, Vec<_>) =
            foreign::native::translate(documents).documents.into_iter().partition(is_policy);
        let engine = Engine::new(Set::from_documents(policies.clone())?, None);
        refusals.extend(engine.problems().iter().map(ToString::to_string));
        // A policy's parts go together, or not at all.
        let compiled = || engine.policies().iter();
        let broken: Vec<_> = compiled()
            .filter(|it| engine.problems().iter().any(|problem| problem.policy == it.key))
            .map(|it| it.policy.family())
            .collect();
        let is_whole = |it: &&Document| {
            it.kind() != "AdmissionPolicy" || !broken.contains(&it.json["spec"]["partOf"].as_str().unwrap_or(it.name()))
        };
        let is_param = |it: &&Document| {
            !secrets::is_in(&it.json)
                && compiled().flat_map(|it| &it.policy.spec.param_kind).any(|kind| kind.kind == it.kind())
        };
        let (acting, kept): (Vec<_>, Vec<_>) =
            policies.iter().filter(is_whole).partition(|it| self.audits && it.json["spec"].get("mutations").is_some());
        acting
            .iter()
            .for_each(|it| notice(&format!("left out: {} mutates, which --audit cannot hold back", it.name())));
        let printed: Vec<_> = kept.into_iter().chain(others.iter().filter(is_param)).collect();
        let mut out = io::BufWriter::new(io::stdout());
        for document in &printed {
            write!(out, "---\n{}", serde_saphyr::to_string(&self.fit_to_apply(document)).map_err(io::Error::other)?)?;
        }
        out.flush()?;
        let read: BTreeSet<_> = compiled()
            .flat_map(|it| it.policy.spec.kinds())
            .map(|it| format!("{} {}", it.api_version, it.kind))
            .collect();
        if !read.is_empty() {
            notice(&format!("workers must be allowed to watch {}", Vec::from_iter(read).join(", ")));
        }
        refusals.iter().for_each(|refusal| notice(&format!("not converted: {refusal}")));
        match (refusals.is_empty(), printed.is_empty()) {
            (true, true) => Err(Error::Usage("there is no policy in force in these files".into())),
            (true, false) => Ok(Grade::Pass),
            (false, _) => Ok(Grade::Error),
        }
    }

    /// Without what a cluster has added.
    fn fit_to_apply(&self, document: &Document) -> Json {
        let mut json = document.json.clone();
        json.as_object_mut().into_iter().for_each(|fields| drop(fields.remove("status")));
        json["metadata"]
            .as_object_mut()
            .into_iter()
            .for_each(|it| it.retain(|name, _| ["name", "namespace", "labels", "annotations"].contains(&&**name)));
        if self.audits && document.kind() == "AdmissionPolicy" {
            json["spec"]["validationActions"] = serde_json::json!(["Audit"]);
        }
        json
    }
}

fn is_policy(document: &Document) -> bool {
    document.group() == "tollgate.dev"
        || (document.group() == "admissionregistration.k8s.io" && document.kind().contains("AdmissionPolicy"))
}
