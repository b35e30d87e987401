//! Slow policies, and more of them than there is room for.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Protocol, Tollgate, eventually};
use tonic_health::pb::health_check_response::ServingStatus;

use crate::grpc::health;
use crate::{assert_contains, site};

async fn wait_until_idle(worker: &Tollgate) {
    eventually("the worker has stopped computing", async || {
        let before = worker.cpu_time();
        tokio::time::sleep(Duration::from_millis(500)).await;
        worker.cpu_time() - before < Duration::from_millis(50)
    })
    .await;
}

#[tokio::test]
async fn a_slow_policy_is_cut_at_the_apiservers_deadline_and_the_worker_stops() {
    for (failure_policy, quick, expected) in
        [("Ignore", "false", "quick says no"), ("Fail", "true", "ValidatingAdmissionPolicy 'endless' with binding")]
    {
        let mut documents = endless("endless", json!({}), json!({"failurePolicy": failure_policy}));
        documents.push(validating("quick", quick, json!({})));
        let site = site(&documents);
        let worker = site.start("worker", &["--budget=30s"]).await;
        let gateway = site.start("gateway", &["--workers", &worker.address.to_string(), "--budget=30s"]).await;
        // Only a worker that answers before the gateway's deadline can name a policy.
        let response =
            gateway.client(Protocol::Http1).await.review("/validate?timeout=2s", &create(&pod("slow"))).await;
        assert_contains(denial(&response), expected);
        assert_eq!(
            response["auditAnnotations"]["failed-open"].as_str(),
            Some("ValidatingAdmissionPolicy/endless (timeout)").filter(|_| failure_policy == "Ignore")
        );
        wait_until_idle(&worker).await;
        assert_eq!(gateway.metric("tollgate_pool_retries_total", &[]).await, Some(0.0));
    }
}

#[tokio::test]
async fn a_policy_has_a_timeout_of_its_own_and_a_caller_that_leaves_stops_the_work() {
    let brief = endless("brief", json!({"annotations": {"tollgate.dev/timeout": "50ms"}}), json!({}));
    let site = site(&brief);
    let worker = site.start("worker", &["--budget=30s"]).await;
    let gateway = site.start("gateway", &["--workers", &worker.address.to_string(), "--budget=30s"]).await;
    assert_contains(denial(&gateway.validate(&create(&pod("slow"))).await), "evaluation timed out after 50ms");

    site.write_documents("policies.yaml", &endless("brief", json!({}), json!({})));
    worker.wait_for_metric("tollgate_policy_file_reloads_total", &["success"], 1.0).await;
    let (before, review) = (worker.cpu_time(), create(&pod("slow")));
    let computes = eventually("it is computing", async || worker.cpu_time() > before + Duration::from_millis(200));
    tokio::select! { response = gateway.validate(&review) => panic!("{response}"), () = computes => {} }
    wait_until_idle(&worker).await;
    assert!(worker.cpu_time() < before + Duration::from_secs(10));
}

#[tokio::test]
async fn a_flood_of_slow_reviews_is_shed_by_failure_policy_and_holds_up_nobody_else() {
    let mut documents = endless("endless", json!({}), json!({"failurePolicy": "Ignore"}));
    documents.push(validating("named", "!object.metadata.name.endsWith('denied')", json!({})));
    documents.push(validating(
        "thorough",
        &format!("object.metadata.name != 'thorough' || !{}", busywork(30_000)),
        json!({}),
    ));
    let site = site(&documents);
    let worker = site.start("worker", &["--budget=30s"]).await;
    let gateway = site.start("gateway", &["--workers", &worker.address.to_string(), "--budget=30s"]).await;
    let review = sent_by("flooder", create(&pod("slow-denied")));
    // The first review shows which policy is the slow one.
    gateway.client(Protocol::Http1).await.review("/validate?timeout=1s", &review).await;

    let flood = join_all(
        (0..300).map(async |_| gateway.client(Protocol::Http1).await.review("/validate?timeout=8s", &review).await),
    );
    let others = async {
        eventually("some are shed", async || worker.metric("tollgate_worker_shed_total", &[]).await > Some(0.0)).await;
        assert_eq!(health(worker.address, &site.tls(), Some(&site.tls())).await, Some(ServingStatus::Serving));
        assert_eq!(
            gateway.validate(&sent_by("flooder", create(&pod("quick")))).await.as_object().unwrap().len(),
            2,
            "only uid and allowed"
        );
        assert_contains(
            denial(&gateway.validate(&sent_by("flooder", create(&pod("thorough")))).await),
            "thorough says no",
        );
        let other_tenant = sent_by("quiet", create(&within("quiet", pod("slow"))));
        let response = gateway.client(Protocol::Http1).await.review("/validate?timeout=1s", &other_tenant).await;
        assert_contains(response["auditAnnotations"]["failed-open"].as_str().unwrap(), "(timeout)");
    };
    let (responses, ()) = tokio::join!(flood, others);
    let is_shed = |response: &&Value| {
        response["auditAnnotations"]["failed-open"] == "ValidatingAdmissionPolicy/endless (overloaded)"
    };
    assert!(responses.iter().filter(is_shed).count() > 150);
    responses.iter().for_each(|response| assert_contains(denial(response), "named says no"));
}

#[tokio::test]
async fn a_shed_policy_that_fails_closed_is_named_in_a_503() {
    let site = site(&endless("endless", json!({}), json!({})));
    let (server, review) = (site.start("serve", &[]).await, create(&pod("slow")));
    let responses = join_all((0..300).map(|_| server.validate(&review))).await;
    let shed = responses.iter().find(|response| response["status"]["code"] == 503).unwrap();
    assert_contains(
        denial(shed),
        "'endless' with binding 'endless-000' denied request: the worker is too overloaded to evaluate it",
    );
    assert!(responses.iter().all(|response| response["allowed"] == false));
}
