//! Reading a path of kube-apiserver, from a watch where the path allows it.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde_json::Value as Json;
use tollgate_engine::Turn;
use tollgate_engine::outside::{ApiCall, Lack, Question};
use tollgate_foreign::resources::{Resources, read};
use tollgate_policy::{KindName, Read, built_in};
use tollgate_value::{Arena, Value};

use super::Answer;

pub(crate) struct Request<'r> {
    pub path: &'r str,
    /// A request with a body is a POST.
    pub body: Option<String>,
    /// A namespaced policy reads only in this namespace.
    pub home: Option<&'r str>,
    /// Without a lifetime, no later review uses the answer.
    pub lifetime: Option<Duration>,
}

/// A place is what the path of a resource names.
struct Place<'p> {
    api_version: String,
    namespace: Option<&'p str>,
    resource: &'p str,
    name: Option<&'p str>,
    has_subresource: bool,
}

/// Gives the parts of a path, and its query. As in Go's client, an empty part is none.
fn split(path: &str) -> (Vec<&str>, &str) {
    let (path, query) = path.split_once('?').unwrap_or((path, ""));
    (path.split('/').filter(|part| !part.is_empty()).collect(), query)
}

impl<'p> Place<'p> {
    fn of(parts: &[&'p str]) -> Option<Self> {
        let (api_version, rest) = match parts {
            ["api", version, rest @ ..] => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, inner @ ..] if !inner.is_empty() => (Some(*namespace), inner),
            _ => (None, rest),
        };
        let (resource, name) = (*rest.first()?, rest.get(1).copied());
        Some(Self { api_version, namespace, resource, name, has_subresource: rest.len() > 2 })
    }

    fn is_in(&self, home: &str) -> bool {
        let own = self.name.filter(|_| (&*self.api_version, self.resource) == ("v1", "namespaces"));
        self.namespace.or(own) == Some(home)
    }
}

/// Gives the labels that a query asks for, if it asks for nothing else.
fn wanted_labels(query: &str) -> Option<Vec<(String, String)>> {
    if query.is_empty() {
        return Some(Vec::new());
    }
    let selector = query.strip_prefix("labelSelector=").filter(|it| !it.contains(['&', '+']))?;
    let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-._/".contains(c));
    let pair = |term: &str| {
        let (key, value) =
            term.split_once('=').filter(|(key, value)| !key.is_empty() && is_plain(key) && is_plain(value))?;
        Some((key.to_owned(), value.to_owned()))
    };
    percent_decode_str(selector).decode_utf8().ok()?.split(',').map(pair).collect()
}

/// Puts an `X` in the place of each variable, which may have slashes and question marks in its expression.
fn outline(written: &str) -> String {
    Vec::from_iter(written.split("{{").map(|piece| piece.rsplit_once("}}").map_or(piece, |(_, after)| after))).join("X")
}

/// Gives the resource that a path reads, as far as that can be told from how a policy writes it.
pub(crate) fn kind_in(written: &str) -> KindName {
    let outline = outline(written);
    let (parts, _) = split(&outline);
    let place = Place::of(&parts).filter(|it| !it.has_subresource && !it.resource.contains(['X', '%']));
    let named = |it: Place<'_>| {
        KindName::in_version(if it.api_version.contains('X') { "*" } else { &it.api_version }, it.resource)
    };
    place.map_or_else(KindName::any, named)
}

/// Gives the entry of `reads` for a path as a policy writes it, if a watch can answer for it. Secrets are never watched,
/// so that no worker holds all of a cluster's.
pub(crate) fn watch_for(written: &str, resources: Resources<'_>) -> Option<Json> {
    let outline = outline(written);
    let (parts, query) = split(&outline);
    let place = Place::of(&parts).filter(|it| !it.has_subresource && it.resource != "secrets")?;
    let group = place.api_version.split_once('/').map_or("", |(group, _)| group);
    let kind = resources.kind_of(group, place.resource).filter(|kind| built_in::plural(kind) == place.resource)?;
    (wanted_labels(query).is_some() && !place.api_version.contains('X')).then(|| read(&place.api_version, kind))
}

