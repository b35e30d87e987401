//! `tollgate plan`: what policies would create, change and delete in a cluster. It runs the controller's own code, with a
//! writer that only takes notes.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use serde_json::Value as Json;
use tollgate_cluster::Served;
use tollgate_engine::{CompiledTask, Engine};
use tollgate_policy::{Stored, Work};
use tollgate_resources::{
    Inventory, Kinds, Mark, Operations, Owner, Place, Reads, Refusal, Run, Site, Source, Trigger, Verb, Visit, Write,
    Writer, metadata,
};
use tollgate_sources::Sources;
use tollgate_value::{diff, secrets};

use crate::report::{Changes, Identity, Note, Report, Row};
use crate::{Error, Format, Grade, load, notice, suggestion};

/// This is a run of `tollgate plan`.
pub struct Plan {
    /// They must have a cluster. With paths, only the policies in those files are planned.
    pub sources: Sources,
    /// These are the names of the policies to plan. With none, all are.
    pub policies: Vec<String>,
    pub exempt_namespaces: Vec<String>,
    pub budget: Duration,
    pub format: Format,
}

/// This lists one task's writes.
struct Lister<'a> {
    task: &'a CompiledTask,
    rows: Mutex<(HashSet<Place>, Vec<Row>)>,
}

#[async_trait]
impl Writer for Lister<'_> {
    async fn write(&self, Write { verb, place, body, before, .. }: Write<'_>) -> Result<Json, Refusal> {
        let mut of_triggers = self.task.task.triggers.iter();
        let is_private = self.task.compiled.sees_secrets()
            || secrets::is_in(&body)
            || of_triggers.any(|it| it.covers("", "Secret", "secrets"));
        let changes = before.filter(|_| verb == Verb::Replace).map(|before| {
            let mut patch = diff::diff_trees(before, &body);
            let is_servers = |path: &str| {
                [
                    "/status",
                    "/metadata/uid",
                    "/metadata/managedFields",
                    "/metadata/creationTimestamp",
                    "/metadata/generation",
                ]
                .contains(&path)
            };
            patch.0.retain(|operation| !is_servers(operation.path().as_str()));
            if is_private { Changes::withheld(&patch) } else { Changes::new(patch, before.clone()) }
        });
        let Place { served, namespace, name } = place.clone();
        let identity = Identity { api_version: served.api_version.clone(), kind: served.kind.clone(), namespace, name };
        let verdict = if before.is_none() && verb == Verb::Apply { Verb::Create } else { verb }.as_str();
        let notes =
            vec![Note::new(if verdict == "create" { "generate" } else { verdict }, self.task.id(), String::new())];
        let row =
            Row { subject: identity.subject(), identity: Some(identity), verdict, notes, changes, ..Row::default() };
        if let Ok(mut rows) = self.rows.lock()
            && rows.0.insert(place.clone())
        {
            rows.1.push(row);
        }
        Ok(body)
    }
}

/// This has what all tasks are planned with.
struct Planner<'a> {
    site: Arc<Site>,
    engine: &'a Engine,
    report: Report,
}

impl Plan {
    pub async fn run(self) -> Result<Grade, Error> {
        let api = self.sources.cluster.clone().ok_or_else(|| Error::Usage("a plan needs a cluster".into()))?;
        let (paths, engine) = (self.sources.paths.clone(), &load(self.sources).await?.engine);
        let names = || engine.tasks().iter().map(|it| it.task.name.as_str());
        if let Some(name) = self.policies.iter().find(|name| !names().any(|known| known == *name)) {
            return Err(Error::Usage(format!(
                "no policy {name:?} acts on stored objects{}",
                suggestion(name, names())
            )));
        }
        let is_given = |task: &&CompiledTask| {
            let file = std::path::Path::new(task.compiled.policy.origin.source());
            task.compiled.policy.adopted.is_none() && paths.iter().any(|path| file.starts_with(path))
        };
        let is_chosen = |task: &&CompiledTask| self.policies.is_empty() || self.policies.contains(&task.task.name);
        let chosen =
            Vec::from_iter(engine.tasks().iter().filter(|it| paths.is_empty() || is_given(it)).filter(is_chosen));
        if chosen.is_empty() {
            return Err(Error::Usage(
                "no policy here generates, changes or deletes stored objects; see --policies and --adopt".into(),
            ));
        }
        let site = Site {
            kinds: Kinds::new(api.clone()),
            api,
            outside: None,
            budget: self.budget,
            exempt_namespaces: self.exempt_namespaces,
        };
        let mut planner =
            Planner { site: site.into(), engine, report: Report::new(self.format, "plan", "result", true) };
        for task in &chosen {
            planner.plan(task, false).await?;
        }
        // The cluster's version of a policy may have rules that the file lacks.
        let is_replaced = |old: &&CompiledTask| {
            !is_given(old) && chosen.iter().any(|new| is_given(new) && new.task.policy() == old.task.policy())
        };
        for task in engine.tasks().iter().filter(is_replaced) {
            planner.plan(task, true).await?;
        }
        Ok(planner.report.finish()?)
    }
}

