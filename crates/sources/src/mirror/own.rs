//! Following the objects of tollgate's own kinds.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use serde_json::Value as Json;
use tokio::sync::watch;
use tollgate_cluster::rights::is_forbidden;
use tollgate_cluster::{Api, Event, Wanted};
use tollgate_policy::definitions::{API_VERSION, OwnKind};
use tollgate_policy::{About, Document, tenants};
use tollgate_value::json;

use super::{Change, Freshness, Objects, follow_objects};

/// These are objects by kind. A kind is absent until it has been listed.
pub(super) type Own = BTreeMap<&'static str, Objects<Json>>;

/// With `needs_kinds`, a cluster that lacks the definition is not taken for one that has no such objects.
pub(super) fn events(
    api: &Api,
    kind: &'static OwnKind,
    needs_kinds: bool,
    freshness: &Freshness,
) -> BoxStream<'static, Event> {
    let wanted = Wanted::Kind { api_version: API_VERSION.into(), kind: kind.kind.into() };
    if kind.is_optional {
        // Without exceptions nothing more is allowed, so a role may lack the right to list those. Without policies it would be.
        let (mut was_read, may_be_unread) = (false, kind.kind.starts_with("Exception"));
        let excuse = move |event| match event {
            Event::Failed(cause) if may_be_unread && !was_read && is_forbidden(&cause) => Event::NotServed,
            event => {
                was_read |= matches!(event, Event::Listed);
                event
            }
        };
        return freshness.observe(wanted.to_string(), api.watch(wanted, true).map(excuse).boxed());
    }
    let waiting_for = freshness.waiting_for.clone();
    let is_early = move |event: &Event| {
        if needs_kinds && matches!(event, Event::NotServed) {
            waiting_for.send_replace(format!(
                "the cluster has no kind {}; run `tollgate crds | kubectl apply -f -`",
                kind.kind
            ));
        }
        std::future::ready(needs_kinds && matches!(event, Event::NotServed | Event::Failed(_) | Event::Rewound))
    };
    freshness.watch(api, wanted).skip_while(is_early).boxed()
}

/// Only what a policy is made from is kept, so that a status that is written changes nothing.
pub(crate) fn essentials(object: &tollgate_value::Document) -> Json {
    let (object, write) = (object.value(), |value| json::write(value, &mut { usize::MAX }).unwrap_or_default());
    let metadata = ["namespace", "name", "uid", "generation", "creationTimestamp"];
    let mut metadata: Json =
        metadata.into_iter().map(|field| (field, write(object.get("metadata").get(field)))).collect();
    let annotations = object.get("metadata").get("annotations").fields();
    let read = annotations.filter(|(key, _)| *key == Document::EXCUSES || About::reads(key));
    metadata["annotations"] = read.map(|(key, value)| (key, write(value))).collect();
    let fields = ["apiVersion", "kind", "spec"].map(|field| (field, write(object.get(field))));
    let mut kept: Json = fields.into_iter().chain([("metadata", metadata)]).collect();
    if object.get("kind").as_str().is_some_and(tenants::is_kind) {
        if tenants::is_too_large(&kept["spec"]) {
            kept["spec"] = tenants::TOO_LARGE.into();
        }
        if tenants::is_too_large(&kept["metadata"]["annotations"]) {
            kept["metadata"]["annotations"] = serde_json::json!({});
        }
    }
    kept
}

pub(super) async fn follow(kind: &'static str, events: BoxStream<'static, Event>, own: watch::Sender<Own>) {
    let update = |change: Change<'_, Json>| {
        own.send_if_modified(|own| {
            let mut objects = own.remove(kind);
            let is_changed = change(&mut objects);
            own.extend(objects.map(|objects| (kind, objects)));
            is_changed
        });
    };
    follow_objects(events, tenants::is_kind(kind).then_some(tenants::MAX_OBJECTS), essentials, update).await
}
