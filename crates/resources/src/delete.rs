//! One run of a task that deletes.

use std::collections::HashSet;

use futures_util::TryStreamExt;
use serde_json::json;
use tollgate_engine::Acted;
use tollgate_value::{Document, Value};

use crate::place::{Place, metadata};
use crate::run::{Operations, Run, Source, Trigger, Visit};
use crate::write::{Refusal, Verb, Write};

/// One run deletes this many objects at most, and the next goes on.
const MAX_DELETIONS: usize = 100_000;

/// Of the troubles of one run, this many are kept.
const MAX_TROUBLES: usize = 100;

fn trigger<'a>(source: &'a Source, object: &'a Document, done: &'a HashSet<Place>) -> Trigger<'a> {
    Trigger {
        source,
        object,
        operations: Operations::BOTH,
        is_changed: false,
        needs_write_after: None,
        exists: &|_| true,
        done,
    }
}

impl Run<'_> {
    /// Deletes all that the task selects. Nothing is deleted unless every list is complete, and each object is read
    /// and judged again just before it goes.
    pub async fn delete_selected(&self, sources: &[Source]) -> Visit {
        let (mut all, mut selected, done) = (Visit::default(), Vec::new(), &HashSet::new());
        for source in sources {
            let mut list = self.site.api.list((*source.served).clone(), self.task.task.home());
            while selected.len() < MAX_DELETIONS {
                let object = match list.try_next().await {
                    Ok(Some(object)) => object,
                    Ok(None) => break,
                    Err(error) => {
                        all.fail(format!(
                            "nothing was deleted, since {} cannot be listed: {error}",
                            source.served.resource()
                        ));
                        return all;
                    }
                };
                if let (Acted::Wants(_) | Acted::Failed(_), ..) =
                    self.judge(&trigger(source, &object, done), &mut Visit::default()).await
                {
                    selected.push((source, Place::of(&source.served, object.value())));
                }
                self.reads.keep_only(|_| true);
            }
        }
        for (source, place) in selected {
            self.reads.keep_only(|_| false);
            match self.site.api.stored(&source.served, &place.namespace, &place.name).await {
                Ok(Some(object)) => {
                    let visit = self.visit(&trigger(source, &object, done)).await;
                    all.troubles.extend(visit.troubles);
                    (all.writes, all.is_unfinished) =
                        (all.writes + visit.writes, all.is_unfinished || visit.is_unfinished);
                }
                Ok(None) => {}
                Err(error) => all.fail(format!("cannot read {place}: {error}")),
            }
            all.troubles.truncate(MAX_TROUBLES);
        }
        all
    }

    pub(crate) async fn delete(&self, place: &Place, object: Value<'_>, propagation: Option<&str>, visit: &mut Visit) {
        let [uid, version] = ["uid", "resourceVersion"].map(|field| metadata(object, field));
        let options =
            json!({"preconditions": {"uid": uid, "resourceVersion": version}, "propagationPolicy": propagation});
        match self.write(Write::new(Verb::Delete, place, options), visit).await {
            Err(Refusal::Api(error)) if error.has_code(404) => {}
            Err(refusal) => visit.note_refusal(place, refusal, false),
            Ok(_) => {}
        }
    }
}
