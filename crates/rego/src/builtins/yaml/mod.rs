//! YAML.

mod read;
mod write;

use super::{Builtin, builtin, is_defined};

pub(super) const ALL: &[Builtin] = &[
    builtin("yaml.unmarshal", |heap, [text, ..]| read::unmarshal(heap, text)),
    builtin("yaml.is_valid", |heap, [text, ..]| is_defined(read::unmarshal(heap, text))),
    builtin("yaml.marshal", |heap, [value, ..]| write::marshal(heap, value)),
];
