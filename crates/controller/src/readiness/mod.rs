//! Saying in each object's status whether it is in force.
//!
//! A `probe` finds out what the workers enforce, the `delivery` puts that together with the registration, and the `report`
//! turns it into conditions.

mod delivery;
mod probe;
mod report;
mod tasks;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

pub(crate) use self::delivery::{Delivery, Standing};
use self::report::Reporter;
pub(crate) use self::report::invalid;
use crate::job::{Job, Leadership};
use crate::publish::Published;

const INTERVAL: Duration = Duration::from_secs(2);
/// While a change spreads, the probe is repeated after this long, and then ever more slowly.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
/// A change has this long to reach every worker, and gateways may fail to answer this long, before a status says so.
const PATIENCE: Duration = Duration::from_secs(5);

/// This job keeps the conditions of all objects but quotas current, and tells the job for quotas what it has learnt.
pub(crate) struct Readiness;

#[derive(Default)]
struct Prober {
    silent_since: Option<Instant>,
    lacking_since: HashMap<u64, Instant>,
}

impl Prober {
    /// Gives `None` if a probe has failed, and the next may well work.
    async fn learn(
        &mut self,
        leadership: &Leadership,
        Published { engine, mut obstacle, has_token }: Published,
    ) -> Option<Delivery> {
        let (marks, mut answer) = (engine.marks(), None);
        if let Some(publishing) =
            leadership.publishing.as_ref().filter(|_| obstacle.is_none() && has_token && !marks.is_empty())
        {
            match probe::ask(&leadership.api, &publishing.webhooks, &marks).await {
                Ok(given) => (answer, self.silent_since) = (Some(given), None),
                Err(_) if self.silent_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE => return None,
                Err(cause) => obstacle = Some(cause),
            }
        }
        let since = |mark: &u64| (*mark, self.lacking_since.get(mark).copied().unwrap_or_else(Instant::now));
        self.lacking_since = answer.iter().flat_map(|answer| &answer.lacking).map(since).collect();
        let overdue = self.lacking_since.iter().filter(|(_, since)| since.elapsed() >= PATIENCE).map(|(mark, _)| *mark);
        Some(Delivery { engine, obstacle, answer, overdue: overdue.collect() })
    }
}

#[async_trait]
impl Job for Readiness {
    async fn run(&self, leadership: &Leadership) -> Infallible {
        let mut published = leadership.published.subscribe();
        let (mut of_audits, mut of_definitions) =
            (leadership.of_audits.subscribe(), leadership.of_definitions.subscribe());
        let (mut of_reports, mut of_tasks) = (leadership.of_reports.subscribe(), leadership.of_tasks.subscribe());
        let (mut prober, mut reporter, mut pause) = (Prober::default(), Reporter::default(), INTERVAL);
        loop {
            let current = published.borrow_and_update().clone();
            let mut is_settled = true;
            if let Some(current) = current {
                let delivery = prober.learn(leadership, current).await.map(Arc::new);
                is_settled =
                    delivery.as_ref().is_some_and(|it| it.answer.as_ref().is_none_or(|it| it.lacking.is_empty()));
                if let Some(delivery) = delivery {
                    leadership.delivery.send_replace(Some(delivery.clone()));
                    reporter = reporter.report(leadership, delivery).await;
                }
            }
            pause = if is_settled { INTERVAL } else { INTERVAL.min(2 * pause) };
            tokio::select! {
                () = sleep(pause) => {}
                _ = published.changed() => pause = SHORTEST_INTERVAL / 2,
                _ = of_audits.changed() => {}
                _ = of_reports.changed() => {}
                _ = of_tasks.changed() => {}
                _ = of_definitions.changed() => {}
            }
        }
    }
}
