//! Deleting the objects of a task that has a record and no longer a policy.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tollgate_cluster::Error;
use tollgate_resources::{Inventory, Remover, Visit, second};

use super::Shared;
use super::store::Record;
use super::writer::{Chain, TaskWriter};

/// It is tried again after the first time, and then ever later.
const RETRIES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(60)];

/// `was_seen` says that this leader has had the task.
pub(super) async fn run(
    shared: Arc<Shared>,
    id: String,
    mut record: Record,
    was_seen: bool,
    inventory: Arc<Mutex<Inventory>>,
) {
    // A file that this process never had may only have been forgotten, or be newer than the process.
    record.deletes_with_policy &= was_seen || record.policy.is_some();
    let (inventory, mut pause) = (&mut *inventory.lock().await, RETRIES[0]);
    loop {
        match retire(&shared, &id, &record, inventory).await {
            Ok(true) if shared.store.save(&id, None).await.is_ok() => return,
            Ok(_) => {}
            Err(cause) => {
                tracing::warn!(policy = id, "cannot clean up after a rule that is gone; trying again: {cause}")
            }
        }
        tokio::time::sleep(pause).await;
        pause = RETRIES[1].min(2 * pause);
    }
}

/// This says why a record has no task.
enum Absence {
    /// Somebody has deleted the policy, or taken the rule out of it.
    Removed,
    /// The policy has gone with its definition, as when Kyverno's chart is uninstalled. Nobody has asked for its objects to go.
    Uninstalled,
    /// The policy does not load, or this process has not seen its latest version.
    Unclear,
}

async fn absence(shared: &Shared, record: &Record) -> Result<Absence, Error> {
    let Some((path, _)) = &record.policy else { return Ok(Absence::Removed) };
    if let Some(stored) = shared.api.get(path).await? {
        let (engine, metadata) = (shared.engine().await, &stored["metadata"]);
        let loaded = engine
            .adopted()
            .iter()
            .find(|it| metadata["uid"] == *it.object.uid && metadata["generation"] == it.object.generation);
        return Ok(if loaded.is_some_and(|it| it.problem.is_none()) { Absence::Removed } else { Absence::Unclear });
    }
    let (group, plural) = (path.split('/').nth(2).unwrap_or_default(), path.rsplit('/').nth(1).unwrap_or_default());
    let definition =
        shared.api.get(&format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.{group}")).await?;
    // A definition that is younger than the task has been installed anew.
    let is_intact = |metadata: &serde_json::Value| {
        let created = metadata["creationTimestamp"].as_str().and_then(second);
        metadata["deletionTimestamp"].is_null() && created.is_some_and(|it| it <= record.since.created)
    };
    Ok(if definition.is_some_and(|it| is_intact(&it["metadata"])) { Absence::Removed } else { Absence::Uninstalled })
}

/// Tells whether the record is no longer needed.
async fn retire(shared: &Shared, id: &str, record: &Record, inventory: &mut Inventory) -> Result<bool, String> {
    match absence(shared, record).await.map_err(|error| error.to_string())? {
        Absence::Unclear => return Ok(false),
        Absence::Removed if record.deletes_with_policy => {}
        Absence::Removed | Absence::Uninstalled => return Ok(true),
    }
    for served in &record.kinds {
        let listed = inventory.list(&shared.site.api, &served.clone().into()).await;
        tollgate_cluster::found(listed).map_err(|error| format!("cannot list {}: {error}", served.resource()))?;
    }
    let (chain, mut visit) = (Chain::default(), Visit::default());
    let writer = TaskWriter::new(shared, id, "", &chain);
    let remover = Remover { api: &shared.site.api, owner: &inventory.owner, writer: &writer };
    remover.remove_all(inventory.objects().filter(|(_, owned)| !owned.is_copy).collect(), &mut visit).await;
    match visit.troubles.first() {
        Some(trouble) if visit.is_unfinished => Err(trouble.clone()),
        _ => {
            visit.troubles.iter().take(10).for_each(|trouble| tracing::warn!(policy = id, "{trouble}"));
            Ok(!visit.is_unfinished)
        }
    }
}
