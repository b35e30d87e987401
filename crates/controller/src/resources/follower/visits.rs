//! A round of visits, in each of which the task acts for one trigger.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::Instant;
use tollgate_engine::Engine;
use tollgate_policy::Work;
use tollgate_resources::{Operations, Run, Trigger, Visit, metadata};
use tollgate_value::Document;

use super::{Follower, ROUND, Role};
use crate::resources::feeds::Health;
use crate::resources::store::MAX_KINDS;
use crate::resources::writer::TaskWriter;

impl Follower<'_> {
    pub(super) async fn visit_due(&mut self) {
        // Until a list has begun, the inventory is not known.
        if self.listing.is_none() && !self.has_listed {
            return;
        }
        let is_uniform = matches!(self.task.task.work, Work::Mutate { is_uniform: true, .. });
        let due = self.agenda.take_due(if is_uniform { 1 } else { ROUND });
        if due.is_empty() {
            return;
        }
        let (engine, start) = (self.shared.engine().await, Instant::now());
        let objects = Vec::from_iter(due.iter().map(|uid| self.agenda.take_object(uid)));
        let visits =
            join_all(due.iter().zip(objects).map(|(uid, object)| self.visit(&engine, uid, object)).collect::<Vec<_>>())
                .await;
        let synchronizes = self.task.task.synchronizes();
        for (uid, (mut visit, stop)) in due.iter().zip(visits) {
            for (place, owned) in std::mem::take(&mut visit.owned) {
                match owned {
                    Some(owned) => self.inventory.insert(place, owned),
                    None => drop(self.inventory.remove(&place)),
                }
            }
            visit.unlisted.iter().for_each(|served| self.add_kind(served));
            if !visit.unlisted.is_empty() && self.record.kinds.len() == MAX_KINDS {
                visit.troubles.push(format!("a rule can synchronize {MAX_KINDS} kinds at most"));
            }
            let kinds =
                HashSet::<_>::from_iter(visit.interests.iter().filter(|_| synchronizes).map(|place| &place.served));
            kinds.into_iter().for_each(|served| self.follow(served));
            if is_uniform && visit.has_matched && !visit.is_unfinished {
                self.last_uniform = Some(start);
            }
            self.record.stopped = stop.map(|message| (self.task.revision(), message)).or(self.record.stopped.take());
            self.agenda.conclude(uid, visit, synchronizes);
        }
        self.reads.keep_only(|served| self.health(&Role::Others(served.resource())) == Some(Health::Live));
        self.plan_report();
    }

    /// Also says why the task must stop, if it must.
    async fn visit(&self, engine: &Engine, uid: &str, object: Option<Arc<Document>>) -> (Visit, Option<String>) {
        let Some(entry) = self.agenda.get(uid) else { return Default::default() };
        let writer = TaskWriter::new(self.shared, self.task.id(), uid, &entry.chain);
        let run = Run {
            site: &self.shared.site,
            engine,
            task: self.task,
            inventory: self.inventory,
            reads: &self.reads,
            writer: &writer,
        };
        let mut visit = Visit::default();
        match &entry.trigger {
            None => run.remover().remove_all(self.inventory.of_trigger(uid).collect(), &mut visit).await,
            Some(_) if self.last_uniform.is_some_and(|start| entry.since < start) => {}
            Some((source, place)) => {
                let object = match object {
                    Some(object) => Ok(Some(object)),
                    None => self
                        .shared
                        .site
                        .api
                        .stored(&place.served, &place.namespace, &place.name)
                        .await
                        .map(|it| it.map(Arc::new)),
                };
                match object {
                    Ok(Some(object)) if metadata(object.value(), "uid") == uid => {
                        let exists = |uid: &str| !self.has_listed || self.histories.iter().any(|it| it.has(uid));
                        let (operations, is_changed) = (entry.owed | entry.standing, entry.owed != Operations::NONE);
                        let source = &self.sources[*source];
                        visit = run
                            .visit(&Trigger {
                                source,
                                object: &object,
                                operations,
                                is_changed,
                                needs_write_after: entry.needs_write_after,
                                exists: &exists,
                                done: &entry.done,
                            })
                            .await;
                    }
                    // Its feed tells that it is gone.
                    Ok(_) => {}
                    Err(error) => visit.fail(format!("cannot read {place}: {error}")),
                }
            }
        }
        (visit, writer.into_stop())
    }
}
