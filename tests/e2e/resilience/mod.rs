//! Losing no call while things fail, change and overload.

mod balancing;
mod budgets;
mod certificates;
mod discovery;
mod floods;
mod memory;
mod rollouts;

use std::cell::Cell;

use futures_util::future::join_all;
use serde_json::json;
use tollgate_rig::fixtures::*;
use tollgate_rig::{Service, faults};

use crate::site;

fn owner_policy() -> serde_json::Value {
    validating("owner", "has(object.metadata.labels)", json!({}))
}

/// Runs `job` while some callers check every answer under [`owner_policy`].
async fn under_traffic<T>(service: &Service, job: impl Future<Output = T>) -> T {
    let is_done = Cell::new(false);
    let callers = join_all((0..8).map(async |_| {
        let mut caller = service.caller();
        while !is_done.get() {
            for (pod, expected) in [
                (pod("web"), "pods \"web\" is forbidden: AdmissionPolicy 'owner' denied request: owner says no"),
                (labelled(pod("web"), json!({"a": "b"})), ""),
            ] {
                let response =
                    caller.post("/validate", create(&pod).to_string()).await.unwrap().json()["response"].take();
                assert_eq!((denial(&response), response.get("auditAnnotations")), (expected, None));
            }
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    }));
    tokio::join!(callers, async { (job.await, is_done.set(true)).0 }).1
}

#[tokio::test]
async fn no_answer_is_wrong_or_lost_through_two_rounds_of_faults() {
    let report = faults::run(&site(&[]), &faults::Load::default(), 5_000, 2, "10s", 1).await;
    assert!(report.faults.is_empty() && report.retries > 0.0 && report.allowed == report.denied, "{report:#?}");
}
