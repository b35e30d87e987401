//! An AdmissionPolicy in the making.

use serde_json::{Map, Value as Json, json};

use crate::kinds::definitions::API_VERSION;
use crate::{Document, Error, Origin};

/// Annotations for the fields that other engines' kinds lack.
const SETTINGS: [(&str, &str); 4] = [
    ("tollgate.dev/pool", "pool"),
    ("tollgate.dev/timeout", "timeout"),
    ("tollgate.dev/failure-policy", "failurePolicy"),
    ("tollgate.dev/workloads", "workloads"),
];

/// A draft is an AdmissionPolicy that a dialect is making from one of its own documents.
#[derive(Clone)]
pub struct Draft {
    pub name: String,
    pub spec: Json,
    pub origin: Origin,
    /// Of the document that it is made from.
    source: [String; 2],
    /// The labels and annotations that it takes over.
    metadata: Map<String, Json>,
}

/// The name of a part of a policy, whose own name may be any text.
pub fn part_name(whole: &str, part: &str) -> String {
    let words = part.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    format!("{whole}.{}", words.collect::<Vec<_>>().join("-").to_ascii_lowercase())
}

impl Draft {
    pub fn new(source: &Document, spec: Json) -> Result<Self, Error> {
        let (name, origin) = (source.name().to_owned(), source.origin.clone());
        let mut draft =
            Self { source: [source.kind().to_owned(), name.clone()], name, spec, origin, metadata: Map::new() };
        draft.configure(source)?;
        Ok(draft)
    }

    /// Takes over the labels and annotations of a document that the draft is made from.
    pub fn inherit_metadata(&mut self, from: &Document) {
        super::metadata::inherit(&mut self.metadata, from);
    }

    /// Takes over the settings, labels and annotations of a document that the draft is made from.
    pub fn configure(&mut self, from: &Document) -> Result<(), Error> {
        self.inherit_metadata(from);
        let annotations = from.json["metadata"]["annotations"].as_object().into_iter().flatten();
        for (key, value) in annotations.filter(|(key, _)| key.starts_with("tollgate.dev/")) {
            let known = SETTINGS.map(|(key, _)| key).join(", ");
            let unknown =
                || from.error("metadata.annotations", format!("unknown key {key:?}; expected one of {known}"));
            self.spec[SETTINGS.iter().find(|(own, _)| own == key).ok_or_else(unknown)?.1] = value.clone();
        }
        Ok(())
    }

    /// Adds to a list of the spec, unless the item is there.
    pub fn push(&mut self, list: &str, item: Json) {
        match &mut self.spec[list] {
            Json::Array(items) if items.contains(&item) => {}
            Json::Array(items) => items.push(item),
            none => *none = json!([item]),
        }
    }

    /// Adds a match condition, unless it always holds.
    pub fn require(&mut self, name: &str, expression: String) {
        if expression != "true" {
            self.push("matchConditions", json!({"name": format!("tollgate.dev/{name}"), "expression": expression}));
        }
    }

    /// Every CEL expression, with the name of its field.
    pub fn expressions(&mut self) -> Vec<(String, &mut String)> {
        fn collect<'a>(value: &'a mut Json, field: String, found: &mut Vec<(String, &'a mut String)>) {
            match value {
                Json::String(text) if field.ends_with("xpression") => found.push((field, text)),
                Json::Array(items) => {
                    items.iter_mut().enumerate().for_each(|(i, it)| collect(it, format!("{field}[{i}]"), found))
                }
                Json::Object(fields) => {
                    fields.iter_mut().for_each(|(name, it)| collect(it, format!("{field}.{name}"), found))
                }
                _ => {}
            }
        }
        let mut found = Vec::new();
        collect(&mut self.spec, "spec".into(), &mut found);
        found
    }

    /// Gives the draft's spec as a part of a policy. `rule` is the name that reports show.
    pub fn into_part(mut self, name: &str, rule: &str) -> Json {
        (self.spec["name"], self.spec["rule"]) = (name.into(), Some(rule).filter(|rule| *rule != name).into());
        without_empty_fields(self.spec)
    }

    /// Gives the metadata of an object that is made from the draft's source.
    pub fn metadata(&self, name: &str) -> Json {
        let mut metadata = Json::Object(self.metadata.clone());
        metadata["name"] = name.into();
        metadata["annotations"]["tollgate.dev/converted-from"] = self.source.join("/").into();
        metadata
    }

    /// Gives a draft that refuses and changes nothing, or `None` if this one only mutates.
    pub(super) fn only_auditing(mut self) -> Option<Self> {
        let audit = |unit: &mut Json| {
            unit["validationActions"] = json!(["Audit"]);
            !mutates(unit)
        };
        let is_left = match self.spec.get_mut("parts") {
            Some(Json::Array(parts)) => {
                parts.retain_mut(audit);
                !parts.is_empty()
            }
            _ => audit(&mut self.spec),
        };
        is_left.then_some(self)
    }

    /// If it `is_ambiguous`, the name gets the source's kind.
    pub(super) fn finish(self, is_ambiguous: bool) -> Document {
        let name = if is_ambiguous { part_name(&self.name, &self.source[0]) } else { self.name.clone() };
        let metadata = self.metadata(&name);
        let Self { mut spec, origin, source: [_, family], .. } = self;
        spec["partOf"] = json!(Some(&family).filter(|it| **it != name));
        let spec = without_empty_fields(spec);
        Document {
            json: json!({"apiVersion": API_VERSION, "kind": "AdmissionPolicy", "metadata": metadata, "spec": spec}),
            origin,
        }
    }
}

/// Tells whether the spec of an AdmissionPolicy, or one of its parts, has mutations.
pub fn mutates(unit: &Json) -> bool {
    !unit["mutations"].is_null() || !unit["kyverno"]["mutate"].is_null()
}

fn without_empty_fields(mut spec: Json) -> Json {
    if let Json::Object(fields) = &mut spec {
        fields.retain(|name, it| !it.is_null() && (*it != json!([]) || name == "parameters"));
    }
    spec
}
