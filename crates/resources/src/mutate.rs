//! Finding a mutation's targets, and changing each.

use std::sync::Arc;

use futures_util::TryStreamExt;
use serde_json::{Value as Json, json};
use tollgate_cluster::Served;
use tollgate_engine::{Acted, Effect, TargetQuery};
use tollgate_jmespath::Heap;
use tollgate_policy::Targets;
use tollgate_policy::matching::Operation;
use tollgate_value::{Arena, Document, Limits, Value};

use crate::place::{Place, metadata};
use crate::run::{Run, Trigger, Visit, is_whole, request};
use crate::write::{Refusal, Verb, Write};

/// These subresources take the whole object.
const SUBRESOURCES: [&str; 4] = ["", "status", "resize", "ephemeralcontainers"];

/// A target that others keep changing is read again this often in one visit.
const TRIES: usize = 3;

/// Tells whether a query selects an object of its kind.
pub fn selects(query: &TargetQuery, object: Value<'_>) -> bool {
    let fits = |pattern: &str, field| {
        pattern.is_empty()
            || Heap::new(&Arena::new(), Limits::default()).fits(pattern, metadata(object, field)) == Ok(true)
    };
    (metadata(object, "namespace").is_empty() || fits(&query.namespace, "namespace"))
        && fits(&query.name, "name")
        && query.selector.matches(|key| object.get("metadata").get("labels").get(key).as_str())
}

/// Gives the review with which a mutation is asked about a target.
pub fn with_target(of_trigger: &Json, served: &Served, target: Value<'_>, subresource: &str) -> Json {
    json!({"request": of_trigger, "target": request(served, target, Operation::Update, subresource)})
}

/// A map that a patch adds stands for each of its fields, so that paths compare alike whether or not the map was there.
fn add_leaves(path: String, value: &Json, paths: &mut Vec<String>) {
    match value.as_object().filter(|fields| !fields.is_empty()) {
        Some(fields) => fields.iter().for_each(|(name, it)| {
            add_leaves(format!("{path}/{}", name.replace('~', "~0").replace('/', "~1")), it, paths)
        }),
        None => paths.push(path),
    }
}

/// This is one mutation for one trigger.
struct Mutation<'a> {
    trigger: &'a Trigger<'a>,
    request: &'a Json,
    position: usize,
    subresource: &'a str,
}

