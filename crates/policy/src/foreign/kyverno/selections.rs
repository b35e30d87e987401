//! Finds the request's objects in an expression, and the fields that it selects from them.

use std::convert::Infallible;

use crate::foreign::cel::{literal, rewrite};

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The name of the new or the old object, if `source` starts with one, and what follows it.
pub(super) fn object(source: &str) -> Option<(&'static str, &str)> {
    ["object", "oldObject", "request.object", "request.oldObject"]
        .into_iter()
        .find_map(|name| Some((name, source.strip_prefix(name).filter(|after| !after.starts_with(is_word))?)))
}

/// The field that `source` starts by selecting, as `.a`, `.?a`, `['a']` or `[?'a']`, and what follows it.
pub(super) fn field(source: &str) -> Option<(&str, &str)> {
    let source = source.trim_start();
    let inner = source.strip_prefix(['.', '['])?.trim_start().trim_start_matches('?').trim_start();
    if source.starts_with('[') {
        let (name, after) = literal(inner)?;
        return Some((name, after.trim_start().strip_prefix(']')?));
    }
    let after = inner.trim_start_matches(is_word);
    let is_method = after.trim_start().starts_with('(');
    (!is_method).then(|| (&inner[..inner.len() - after.len()], after))
}

/// Kyverno gives a ValidatingPolicy an empty map for `oldObject` on a creation and for `object` on a deletion, where
/// Kubernetes gives null. This makes the ways to test for that map work, and leaves comparisons with null as they are.
pub(super) fn with_absent_objects_as_empty(expression: &str) -> String {
    let Ok(rewritten) = rewrite::<Infallible>(expression, |rest| {
        let before = ["size(", "in "].into_iter().find(|it| rest.starts_with(it)).unwrap_or_default();
        let Some((name, after)) = object(rest[before.len()..].trim_start()) else { return Ok(None) };
        let next: String = after.chars().filter(|c| !c.is_whitespace()).take(7).collect();
        let is_tested_as_map = match before {
            "" => [".size()", "=={}", "!={}"].iter().any(|test| next.starts_with(test)),
            _ => !next.starts_with(['.', '[']),
        };
        Ok(is_tested_as_map.then(|| (format!("{before}({name} == null ? dyn({{}}) : {name})"), after)))
    });
    rewritten
}