impl Planner<'_> {
    async fn plan(&mut self, task: &CompiledTask, is_removed: bool) -> Result<(), Error> {
        let (lister, mut all) = (Lister { task, rows: Mutex::default() }, Visit::default());
        let result = match task.obstacle() {
            Some(_) if is_removed => Ok(()),
            Some(cause) => Err(cause.to_string()),
            None => self.visit_all(task, is_removed, &lister, &mut all).await,
        };
        result.unwrap_or_else(|cause| all.fail(cause));
        for row in lister.rows.into_inner().map(|(_, rows)| rows).unwrap_or_default() {
            self.report.add(&row)?;
        }
        let (verdict, grade) = if all.is_unfinished { ("undecided", Grade::Error) } else { ("refused", Grade::Fail) };
        for trouble in std::collections::BTreeSet::from_iter(all.troubles) {
            self.report.add(&Row {
                subject: task.id().into(),
                verdict,
                grade,
                notes: vec![Note::new("error", "cluster", trouble)],
                ..Row::default()
            })?;
        }
        Ok(self.report.flush()?)
    }

    /// Gives the mark of a policy that is in the cluster, and has triggers that nobody has acted for yet.
    async fn since(&self, task: &CompiledTask) -> Result<Option<Mark>, String> {
        let Some(Stored { api_version, kind, plural, namespace, name, .. }) = task.compiled.policy.adopted.as_deref()
        else {
            return Ok(None);
        };
        let [api_version, kind, plural] = [api_version, kind, plural].map(String::clone);
        let path = Served { api_version, kind, plural, namespaced: !namespace.is_empty() }.object(namespace, name);
        let stored = self.site.api.get(&path).await.map_err(|error| error.to_string())?;
        Ok(stored.and_then(|policy| Mark::of_policy(&task.task, &policy, i64::MAX)))
    }

    async fn list(&self, inventory: &mut Inventory, kinds: &[Arc<Served>]) -> Result<(), String> {
        for served in kinds {
            if !inventory.has_kind(served) {
                inventory
                    .list(&self.site.api, served)
                    .await
                    .map_err(|error| format!("cannot list {}: {error}", served.resource()))?;
            }
        }
        Ok(())
    }

    async fn visit_all(
        &self,
        task: &CompiledTask,
        is_removed: bool,
        lister: &Lister<'_>,
        all: &mut Visit,
    ) -> Result<(), String> {
        let (site, engine, reads) = (&self.site, self.engine, &Reads::default());
        let (mut inventory, sources) =
            (Inventory::new(Owner::new(&task.task, engine)), site.sources(&task.task).await?);
        for name in task.task.writes.iter().filter(|_| task.task.synchronizes()) {
            let kinds = site.kinds.all(name).await.unwrap_or_default();
            self.list(
                &mut inventory,
                &Vec::from_iter(kinds.into_iter().filter(|it| it.namespaced || task.task.home().is_none())),
            )
            .await?;
        }
        let run = Run { site, engine, task, inventory: &inventory, reads, writer: lister };
        if is_removed {
            let goes = task.task.generation().is_some_and(|it| !it.outlive_policy);
            run.remover()
                .remove_all(inventory.objects().filter(|(_, owned)| goes && !owned.is_copy).collect(), all)
                .await;
            return Ok(());
        } else if matches!(task.task.work, Work::Delete { .. }) {
            *all = run.delete_selected(&sources).await;
            return Ok(());
        } else if !task.task.includes_existing {
            notice(&format!(
                "{} does not include existing objects, so it mostly acts when one is created or updated",
                task.id()
            ));
        }
        let (since, mut seen, done) = (self.since(task).await?, HashSet::new(), &HashSet::new());
        let suspects = Vec::from_iter(inventory.triggers().cloned());
        for source @ Source { served, .. } in &sources {
            let mut list = site.api.list((**served).clone(), task.task.home());
            while let Some(object) =
                list.try_next().await.map_err(|error| format!("cannot list {}: {error}", served.resource()))?
            {
                let (uid, object) = (metadata(object.value(), "uid"), &object);
                seen.insert(uid.to_owned());
                let as_existing = if task.task.includes_existing { Operations::CREATE } else { Operations::NONE };
                let operations = match inventory.of_trigger(uid).next() {
                    _ if inventory.owner.passes_over(&task.task, object.value()) => continue,
                    Some(_) => Operations::BOTH,
                    None => as_existing | since.map_or(Operations::NONE, |mark| mark.changes(Mark::of(object.value()))),
                };
                let trigger = Trigger {
                    source,
                    object,
                    operations,
                    is_changed: false,
                    needs_write_after: None,
                    exists: &|_| true,
                    done,
                };
                let visit = loop {
                    let visit =
                        Run { site, engine, task, inventory: &inventory, reads, writer: lister }.visit(&trigger).await;
                    if visit.unlisted.is_empty() {
                        break visit;
                    }
                    self.list(&mut inventory, &visit.unlisted).await?;
                };
                reads.keep_only(|_| true);
                all.troubles.extend(visit.troubles);
                all.is_unfinished |= visit.is_unfinished;
                if visit.has_matched && matches!(task.task.work, Work::Mutate { is_uniform: true, .. }) {
                    return Ok(());
                }
            }
        }
        let orphans = suspects.iter().filter(|uid| !seen.contains(*uid)).flat_map(|uid| inventory.of_trigger(uid));
        Run { site, engine, task, inventory: &inventory, reads, writer: lister }
            .remover()
            .remove_all(orphans.collect(), all)
            .await;
        Ok(())
    }
}
