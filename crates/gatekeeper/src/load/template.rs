//! `ConstraintTemplate`: the code, the schema of the parameters, and what the code needs.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};
use tollgate_policy::matching::Operation;
use tollgate_policy::{Document, Error, Origin, built_in, decode};

use super::code::Reading;
use super::config::{Config, api_version};
use super::matching::Operations;

const SYNC_DATA: &str = "metadata.gatekeeper.sh/requires-sync-data";

pub(super) struct Template<'a> {
    pub document: &'a Document,
    pub kind: String,
    pub schema: &'a Json,
    /// The parameters may have fields that the schema lacks.
    pub is_legacy: bool,
    /// The fields of an AdmissionPolicy's spec that hold the code.
    pub code: Json,
    pub origin: Origin,
    /// The target's `operations`.
    listed: Vec<Operation>,
    reading: Reading,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TemplateSpec {
    #[serde(rename = "crd")]
    _crd: IgnoredAny,
    targets: [Target; 1],
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Target {
    target: String,
    rego: String,
    libs: Vec<String>,
    code: Vec<Code>,
    operations: Vec<Operation>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Code {
    engine: String,
    source: Source,
}

/// The fields of both engines.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Source {
    rego: String,
    libs: Vec<String>,
    #[serde(rename = "version")]
    _version: IgnoredAny,
    validations: Vec<Json>,
    variables: Vec<Json>,
    #[serde(alias = "matchCondition")]
    match_conditions: Vec<Json>,
    failure_policy: Option<String>,
    #[serde(rename = "generateVAP")]
    _generate: IgnoredAny,
}

#[derive(Deserialize)]
struct Equivalents {
    groups: Vec<String>,
    versions: Vec<String>,
    kinds: Vec<String>,
}

impl<'a> Template<'a> {
    pub fn new(document: &'a Document) -> Result<Self, Error> {
        if document.kind() != "ConstraintTemplate" {
            return Err(document.unsupported("kind", "this kind"));
        }
        let ([target], crd) = (decode::<TemplateSpec>(document)?.spec.targets, &document.json["spec"]["crd"]["spec"]);
        let kind =
            crd["names"]["kind"].as_str().ok_or_else(|| document.error("spec.crd.spec.names.kind", "is missing"))?;
        if target.target != "admission.k8s.gatekeeper.sh" {
            return Err(document.unsupported("spec.targets[0].target", "any target but admission.k8s.gatekeeper.sh"));
        }
        if let Some(i) = target.code.iter().position(|it| !matches!(&*it.engine, "K8sNativeValidation" | "Rego")) {
            return Err(document.unsupported(&format!("spec.targets[0].code[{i}].engine"), "this engine"));
        }
        let find = |engine| {
            target
                .code
                .iter()
                .enumerate()
                .find(|(_, it)| it.engine == engine)
                .map(|(i, it)| (format!("code[{i}].source"), &it.source))
        };
        let (field, code) = match (find("K8sNativeValidation"), find("Rego")) {
            (Some((field, it)), _) => (
                field,
                json!({"validations": it.validations, "variables": it.variables, "matchConditions": it.match_conditions, "failurePolicy": it.failure_policy}),
            ),
            (None, Some((field, it))) if target.rego.is_empty() => {
                (field, json!({"rego": {"source": it.rego, "libs": it.libs}}))
            }
            _ if target.rego.is_empty() => return Err(document.error("spec.targets[0]", "has neither rego nor code")),
            _ => ("rego".into(), json!({"rego": {"source": target.rego, "libs": target.libs}})),
        };
        Ok(Self {
            document,
            kind: kind.to_owned(),
            schema: &crd["validation"]["openAPIV3Schema"],
            is_legacy: crd["validation"]["legacySchema"].as_bool().unwrap_or(!document.api_version().ends_with("/v1")),
            listed: target.operations,
            reading: Reading::of(&code),
            code,
            origin: document.origin.under(&format!("spec.targets[0].{field}")),
        })
    }

    /// Finds why the template's Rego would be refused. With a constraint, the engine finds that.
    pub fn mistake(&self) -> Option<Error> {
        let rego = &self.code["rego"];
        let libraries = rego["libs"].as_array().into_iter().flatten().filter_map(Json::as_str);
        let sources = Vec::from_iter([rego["source"].as_str()?].into_iter().chain(libraries));
        let error = tollgate_rego::Program::new(&sources, None).err()?;
        let part = error.module.checked_sub(1).map_or("rego".into(), |position| format!("libs[{position}]"));
        Some(Error::new(&self.origin, format!("ConstraintTemplate {:?}: {part}: {error}", self.document.name())))
    }

    /// The operations that reach a constraint with these parameters.
    ///
    /// Gatekeeper's webhook takes only CREATE and UPDATE by default. A template that lists another operation, or whose
    /// code reports a violation for it, was written for a Gatekeeper that is set up to take it.
    pub fn operations(&self, parameters: &Json) -> Operations {
        let is_wanted = |it: &Operation| match &self.listed[..] {
            [] => matches!(it, Operation::Create | Operation::Update) || self.reading.is_about(*it, parameters),
            listed => listed.contains(it) || listed.contains(&Operation::All),
        };
        let all = [Operation::Create, Operation::Update, Operation::Delete, Operation::Connect];
        let names = all.into_iter().filter(is_wanted).map(Operation::as_str).collect();
        Operations { names, is_exhaustive: !self.listed.is_empty() }
    }

    pub fn reads_inventory(&self) -> bool {
        !self.reading.inventory.is_empty()
    }

    /// Whether its Rego looks into `data.inventory` for a kind that nothing names.
    pub fn may_miss_kinds(&self, config: &Config) -> bool {
        config.synced.is_empty()
            && self.document.json["metadata"]["annotations"][SYNC_DATA].is_null()
            && self.reading.inventory.iter().any(|steps| spelt_kind(steps).is_none())
    }

    /// The `apiVersion`s and kinds that its Rego may find in `data.inventory`: those that are synced, that an annotation
    /// names, or that the code spells out.
    pub fn inventory(&self, config: &Config) -> Result<Vec<(String, String)>, Error> {
        if !self.reads_inventory() {
            return Ok(Vec::new());
        }
        let mut found = config.synced.clone();
        if let Some(written) = self.document.json["metadata"]["annotations"][SYNC_DATA].as_str() {
            let needs: Vec<Vec<Equivalents>> = serde_json::from_str(written.trim().trim_matches('"'))
                .map_err(|error| self.document.error("metadata.annotations", format!("{SYNC_DATA}: {error}")))?;
            for Equivalents { groups, versions, kinds } in needs.iter().flatten() {
                let versions =
                    groups.iter().flat_map(|group| versions.iter().map(move |version| api_version(group, version)));
                found
                    .extend(versions.flat_map(|version| kinds.iter().map(move |kind| (version.clone(), kind.clone()))));
            }
        }
        found.extend(self.reading.inventory.iter().filter_map(|steps| spelt_kind(steps)));
        Ok(found)
    }
}

/// The `apiVersion` and kind in the steps of a reference such as `data.inventory.namespace[_]["apps/v1"].Deployment`. For
/// any version, a built-in kind is taken in v1.
fn spelt_kind(steps: &[String]) -> Option<(String, String)> {
    let start = if steps.first()? == "cluster" { 1 } else { 2 };
    match [steps.get(start)?, steps.get(start + 1)?].map(String::as_str) {
        [_, ""] => None,
        ["", kind] => built_in::kinds()
            .find(|(_, own)| *own == kind)
            .map(|(group, _)| (api_version(group, "v1"), kind.to_owned())),
        [version, kind] => Some((version.to_owned(), kind.to_owned())),
    }
}
