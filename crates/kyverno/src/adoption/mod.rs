//! Kyverno's objects in a cluster: their `kinds`, what each is for, and their `status`.

mod kinds;
mod stand_ins;
mod status;

use serde_json::Value as Json;
use tollgate_policy::definitions::Condition;
use tollgate_policy::load::adoption::{Adopted, Adopter, ForeignKind, Role};
use tollgate_policy::load::{DialectLoader, Output};
use tollgate_policy::matching::fits_wildcard;
use tollgate_policy::{Document, Stored};

use crate::Kyverno;

/// This adopts Kyverno's objects.
#[derive(Debug)]
pub struct KyvernoAdopter {
    /// Only the PolicyExceptions in these namespaces count. A name may start or end with `*`.
    pub exception_namespaces: Vec<String>,
    /// This is the namespace and the name of Kyverno's ConfigMap. Without it, the defaults of Kyverno's chart apply.
    pub config_map: Option<(String, String)>,
}

impl Adopter for KyvernoAdopter {
    fn kinds(&self) -> &'static [ForeignKind] {
        &kinds::KINDS
    }

    fn config_map(&self) -> Option<(&str, &str)> {
        self.config_map.as_ref().map(|(namespace, name)| (&**namespace, &**name))
    }

    fn task_condition(&self) -> Option<&'static str> {
        Some(crate::load::MAY_BE_A_TASK)
    }

    fn role(&self, object: &Stored) -> Role {
        let may_except = || self.exception_namespaces.iter().any(|pattern| fits_wildcard(pattern, &object.namespace));
        match (object.group(), &*object.kind) {
            (_, "PolicyException") if !may_except() => Role::Ignored(format!(
                "exceptions in the namespace {} do not count; see --exception-namespaces",
                object.namespace
            )),
            ("policies.kyverno.io", "PolicyException") => {
                let document = object.document();
                let named = document.json["spec"]["policyRefs"].as_array().into_iter().flatten();
                let subject = |it: &Json| Some([it["kind"].as_str()?.to_owned(), it["name"].as_str()?.to_owned()]);
                Role::Setting(Some(named.filter_map(subject).collect()))
            }
            (_, "GlobalContextEntry" | "ConfigMap") => Role::Setting(None),
            _ => Role::Policy,
        }
    }

    fn translate(&self, own: &[&Document], others: &[Document], output: &mut Output) {
        // Among files, Kyverno's ConfigMap is told by its name and its filters. This one was named by the operator.
        let mut others = others.to_vec();
        for Document { json, .. } in others.iter_mut().filter(|it| it.kind() == "ConfigMap") {
            json["metadata"]["name"] = "kyverno".into();
            json["data"]["resourceFilters"] = json["data"]["resourceFilters"].as_str().unwrap_or_default().into();
        }
        Kyverno.translate(own, &others, output);
    }

    fn stand_ins(&self, policy: &Document) -> Vec<Vec<Document>> {
        stand_ins::of(policy).into_iter().map(|stand_in| vec![stand_in]).collect()
    }

    fn status(&self, adopted: &Adopted, conditions: &[Condition]) -> Option<Json> {
        status::of_object(&adopted.object, conditions)
    }
}
