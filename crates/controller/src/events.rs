//! The job that writes Events for the [notices](tollgate_serve::notice) which gateways leave in the ledger.
//!
//! Repeats raise the count of one Event. Each namespace has a rate of its own, so that a flood in one silences no other.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use hyper::Method;
use jiff::Timestamp;
use metrics::{Counter, counter, describe_counter};
use serde_json::{Value as Json, json};
use tokio::time::{Instant, sleep};
use tollgate_cluster::{Api, escape};
use tollgate_ledger::Ledger;
use tollgate_serve::logging::Throttle;
use tollgate_serve::notice::{Notice, Subject};

use crate::allowance::Allowance;
use crate::job::{Job, Leadership};

const INTERVAL: Duration = Duration::from_millis(500);
/// The count of an Event is raised at most this often.
const REPEAT_INTERVAL: Duration = Duration::from_secs(10);
/// A notice that has not come for this long starts a new Event.
const MEMORY: Duration = Duration::from_secs(600);
const MAX_SERIES: usize = 4_096;
const MAX_AT_ONCE: usize = 16;

pub(crate) struct Announcer(pub Arc<dyn Ledger>);

/// This is the notice without its message.
type Key = (Subject, bool, u64);

/// A series is one Event, with the repeats that it stands for.
struct Series {
    name: String,
    message: String,
    count: u32,
    first: Timestamp,
    last: Timestamp,
    seen_at: Instant,
    /// This is the count that was last written, and when.
    written: Option<(u32, Instant)>,
}

struct Announcements {
    series: HashMap<Key, Series>,
    of_all: Allowance,
    by_namespace: HashMap<String, Allowance>,
    dropped: Counter,
}

#[async_trait]
impl Job for Announcer {
    async fn run(&self, leadership: &Leadership) -> Infallible {
        describe_counter!("tollgate_events_total", "Events for denials and Audit findings, by result.");
        let [written, failed, dropped] =
            ["written", "failed", "dropped"].map(|it| counter!("tollgate_events_total", "result" => it));
        let mut announcements = Announcements::new(dropped);
        loop {
            // The ledger logs its own outages.
            for (text, count) in self.0.collect().await.unwrap_or_default() {
                serde_json::from_str(&text).into_iter().for_each(|notice| announcements.add(notice, count));
            }
            for is_written in join_all(announcements.take_due().iter().map(|event| write(&leadership.api, event))).await
            {
                if is_written { &written } else { &failed }.increment(1);
            }
            sleep(INTERVAL).await;
        }
    }
}

async fn write(api: &Api, event: &Json) -> bool {
    static THROTTLE: Throttle = Throttle::new();
    let [namespace, name] = ["namespace", "name"].map(|it| escape(event["metadata"][it].as_str().unwrap_or_default()));
    // For an Event, kube-apiserver creates what an update does not find.
    let result = api.write(Method::PUT, &format!("/api/v1/namespaces/{namespace}/events/{name}"), event).await;
    if let Some(error) = result.as_ref().err().filter(|_| THROTTLE.allows()) {
        tracing::warn!(%error, "cannot write an Event; the controller needs create and update on events, or --disable-events");
    }
    result.is_ok()
}

fn allowance<'a>(by_namespace: &'a mut HashMap<String, Allowance>, object: &Subject) -> &'a mut Allowance {
    by_namespace.entry(object.namespace.clone()).or_insert_with(|| Allowance::new(25.0, 0.5))
}

impl Announcements {
    fn new(dropped: Counter) -> Self {
        Self { series: HashMap::new(), of_all: Allowance::new(200.0, 5.0), by_namespace: HashMap::new(), dropped }
    }

    fn add(&mut self, Notice { object, is_denial, policies, message }: Notice, count: u32) {
        let (key, now) = ((object, is_denial, policies), Timestamp::now());
        if let Some(series) = self.series.get_mut(&key) {
            series.count = series.count.saturating_add(count).min(i32::MAX.unsigned_abs());
            (series.message, series.last, series.seen_at) = (message, now, Instant::now());
        } else if self.series.len() < MAX_SERIES && allowance(&mut self.by_namespace, &key.0).take() {
            let name = format!("tollgate.{:016x}", fastrand::u64(..));
            self.series.insert(
                key,
                Series { name, message, count, first: now, last: now, seen_at: Instant::now(), written: None },
            );
        } else {
            self.dropped.increment(count.into());
        }
    }

    /// Gives the Events to write now. One that fails is not tried again before its next repeat.
    fn take_due(&mut self) -> Vec<Json> {
        self.series.retain(|_, series| series.seen_at.elapsed() < MEMORY);
        self.by_namespace.retain(|_, allowance| !allowance.is_full());
        let is_due = |series: &Series| {
            series.written.is_none_or(|(count, at)| count < series.count && at.elapsed() >= REPEAT_INTERVAL)
        };
        let mut due = Vec::from_iter(self.series.iter_mut().filter(|(_, series)| is_due(series)));
        due.sort_by_key(|(_, series)| (series.written.map(|(_, at)| at), series.first));
        let mut events = Vec::new();
        for (key, series) in due {
            if events.len() == MAX_AT_ONCE || !self.of_all.has_any() {
                break;
            }
            // The first write was paid for when the series began.
            if series.written.is_none() || allowance(&mut self.by_namespace, &key.0).take() {
                self.of_all.spend(1.0);
                series.written = Some((series.count, Instant::now()));
                events.push(event(key, series));
            }
        }
        events
    }
}

/// Kubernetes keeps the Events of cluster-scoped objects in the namespace `default`.
fn event((object, is_denial, _): &Key, series: &Series) -> Json {
    let namespace = if object.namespace.is_empty() { "default" } else { &object.namespace };
    json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"namespace": namespace, "name": series.name}, "involvedObject": object,
        "type": "Warning", "reason": if *is_denial { "PolicyDenied" } else { "PolicyViolation" }, "message": series.message,
        "count": series.count, "firstTimestamp": format!("{:.0}", series.first), "lastTimestamp": format!("{:.0}", series.last),
        "source": {"component": "tollgate"}, "reportingComponent": "tollgate",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn notice(namespace: &str, name: usize) -> Notice {
        Notice {
            object: Subject { namespace: namespace.into(), name: name.to_string(), ..Subject::default() },
            ..Notice::default()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_in_one_namespace_is_bounded_and_silences_no_other() {
        let (mut announcements, mut written) = (Announcements::new(Counter::noop()), Vec::new());
        for round in 0..120 {
            (0..100).for_each(|i| announcements.add(notice("loud", 100 * round + i), 1));
            announcements.add(notice("quiet", 0), 1);
            written.extend(announcements.take_due());
            sleep(INTERVAL).await;
        }
        let of = |namespace| Vec::from_iter(written.iter().filter(|it| it["metadata"]["namespace"] == namespace));
        assert_eq!(of("loud").len(), 25 + 29);
        assert_eq!(Vec::from_iter(of("quiet").iter().map(|it| it["count"].clone())), [2, 22, 42, 62, 82, 102]);
        assert!(of("quiet").iter().all(|it| it["metadata"] == of("quiet")[0]["metadata"]));
    }
}