impl Run<'_> {
    pub(crate) async fn mutate(
        &self,
        trigger: &Trigger<'_>,
        targets: Targets,
        request: &Json,
        effects: Vec<Effect>,
        visit: &mut Visit,
    ) {
        let queries = match targets {
            Targets::Trigger => {
                let mutation = Mutation { trigger, request, position: 0, subresource: "" };
                return self.change_target(&mutation, &trigger.source.served, trigger.object, visit).await;
            }
            Targets::Named => Vec::from_iter(
                effects.into_iter().filter_map(|it| if let Effect::Targets(query) = it { Some(*query) } else { None }),
            ),
            Targets::Matching => {
                let (namespace, name, selector) = Default::default();
                let any =
                    TargetQuery { mutation: 0, kind: tollgate_policy::KindName::any(), namespace, name, selector };
                self.task.task.writes.iter().map(|kind| TargetQuery { kind: kind.clone(), ..any.clone() }).collect()
            }
        };
        for query in &queries {
            let mutation =
                Mutation { trigger, request, position: query.mutation, subresource: &query.kind.subresource };
            if let Err(trouble) = self.change_all(&mutation, query, targets == Targets::Matching, visit).await {
                visit.fail(trouble);
            }
        }
    }

    /// A mutation that `spares_exempt` namespaces has not chosen its targets by their names.
    async fn change_all(
        &self,
        mutation: &Mutation<'_>,
        query: &TargetQuery,
        spares_exempt: bool,
        visit: &mut Visit,
    ) -> Result<(), String> {
        if !SUBRESOURCES.contains(&mutation.subresource) {
            return Err(format!("tollgate does not support the subresource {:.100} as a target", mutation.subresource));
        }
        let served = &self.site.kinds.one(&query.kind).await?;
        let unreadable = |error| format!("cannot read the targets among {}: {error}", served.resource());
        let literal = |text| Some(text).filter(|text: &&str| !text.is_empty() && !text.contains(['*', '?']));
        let namespace = if served.namespaced { literal(&query.namespace).or(self.task.task.home()) } else { Some("") };
        if let Some((namespace, name)) = namespace.zip(literal(&query.name)) {
            let place = Place::new(served, namespace, name);
            self.check_reach(&place)?;
            match self.site.api.stored(served, namespace, name).await.map_err(unreadable)? {
                Some(target) => self.change_target(mutation, served, &target, visit).await,
                None => visit.troubles.push(format!("the target {place} does not exist")),
            }
            return Ok(());
        }
        namespace.iter().try_for_each(|namespace| self.check_reach(&Place::new(served, namespace, "targets")))?;
        let mut list = self.site.api.list((**served).clone(), namespace.filter(|it| !it.is_empty()));
        while let Some(target) = list.try_next().await.map_err(unreadable)? {
            let place = Place::of(served, target.value());
            let is_spared = spares_exempt && self.site.exempt_namespaces.iter().any(|it| it == place.scope());
            if !is_spared && selects(query, target.value()) {
                self.change_target(mutation, served, &target, visit).await;
            }
        }
        Ok(())
    }

    async fn change_target(&self, mutation: &Mutation<'_>, served: &Arc<Served>, target: &Document, visit: &mut Visit) {
        let place = Place::of(served, target.value());
        if mutation.trigger.done.contains(&place) || !metadata(target.value(), "deletionTimestamp").is_empty() {
            return;
        } else if let Err(trouble) = self.check_reach(&place) {
            return visit.fail(trouble);
        }
        let mut result = self.try_change(mutation, &place, target, visit).await;
        for _ in 1..TRIES {
            if matches!(&result, Err(Refusal::Api(error)) if error.has_code(409)) {
                result = match self.site.api.stored(served, &place.namespace, &place.name).await {
                    Ok(Some(target)) => self.try_change(mutation, &place, &target, visit).await,
                    other => other.map(drop).map_err(Refusal::Api),
                };
            }
        }
        if let Err(refusal) = result {
            visit.note_refusal(&place, refusal, self.has_secret(mutation.trigger));
        }
    }

    async fn try_change(
        &self,
        mutation: &Mutation<'_>,
        place: &Place,
        target: &Document,
        visit: &mut Visit,
    ) -> Result<(), Refusal> {
        if !is_whole(target.value()) {
            return Err(Refusal::Declined("it nests too deep".into()));
        }
        let mut review = with_target(mutation.request, &place.served, target.value(), mutation.subresource);
        let patch = match self.evaluate(&self.task.compiled.members[mutation.position], &review, visit).await.0 {
            Acted::Wants(effects) => match effects.last() {
                Some(Effect::Patch(patch)) => serde_json::from_slice::<json_patch::Patch>(patch),
                _ => return Ok(()),
            },
            Acted::Failed(cause) => {
                visit.fail(format!("for the target {place}: {cause}"));
                return Ok(());
            }
            _ => return Ok(()),
        };
        let before = review["target"]["object"].take();
        let mut body = before.clone();
        let patch =
            patch.ok().filter(|patch| json_patch::patch(&mut body, patch).is_ok() && body["metadata"].is_object());
        let patch = patch.ok_or_else(|| Refusal::Declined("the mutation gives no object".into()))?;
        body["metadata"]["resourceVersion"] = before["metadata"]["resourceVersion"].clone();
        let mut paths = Vec::new();
        for path in patch.iter().map(|operation| operation.path().to_string()) {
            let value = body.pointer(&path).unwrap_or(&Json::Null);
            add_leaves(path, value, &mut paths);
        }
        let write =
            Write { verb: Verb::Replace, place, subresource: mutation.subresource, body, before: Some(&before), paths };
        self.write(write, visit).await.map(|_| visit.done.push(place.clone()))
    }
}