/// Gives `None` if kube-apiserver has to be asked. It is asked for an object that the watch lacks, which may be new.
fn watched<'a>(turn: &Turn<'a>, arena: &'a Arena, place: &Place<'_>, query: &str) -> Option<Answer<'a>> {
    let is_it = |read: &&Read| read.api_version == place.api_version && built_in::plural(&read.kind) == place.resource;
    let (read, labels) = (turn.spec().reads.iter().find(is_it)?, wanted_labels(query)?);
    let group = place.api_version.split_once('/').map_or("", |(group, _)| group);
    let is_escaped = [place.namespace, place.name].into_iter().flatten().any(|part| part.contains('%'));
    // Without its namespace, a name could find another namespace's object.
    let lacks_namespace =
        place.name.is_some() && place.namespace.is_none() && built_in::is_namespaced(group, &read.kind) != Some(false);
    let has_cluster = turn.review.state.live.is_some();
    if place.has_subresource || (has_cluster && (is_escaped || lacks_namespace || turn.spec().task.is_some())) {
        return None;
    }
    let found = turn.review.objects(read.as_kind(), place.namespace, place.name).ok()?;
    let Some(name) = place.name else {
        let has_labels = |object: &Value<'_>| {
            labels.iter().all(|(key, value)| object.get("metadata").get("labels").get(key).as_str() == Some(value))
        };
        let items = match labels[..] {
            [] => found,
            _ => arena.alloc_slice_copy(&Vec::from_iter(found.iter().copied().filter(has_labels))),
        };
        let fields = [
            ("apiVersion", Value::String(&read.api_version)),
            ("items", Value::List(items)),
            ("kind", Value::String(arena.alloc_str(&format!("{}List", read.kind)))),
            ("metadata", Value::record(arena, [])),
        ];
        return Some(Ok(Value::record(arena, fields)));
    };
    let missing = || Err(Lack::Refused.because(format_args!("{} {name:?} not found", place.resource)));
    found.first().copied().map(Ok).or_else(|| (!has_cluster).then(missing))
}

pub(crate) fn request<'a>(
    turn: &Turn<'a>,
    arena: &'a Arena,
    Request { path, body, home, lifetime }: Request<'_>,
) -> Answer<'a> {
    let (parts, query) = split(path);
    let (place, home) = (Place::of(&parts), home.or(turn.spec().home.as_deref()));
    if home.is_some_and(|home| !place.as_ref().is_some_and(|place| place.is_in(home))) {
        return Err(Lack::Barred.because("a namespaced policy can read only the paths of its own namespace"));
    }
    // Only such a policy has its messages kept out of logs and reports.
    let is_secret =
        |place: &Place<'_>| percent_decode_str(place.resource).decode_utf8_lossy().eq_ignore_ascii_case("secrets");
    if place.as_ref().is_some_and(is_secret) && !turn.compiled.sees_secrets() {
        return Err(Lack::Barred.because("a policy reads Secrets only if it spells out `secrets`"));
    }
    if let Some(answer) = place.filter(|_| body.is_none()).and_then(|place| watched(turn, arena, &place, query)) {
        return answer;
    }
    let path = format!("/{}{}{}", parts.join("/"), if query.is_empty() { "" } else { "?" }, query.replace(' ', "%20"));
    turn.ask(Question::Api(ApiCall { path, body, lifetime: lifetime.unwrap_or_default() }.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_answers_for_a_known_kind_that_is_listed_plainly_or_by_labels() {
        for (path, kind) in [
            ("/api/v1/namespaces/{{ request.namespace }}/pods/{{ a.\"b/c\" || x[?y] }}", Some("Pod")),
            ("/api/v1/namespaces/{{request.namespace}}", Some("Namespace")),
            ("/apis/apps/v1/deployments?labelSelector=team%3D{{team}}", Some("Deployment")),
            ("/apis/apps/v1/deployments?labelSelector=team!=a", None),
            ("/apis/apps/v1/deployments?limit=1", None),
            ("/apis/apps/v1/namespaces/a/deployments/b/scale", None),
            ("/apis/apps/v1/namespaces/a/{{ map.{{kind}} }}", None),
            ("/apis/apps/{{version}}/deployments", None),
            ("/api/v1/namespaces/a/secrets", None),
            ("/version", None),
        ] {
            assert_eq!(watch_for(path, Resources(&[])).map(|it| it["kind"].clone()), kind.map(Json::from), "{path}");
        }
    }
}
