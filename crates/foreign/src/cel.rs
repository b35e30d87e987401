//! Writing the CEL of match conditions.

use serde_json::json;
use tollgate_policy::selector::{Operator, Selector};

/// The object, or on a deletion the old one.
pub const SUBJECT: &str = "(object == null ? oldObject : object)";
pub const IS_NAMESPACE: &str = "(request.kind.kind == 'Namespace' && request.kind.group == '')";

/// That of a Namespace is its own name, and that of another cluster-scoped object is empty.
pub fn namespace_name(may_be_one: bool) -> String {
    let own = "request.?namespace.orValue('')";
    if may_be_one { format!("({IS_NAMESPACE} ? {SUBJECT}.metadata.?name.orValue('') : {own})") } else { own.into() }
}

pub fn quote(text: &str) -> String {
    if text.contains(|c: char| c == '\'' || c == '\\' || c.is_control()) {
        json!(text).to_string()
    } else {
        format!("'{text}'")
    }
}

pub fn list<T: AsRef<str>>(texts: &[T]) -> String {
    format!("[{}]", texts.iter().map(|text| quote(text.as_ref())).collect::<Vec<_>>().join(", "))
}

fn join(terms: impl IntoIterator<Item = String>, sign: &str, neutral: &str, decisive: &str) -> String {
    match &terms.into_iter().filter(|term| term != neutral).collect::<Vec<_>>()[..] {
        [] => neutral.into(),
        terms if terms.iter().any(|term| term == decisive) => decisive.into(),
        [only] => only.clone(),
        terms => format!("({})", terms.join(sign)),
    }
}

pub fn all(terms: impl IntoIterator<Item = String>) -> String {
    join(terms, " && ", "true", "false")
}

pub fn any(terms: impl IntoIterator<Item = String>) -> String {
    join(terms, " || ", "false", "true")
}

pub fn not(term: &str) -> String {
    match term {
        "true" => "false".into(),
        "false" => "true".into(),
        _ => format!("!({term})"),
    }
}

/// Whether a text fits a pattern, in which `*` stands for any characters and `?` for one.
pub fn fits(text: &str, pattern: &str) -> String {
    let inner = pattern.trim_matches('*');
    if inner.contains(['*', '?']) {
        let piece = |c: char| match c {
            '*' => ".*".to_owned(),
            '?' => ".".to_owned(),
            c if c.is_ascii_punctuation() => format!("\\{c}"),
            c => c.into(),
        };
        return format!(
            "{text}.matches({})",
            quote(&format!("(?s)^{}$", pattern.chars().map(piece).collect::<String>()))
        );
    }
    match (pattern.starts_with('*'), pattern.ends_with('*')) {
        (true, _) if inner.is_empty() => "true".into(),
        (true, true) => format!("{text}.contains({})", quote(inner)),
        (true, false) => format!("{text}.endsWith({})", quote(inner)),
        (false, true) => format!("{text}.startsWith({})", quote(inner)),
        (false, false) => format!("{text} == {}", quote(inner)),
    }
}

/// No patterns are no restriction.
pub fn fits_one<T: AsRef<str>>(text: &str, patterns: &[T]) -> String {
    let (wild, plain): (Vec<_>, Vec<_>) = patterns.iter().map(T::as_ref).partition(|it| it.contains(['*', '?']));
    let listed = match plain[..] {
        [] => wild.is_empty().to_string(),
        [only] => fits(text, only),
        _ => format!("{text} in {}", list(&plain)),
    };
    any([listed].into_iter().chain(wild.into_iter().map(|pattern| fits(text, pattern))))
}

/// Whether an object's `labels` or `annotations` have an entry that fits two patterns.
pub fn has_entry(object: &str, field: &str, key: &str, value: &str) -> String {
    match key.contains(['*', '?']) || value.contains(['*', '?']) {
        true => format!(
            "{object}.?metadata.?{field}.orValue({{}}).exists(k, v, {})",
            all([fits("k", key), fits("v", value)])
        ),
        false => format!("{object}.?metadata.?{field}[?{}] == optional.of({})", quote(key), quote(value)),
    }
}

pub fn selects(object: &str, selector: &Selector) -> String {
    let labels = selector.match_labels.iter().map(|(key, value)| has_entry(object, "labels", key, value));
    all(labels.chain(selector.match_expressions.iter().map(|it| {
        let label = format!("{object}.?metadata.?labels[?{}]", quote(&it.key));
        let (is_there, is_listed) = (format!("{label}.hasValue()"), format!("{label}.value() in {}", list(&it.values)));
        match it.operator {
            Operator::Exists => is_there,
            Operator::DoesNotExist => not(&is_there),
            Operator::In => all([is_there, is_listed]),
            Operator::NotIn => not(&all([is_there, is_listed])),
        }
    })))
}
