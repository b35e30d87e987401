//! Running a task that deletes whenever its schedule says so.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;
use tollgate_engine::CompiledTask;
use tollgate_policy::Schedule;
use tollgate_resources::{Inventory, Reads, Run, Source};

use super::board::summary;
use super::store::Record;
use super::writer::{Chain, TaskWriter};
use super::{RETRY_INTERVAL, Shared};
use crate::status::{Part, Subject};

/// The clock is looked at this often, since it may be set.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// A run that leaves something undone is repeated this often, and then waits for the next time.
const TRIES: u32 = 4;

/// All the times that were missed while no controller led become one run.
pub(super) async fn run(
    shared: &Shared,
    task: &CompiledTask,
    schedule: &Schedule,
    mut record: Record,
    sources: &[Source],
    inventory: &Inventory,
) {
    shared.board.tell(task, None, Vec::new());
    let mut tries = 0;
    while let Some(next) = Timestamp::from_second(record.last_run).ok().and_then(|last| schedule.next_after(last)) {
        if let Ok(left) = Duration::try_from(next.duration_since(Timestamp::now())) {
            sleep(left.min(LONGEST_SLEEP)).await;
            continue;
        }
        let (engine, chain, reads) = (shared.engine().await, Chain::default(), Reads::default());
        let writer = TaskWriter::new(shared, task.id(), "", &chain);
        let visit = Run { site: &shared.site, engine: &engine, task, inventory, reads: &reads, writer: &writer }
            .delete_selected(sources)
            .await;
        drop(engine);
        shared.board.tell(task, None, summary(visit.troubles.iter()));
        tries += 1;
        if visit.is_unfinished && tries < TRIES {
            sleep(RETRY_INTERVAL * tries).await;
            continue;
        }
        let now = Timestamp::now();
        (record.last_run, tries) = (now.as_second(), 0);
        if let Err(cause) = shared.store.save(task.id(), Some(&record)).await {
            shared.board.tell(task, None, vec![cause]);
        }
        if let Some(policy) = task.compiled.policy.adopted.as_ref().filter(|_| !visit.is_unfinished) {
            shared.statuses.push(
                Subject::adopted(policy),
                Part::Audit,
                json!({"lastExecutionTime": format!("{now:.0}")}),
            );
        }
    }
    shared.board.tell(task, None, vec!["the schedule never comes again".into()]);
}
