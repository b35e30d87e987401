//! What the kinds that tenants write have in common: they stay in their namespace, and are few and small.

use serde_json::Value as Json;

use crate::matching::MatchResources;
use crate::selector::{NAMESPACE_NAME_LABEL, Operator, Requirement};
use crate::{Document, Error, OWN_KINDS};

/// One namespace has at most this many NamespacePolicies in force.
pub const MAX_POLICIES: usize = 20;
/// A process keeps at most this many objects of one kind from one namespace.
pub const MAX_OBJECTS: usize = 50;
/// A spec may have this many bytes as JSON.
pub const MAX_BYTES: usize = 16 << 10;
/// This stands in place of a larger spec, so that no process has to keep it.
pub const TOO_LARGE: &str = "(too large)";

pub fn is_kind(kind: &str) -> bool {
    OWN_KINDS.iter().any(|own| own.is_namespaced && own.kind == kind)
}

/// Gives the name by which messages know one of tollgate's own objects. A tenant's is `namespace/name`.
pub fn name(document: &Document) -> String {
    match is_kind(document.kind()) {
        true => format!("{}/{}", document.namespace(), document.name()),
        false => document.name().to_owned(),
    }
}

pub fn is_too_large(json: &Json) -> bool {
    json.to_string().len() > MAX_BYTES
}

pub(super) fn check(document: &Document) -> Result<(), Error> {
    if document.namespace().is_empty() {
        return Err(document.error("metadata.namespace", "is missing; this kind acts only in its own namespace"));
    }
    let spec = &document.json["spec"];
    if *spec == TOO_LARGE || is_too_large(spec) {
        return Err(document.error("spec", format!("must have at most {} KiB", MAX_BYTES >> 10)));
    }
    Ok(())
}

pub(super) fn confine(resources: &mut MatchResources, document: &Document) {
    resources.namespace_selector.match_expressions.push(Requirement {
        key: NAMESPACE_NAME_LABEL.into(),
        operator: Operator::In,
        values: vec![document.namespace().to_owned()],
    });
}
