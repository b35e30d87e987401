//! An AdmissionPolicy in the making.

use serde_json::{Map, Value as Json, json};

use crate::kinds::definitions::API_VERSION;
use crate::{Document, Error, Origin};

/// Annotations for the fields that other engines' kinds lack.
const SETTINGS: [(&str, &str); 3] = [
    ("tollgate.dev/pool", "pool"),
    ("tollgate.dev/timeout", "timeout"),
    ("tollgate.dev/failure-policy", "failurePolicy"),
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

    /// If it `is_ambiguous`, the name gets the source's kind.
    pub(super) fn finish(self, is_ambiguous: bool) -> Document {
        let Self { name, mut spec, origin, source: [kind, family], metadata } = self;
        let name = if is_ambiguous { part_name(&name, &kind) } else { name };
        spec["partOf"] = json!(Some(&family).filter(|it| **it != name));
        spec.as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|name, it| !it.is_null() && (*it != json!([]) || name == "parameters")));
        let mut metadata = Json::Object(metadata);
        metadata["name"] = name.into();
        metadata["annotations"]["tollgate.dev/converted-from"] = format!("{kind}/{family}").into();
        Document {
            json: json!({"apiVersion": API_VERSION, "kind": "AdmissionPolicy", "metadata": metadata, "spec": spec}),
            origin,
        }
    }
}
