//! Walking down a schema, field by field.

use std::sync::LazyLock;

use super::{BUILT_IN, Map, Scalar, Schemas, Shape};

/// A place is a kind in a schema, or one of its fields at any depth.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    schemas: &'a Schemas,
    name: &'a str,
    shape: Option<&'a Shape>,
}

/// This says which type of value a [`Place`] holds.
#[derive(Clone, Copy)]
pub enum Holds<'a> {
    String,
    Number,
    Boolean,
    List(Place<'a>),
    /// Declared fields, and no others.
    Fields,
    /// Keys of the user's choice.
    Entries,
    Anything,
}

impl Schemas {
    pub fn place(&self, api_version: &str, kind: &str) -> Option<Place<'_>> {
        let name = self.kinds.get(&format!("{api_version}/{kind}"))?;
        Some(Place { schemas: self, name, shape: self.shapes.get(name) })
    }
}

impl Place<'static> {
    pub fn built_in(api_version: &str, kind: &str) -> Option<Self> {
        BUILT_IN.place(api_version, kind)
    }

    /// Whether any built-in type has a field of this name.
    pub fn is_built_in_field(name: &str) -> bool {
        static NAMES: LazyLock<foldhash::HashSet<&str>> = LazyLock::new(|| {
            let maps =
                BUILT_IN.shapes.values().filter_map(|shape| if let Shape::Map(map) = shape { Some(map) } else { None });
            maps.flat_map(|map| map.fields.keys()).map(String::as_str).collect()
        });
        NAMES.contains(name)
    }

    /// The `apiVersion` and kind of everything that [`Place::built_in`] knows.
    pub fn built_in_kinds() -> impl Iterator<Item = (&'static str, &'static str)> {
        BUILT_IN.kinds.keys().filter_map(|key| key.rsplit_once('/'))
    }
}

impl<'a> Place<'a> {
    /// Kubernetes' name for the type, such as `core.v1.Container`; empty if it has none.
    pub fn name(&self) -> &'a str {
        self.name
    }

    pub fn holds(&self) -> Holds<'a> {
        match self.shape {
            Some(Shape::Scalar(Scalar::String)) => Holds::String,
            Some(Shape::Scalar(Scalar::Number)) => Holds::Number,
            Some(Shape::Scalar(Scalar::Boolean)) => Holds::Boolean,
            Some(Shape::List(list)) => Holds::List(self.at(&list.items)),
            Some(Shape::Map(map)) if !map.untyped && map.others.is_some() => Holds::Entries,
            Some(Shape::Map(map)) if !map.untyped => Holds::Fields,
            _ => Holds::Anything,
        }
    }

    pub fn field(&self, name: &str) -> Option<Self> {
        self.map()?.field(name).map(|shape| self.at(shape))
    }

    pub fn field_names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.map().into_iter().flat_map(|map| map.fields.keys()).map(String::as_str)
    }

    fn map(&self) -> Option<&'a Map> {
        if let Some(Shape::Map(map)) = self.shape { Some(map) } else { None }
    }

    fn at(&self, shape: &'a Shape) -> Self {
        let (Shape::Named(name) | Shape::Overridden { named: name, .. }) = shape else {
            return Self { name: "", shape: Some(shape), ..*self };
        };
        Self { name, shape: self.schemas.shapes.get(name).or_else(|| BUILT_IN.shapes.get(name)), ..*self }
    }
}
