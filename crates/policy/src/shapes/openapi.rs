//! Schemas from OpenAPI v3: a cluster's documents, and CustomResourceDefinitions.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::{ANY, List, Map, Scalar, Schemas, Shape};

const METADATA: &str = "meta.v1.ObjectMeta";

fn items(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Json) -> &str {
    value.as_str().unwrap_or_default()
}

fn short(name: &str) -> String {
    let prefixes = ["io.k8s.api.", "io.k8s.apimachinery.pkg.apis.", "io.k8s.apimachinery.pkg."];
    prefixes.into_iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name).to_owned()
}

fn reference(schema: &Json) -> Option<&str> {
    let target =
        if let [only] = items(&schema["allOf"]) { schema.get("$ref").or(only.get("$ref")) } else { schema.get("$ref") };
    target?.as_str()?.rsplit('/').next()
}

impl Schemas {
    /// Takes in a document of `/openapi/v3`.
    pub fn add_document(&mut self, document: &Json) {
        let all = &document["components"]["schemas"];
        for (name, schema) in all.as_object().into_iter().flatten() {
            // Lists, and the options and events of every group, never reach admission.
            let is_list = schema["properties"]["metadata"].to_string().contains(".ListMeta\"");
            if is_list || name.ends_with(".DeleteOptions") || name.ends_with(".WatchEvent") {
                continue;
            }
            let shape = match short(name).as_str() {
                "api.resource.Quantity" => Shape::Scalar(Scalar::Untyped),
                "runtime.RawExtension" => {
                    Shape::Map(Box::new(Map { others: Some(ANY), atomic: true, untyped: true, ..Map::default() }))
                }
                _ => shape(schema, all, false),
            };
            self.shapes.insert(short(name), shape);
            for kind in items(&schema["x-kubernetes-group-version-kind"]) {
                let key = ["group", "version", "kind"].map(|part| text(&kind[part])).join("/");
                self.kinds.insert(key.trim_start_matches('/').to_owned(), short(name));
            }
        }
    }

    pub fn add_definition(&mut self, spec: &Json) {
        for version in items(&spec["versions"]) {
            let key = [&spec["group"], &version["name"], &spec["names"]["kind"]].map(text).join("/");
            self.shapes
                .insert(key.clone(), as_resource(shape(&version["schema"]["openAPIV3Schema"], &Json::Null, false)));
            self.kinds.insert(key.clone(), key);
        }
    }
}

/// Adds the fields that a definition need not spell out.
fn as_resource(mut shape: Shape) -> Shape {
    if let Shape::Map(map) = &mut shape {
        let string = || Shape::Scalar(Scalar::String);
        map.fields.extend([
            ("apiVersion".into(), string()),
            ("kind".into(), string()),
            ("metadata".into(), Shape::Named(METADATA.into())),
        ]);
    }
    shape
}

/// `all` has the schemas that can be referred to. Below one that preserves unknown fields, every map is `open`.
fn shape(schema: &Json, all: &Json, open: bool) -> Shape {
    let atomic = schema["x-kubernetes-map-type"].as_str().map(|map_type| map_type == "atomic");
    if let Some(named) = reference(schema).map(short) {
        return if let Some(atomic) = atomic { Shape::Overridden { named, atomic } } else { Shape::Named(named) };
    }
    let open = open || schema["x-kubernetes-preserve-unknown-fields"] == true;
    match text(&schema["type"]) {
        "integer" | "number" => Shape::Scalar(Scalar::Number),
        "boolean" => Shape::Scalar(Scalar::Boolean),
        "string" if matches!(text(&schema["format"]), "" | "byte") => Shape::Scalar(Scalar::String),
        "string" => Shape::Scalar(Scalar::Untyped),
        "array" => Shape::List(Box::new(List { items: shape(&schema["items"], all, open), keys: keys(schema, all) })),
        written => {
            let fields = schema["properties"].as_object().into_iter().flatten();
            let fields: BTreeMap<_, _> = fields.map(|(name, field)| (name.clone(), shape(field, all, open))).collect();
            let others = match &schema["additionalProperties"] {
                Json::Null => (open || fields.is_empty()).then_some(ANY),
                Json::Bool(allowed) => allowed.then_some(ANY),
                others => Some(shape(others, all, open)),
            };
            let map = Shape::Map(Box::new(Map {
                fields,
                others,
                atomic: atomic == Some(true),
                untyped: written != "object",
            }));
            if schema["x-kubernetes-embedded-resource"] == true { as_resource(map) } else { map }
        }
    }
}

fn keys(list: &Json, all: &Json) -> Option<BTreeMap<String, Json>> {
    let names = match text(&list["x-kubernetes-list-type"]) {
        "map" => items(&list["x-kubernetes-list-map-keys"]),
        "set" => &[],
        "" if text(&list["x-kubernetes-patch-strategy"]).contains("merge") => {
            list.get("x-kubernetes-patch-merge-key").map_or(&[][..], std::slice::from_ref)
        }
        _ => return None,
    };
    let item = reference(&list["items"]).map_or(&list["items"], |name| &all[name]);
    Some(names.iter().map(text).map(|name| (name.to_owned(), item["properties"][name]["default"].clone())).collect())
}
