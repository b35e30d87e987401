//! Which worker gets a call. Workers that misbehave on request are of another make.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tollgate_proto::*;
use tollgate_rig::fixtures::*;
use tollgate_rig::{Authority, Protocol, Service, Signal, Site, Tollgate, eventually};
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status};

use super::{owner_policy, under_traffic};
use crate::grpc::serve_foreign;
use crate::{assert_contains, site};

#[derive(Default)]
struct Moody {
    calls: AtomicU64,
    delay_millis: AtomicU64,
    /// A gRPC status code; 0 allows.
    code: AtomicU64,
}

#[tonic::async_trait]
impl PolicyWorker for Moody {
    async fn watch_routes(&self, _: Request<WatchRoutesRequest>) -> Result<Response<BoxStream<RoutingTable>>, Status> {
        let routes = vec![Route { policy: "Custom/check".into(), pool: "default".into(), ..Route::default() }];
        Ok(Response::new(Box::pin(
            stream::iter([Ok(RoutingTable { pool: "default".into(), routes, ..RoutingTable::default() })])
                .chain(stream::pending()),
        )))
    }

    async fn review(&self, _: Request<ReviewRequest>) -> Result<Response<ReviewResponse>, Status> {
        self.calls.fetch_add(1, Relaxed);
        if let delay @ 1.. = self.delay_millis.load(Relaxed) {
            tokio::time::sleep(Duration::from_millis(delay)).await;
        }
        match self.code.load(Relaxed) {
            0 => Ok(Response::new(ReviewResponse { verdict: Verdict::Allow.into(), ..ReviewResponse::default() })),
            code => Err(Status::new((code as i32).into(), "as asked")),
        }
    }
}

async fn start(site: &Site) -> (Tollgate, [Arc<Moody>; 3]) {
    Authority::new("shared").issue(&site.tls(), "worker");
    let (workers, mut addresses) = ([(); 3].map(|()| Arc::<Moody>::default()), Vec::new());
    for worker in &workers {
        addresses.push(serve_foreign(site, worker.clone()).await.to_string());
    }
    (site.start("gateway", &["--workers", &addresses.join(","), "--budget=10s"]).await, workers)
}

/// Sends reviews one after another, and gives each worker's calls and the number that were allowed.
async fn send(gateway: &Tollgate, workers: &[Arc<Moody>; 3], reviews: u64) -> ([u64; 3], u64) {
    let (mut client, mut allowed) = (gateway.client(Protocol::Http1).await, 0);
    for _ in 0..reviews {
        allowed += u64::from(client.review("/validate", &create(&pod("web"))).await["allowed"] == true);
    }
    (workers.each_ref().map(|worker| worker.calls.swap(0, Relaxed)), allowed)
}

#[tokio::test]
async fn a_slow_failing_or_shedding_worker_gets_few_calls_and_its_share_once_it_recovers() {
    let site = site(&[]);
    let (gateway, workers) = start(&site).await;
    for (delay, code) in [(200, tonic::Code::Ok), (0, tonic::Code::Internal), (0, tonic::Code::ResourceExhausted)] {
        workers[0].delay_millis.store(delay, Relaxed);
        workers[0].code.store(code as u64, Relaxed);
        let (calls, allowed) = send(&gateway, &workers, 600).await;
        assert!(allowed == 600 && (1..60).contains(&calls[0]), "{code:?}: {calls:?}, {allowed}");
        assert!(delay == 0 || calls.iter().sum::<u64>() == 600, "a call that is only slow is not repeated");
        workers[0].delay_millis.store(0, Relaxed);
        workers[0].code.store(0, Relaxed);
        eventually("it has its share", async || send(&gateway, &workers, 90).await.0[0] >= 25).await;
    }
}

#[tokio::test]
async fn a_pool_that_fails_altogether_causes_no_storm() {
    let site = site(&[]);
    let (gateway, workers) = start(&site).await;
    workers.iter().for_each(|worker| worker.code.store(tonic::Code::Internal as u64, Relaxed));
    assert_contains(denial(&gateway.validate(&create(&pod("web"))).await), "failed with gRPC status Internal");
    assert_eq!(send(&gateway, &workers, 0).await.0, [1, 1, 1]);
    send(&gateway, &workers, 700).await;
    let (calls, allowed) = send(&gateway, &workers, 1000).await;
    assert!(allowed == 0 && calls.iter().sum::<u64>() < 1500, "{calls:?}");
    assert!(gateway.metric("tollgate_pool_ejections_total", &["failing"]).await >= Some(3.0));
    workers[1].code.store(0, Relaxed);
    eventually("the one that works gets all", async || send(&gateway, &workers, 50).await.1 == 50).await;
}

#[tokio::test]
async fn a_frozen_worker_is_ejected_its_calls_go_elsewhere_and_it_is_probed_back() {
    let site = site(&[owner_policy()]);
    let (frozen, other) = (site.start("worker", &[]).await, site.start("worker", &[]).await);
    let gateway = site.start("gateway", &[&format!("--workers={},{}", frozen.address, other.address)]).await;
    let evaluations = async || frozen.metric("tollgate_policy_evaluations_total", &[]).await.unwrap();
    under_traffic(&Service::new(&gateway), async {
        eventually("it has calls", async || evaluations().await > 50.0).await;
        frozen.signal(Signal::STOP);
        eventually("a call is repeated", async || {
            gateway.metric("tollgate_pool_retries_total", &["frozen"]).await.is_some()
        })
        .await;
        frozen.signal(Signal::CONT);
        let before = evaluations().await;
        eventually("it has calls again", async || evaluations().await > before + 50.0).await;
    })
    .await;
}

#[tokio::test]
async fn a_draining_worker_takes_over_from_a_frozen_one() {
    let site = site(&[owner_policy()]);
    let (frozen, draining) = (site.start("worker", &[]).await, site.start("worker", &["--shutdown-delay=1m"]).await);
    let gateway = site.start("gateway", &[&format!("--workers={},{}", frozen.address, draining.address)]).await;
    draining.signal(Signal::TERM);
    gateway.wait_for_metric("tollgate_pool_workers", &[], 1.0).await;
    frozen.signal(Signal::STOP);
    assert_contains(denial(&gateway.validate(&create(&pod("web"))).await), "owner says no");
}
