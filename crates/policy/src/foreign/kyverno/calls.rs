//! The calls in an expression that reach beyond the request. A lookup of resources becomes one of a kind that the policy
//! `reads`; the others are refused.

use crate::foreign::cel::{literal, quote, rewrite};
use crate::foreign::draft::Draft;
use crate::foreign::resources::{Resources, read};
use crate::foreign::unsupported;
use crate::{Document, Error};

const REFUSED: [(&str, &str); 10] = [
    ("image.GetMetadata(", "reading from a registry"),
    ("image.getMetadata(", "reading from a registry"),
    ("http.Get(", "HTTP calls"),
    ("http.Post(", "HTTP calls"),
    ("http.Client(", "HTTP calls"),
    ("http.get(", "HTTP calls"),
    ("http.post(", "HTTP calls"),
    ("globalContext.", "global context entries"),
    ("resource.Post(", "the creation of resources"),
    ("resource.post(", "the creation of resources"),
];

/// `home` is the namespace of a namespaced policy, whose lookups name none.
pub(super) fn resolve(
    document: &Document,
    draft: &mut Draft,
    home: Option<&str>,
    resources: Resources<'_>,
) -> Result<(), Error> {
    let mut reads = Vec::new();
    for (field, expression) in draft.expressions() {
        *expression = rewrite(expression, |rest| {
            if let Some((call, what)) = REFUSED.iter().find(|(call, _)| rest.starts_with(call)) {
                return Err(unsupported(document, &field, &format!("{what} ({})", call.trim_end_matches(['(', '.']))));
            }
            let Some((method @ ("Get" | "get" | "List" | "list"), arguments)) =
                rest.strip_prefix("resource.").and_then(|it| it.split_once('('))
            else {
                return Ok(None);
            };
            let spelt = literal(arguments.trim_start()).and_then(|(version, after)| {
                Some((version, literal(after.trim_start().strip_prefix(',')?.trim_start())?))
            });
            let spelt = spelt.filter(|(_, (_, after))| after.trim_start().starts_with([',', ')']));
            let (api_version, (resource, after)) = spelt.ok_or_else(|| {
                unsupported(
                    document,
                    &field,
                    "a lookup whose apiVersion and resource are not literals, since it watches them",
                )
            })?;
            let kind = resources.kind_of(api_version.split_once('/').map_or("", |(group, _)| group), resource);
            let unknown = || {
                document.error(&field, format!("the kind of {resource} in {api_version} is not known; add its CustomResourceDefinition to the files"))
            };
            reads.push(read(api_version, kind.ok_or_else(unknown)?));
            let name = reads.last().and_then(|it| it["name"].as_str()).unwrap_or_default();
            let call = format!("cluster.{name}.{}(", if method.ends_with("et") { "Get" } else { "List" });
            Ok(Some(match home {
                Some(namespace) => (call + &quote(namespace), after),
                None => (call, after.trim_start().trim_start_matches(',').trim_start()),
            }))
        })?;
    }
    reads.into_iter().for_each(|it| draft.push("reads", it));
    Ok(())
}
