//! What merging needs to know of a kind: which fields it has, which lists have keys, and what is atomic.
//!
//! `built_in.json` is [`Schemas::to_table`] of a kube-apiserver 1.34. The end-to-end tests check it, and write it anew if
//! `TOLLGATE_REGENERATE` is set.

mod openapi;
mod place;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tollgate_value::Value;

pub use self::place::{Holds, Place};

/// These are the schemas of some kinds, reduced to what merging and checking an object needs.
#[derive(Default, Deserialize, Serialize)]
pub struct Schemas {
    /// The names of shapes, by `apiVersion/kind`.
    kinds: BTreeMap<String, String>,
    shapes: foldhash::HashMap<String, Shape>,
}

/// A shape says what a value may be.
#[derive(Clone, Deserialize, Serialize)]
#[serde(untagged)]
pub enum Shape {
    Scalar(Scalar),
    Named(String),
    /// A named map that one field makes atomic, or not.
    Overridden {
        named: String,
        atomic: bool,
    },
    List(Box<List>),
    Map(Box<Map>),
}

/// This is the type of a value without parts.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scalar {
    String,
    Number,
    Boolean,
    /// Any of those.
    Untyped,
    /// Any JSON, whose maps merge and whose lists are atomic.
    Any,
}

/// This is the shape of a list.
#[derive(Clone, Deserialize, Serialize)]
pub struct List {
    pub items: Shape,
    /// The fields that tell items apart, each with its default or null. A set has none, and an atomic list not even that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<BTreeMap<String, Json>>,
}

/// This is the shape of a struct or a map.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Map {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub fields: BTreeMap<String, Shape>,
    /// The shape of any other field. Without one, there may be none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub others: Option<Shape>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub atomic: bool,
    /// It may also be a scalar or an atomic list.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub untyped: bool,
}

/// How one value is treated.
#[derive(Clone, Copy)]
pub enum Form<'a> {
    Scalar(Scalar),
    List(&'a List),
    Map { map: &'a Map, atomic: bool },
}

impl Map {
    pub fn field(&self, name: &str) -> Option<&Shape> {
        self.fields.get(name).or(self.others.as_ref())
    }
}

const ANY: Shape = Shape::Scalar(Scalar::Any);
static ANY_LIST: List = List { items: ANY, keys: None };
static ANY_MAP: Map = Map { fields: BTreeMap::new(), others: Some(ANY), atomic: false, untyped: true };

pub static BUILT_IN: LazyLock<Schemas> =
    LazyLock::new(|| serde_json::from_str(include_str!("built_in.json")).expect("the table is valid"));

impl Schemas {
    pub fn of_kind(&self, api_version: &str, kind: &str) -> Option<&Shape> {
        self.shapes.get(self.kinds.get(&format!("{api_version}/{kind}"))?)
    }

    /// What `shape` is for this value. Names that these schemas lack, such as that of `metadata`, are built in.
    pub fn form<'a>(&'a self, shape: &'a Shape, value: Value<'_>) -> Form<'a> {
        let find = |name: &String| self.shapes.get(name).or_else(|| BUILT_IN.shapes.get(name));
        let (shape, atomic) = match shape {
            Shape::Named(name) => (find(name), None),
            Shape::Overridden { named, atomic } => (find(named), Some(*atomic)),
            shape => (Some(shape), None),
        };
        let map = match shape {
            Some(Shape::Scalar(scalar)) if *scalar != Scalar::Any => return Form::Scalar(*scalar),
            Some(Shape::List(list)) => return Form::List(list),
            Some(Shape::Map(map)) => map,
            _ => &ANY_MAP,
        };
        match value {
            Value::List(_) if map.untyped => Form::List(&ANY_LIST),
            Value::Bool(_) | Value::Int(_) | Value::Uint(_) | Value::Double(_) | Value::String(_) if map.untyped => {
                Form::Scalar(Scalar::Untyped)
            }
            _ => Form::Map { map, atomic: atomic.unwrap_or(map.atomic) },
        }
    }

    /// As JSON with a line for each kind and shape.
    pub fn to_table(&self) -> String {
        fn lines<T: Serialize>(entries: &BTreeMap<String, T>) -> String {
            let line = |(name, value)| format!("{}:{}", serde_json::json!(name), serde_json::json!(value));
            entries.iter().map(line).collect::<Vec<_>>().join(",\n")
        }
        format!(
            "{{\"kinds\":{{\n{}\n}},\"shapes\":{{\n{}\n}}}}\n",
            lines(&self.kinds),
            lines(&self.shapes.clone().into_iter().collect())
        )
    }
}
