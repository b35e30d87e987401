//! What the mutations did to an object.

use json_patch::{Patch, PatchOperation};
use serde::{Serialize, Serializer};
use serde_json::Value as Json;
use tollgate_value::secrets;

const WITHHELD: &str = "(withheld)";

pub(crate) struct Changes {
    patch: Patch,
    before: Json,
}

/// The path of an operation for a message. If the object `is_private`, a key may be made from a Secret, so the path ends
/// at the top-level field.
pub(crate) fn shown_path(operation: &PatchOperation, is_private: bool) -> String {
    match operation.path().first().filter(|_| is_private) {
        Some(field) => format!("/{}", secrets::known_field(field.encoded())),
        None => operation.path().to_string(),
    }
}

impl Serialize for Changes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.patch.serialize(serializer)
    }
}

impl Changes {
    pub fn new(patch: Patch, before: Json) -> Self {
        Self { patch, before }
    }

    /// Tells only which top-level parts changed, since a value or a key may come from a Secret.
    pub fn withheld(patch: &Patch) -> Self {
        let mut parts: Vec<_> = patch.iter().filter_map(|operation| operation.path().first()).collect();
        parts.dedup();
        let replace = |part: json_patch::jsonptr::Token<'_>| {
            let path = json_patch::jsonptr::PointerBuf::from_tokens([secrets::known_field(part.encoded())]);
            PatchOperation::Replace(json_patch::ReplaceOperation { path, value: WITHHELD.into() })
        };
        Self { patch: Patch(parts.into_iter().map(replace).collect()), before: Json::Null }
    }

    /// As the lines of a diff: a sign, and a field with its value.
    pub(super) fn lines(&self) -> Vec<(char, String)> {
        let (mut current, mut lines) = (self.before.clone(), Vec::new());
        for operation in self.patch.iter() {
            let mut field = String::new();
            for token in operation.path().tokens().map(|token| token.decoded().into_owned()) {
                field += &match token {
                    index if index.parse::<usize>().is_ok() => format!("[{index}]"),
                    name if name.contains(['.', '/']) || name.is_empty() => format!("[{name:?}]"),
                    name => format!("{}{name}", if field.is_empty() { "" } else { "." }),
                };
            }
            let old = current.pointer(operation.path().as_str());
            let (old, new) = match operation {
                PatchOperation::Add(add) => (None, Some(&add.value)),
                PatchOperation::Replace(replace) => (old, Some(&replace.value)),
                _ => (old, None),
            };
            lines.extend(
                [('-', old), ('+', new)].into_iter().filter_map(|(sign, it)| Some((sign, format!("{field}: {}", it?)))),
            );
            // Later paths count the items of a list as this one leaves them.
            let _ = json_patch::patch_unsafe(&mut current, std::slice::from_ref(operation));
        }
        lines
    }
}
