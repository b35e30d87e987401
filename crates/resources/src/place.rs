//! Where an object is stored.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use tollgate_cluster::Served;
use tollgate_value::Value;

/// A place has room for one object. In a place that was read, an empty namespace or name stands for any.
#[derive(Clone, Debug)]
pub struct Place {
    pub served: Arc<Served>,
    pub namespace: String,
    pub name: String,
}

/// Gives a text in an object's metadata, or an empty one.
pub fn metadata<'a>(object: Value<'a>, field: &str) -> &'a str {
    object.get("metadata").get(field).as_str().unwrap_or_default()
}

impl Place {
    pub fn new(served: &Arc<Served>, namespace: &str, name: &str) -> Self {
        Self { served: served.clone(), namespace: namespace.into(), name: name.into() }
    }

    pub fn of(served: &Arc<Served>, object: Value<'_>) -> Self {
        Self::new(served, metadata(object, "namespace"), metadata(object, "name"))
    }

    pub fn path(&self) -> String {
        self.served.object(&self.namespace, &self.name)
    }

    /// Gives itself, and each place with an empty part that stands for it too.
    pub fn and_wider(&self) -> [Self; 4] {
        let (namespace, name) = (&*self.namespace, &*self.name);
        [[namespace, name], [namespace, ""], ["", name], ["", ""]]
            .map(|[namespace, name]| Self::new(&self.served, namespace, name))
    }

    /// Gives the namespace that it is in, or that it is.
    pub fn scope(&self) -> &str {
        if self.served.resource() == "namespaces" { &self.name } else { &self.namespace }
    }

    /// An object is the same in every API version.
    fn key(&self) -> [&str; 4] {
        [self.served.group_version().0, &self.served.plural, &self.namespace, &self.name]
    }
}

impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Place {}

impl Hash for Place {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {:.253}{slash}{:.253}", self.served.kind, self.namespace, self.name)
    }
}
