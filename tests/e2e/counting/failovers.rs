//! Under creates and deletes, growth resumes soon after each kind of loss, and no stored state is over the limit.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Redis, RedisCluster, Sentinels, Signal, Stack, eventually};

use super::stack_on;

const LIMIT: usize = 6;
const WRITERS: usize = 4;
const PODS: &str = "/api/v1/namespaces/default/pods";

/// Each writer fills the quota as far as it can, and then deletes one of its pods.
#[derive(Default)]
struct Churn {
    is_over: Cell<bool>,
    /// This is when the latest create that was stored had been sent.
    last_growth: Cell<Option<Instant>>,
    refusals: Cell<usize>,
}

impl Churn {
    async fn write(&self, cluster: &Cluster, writer: usize) {
        let (mut client, mut own) = (cluster.client().await, Vec::new());
        for number in (0..).take_while(|_| !self.is_over.get()) {
            let (name, sent) = (format!("pod-{writer}-{number}"), Instant::now());
            match Cluster::send_on(&mut client, "POST", PODS, &pod(&name)).await.status {
                201 => {
                    own.push(name);
                    self.last_growth.set(self.last_growth.get().max(Some(sent)));
                }
                status => {
                    self.refusals.set(self.refusals.get() + usize::from(status == 403));
                    if let Some(name) = own.pop() {
                        Cluster::send_on(&mut client, "DELETE", &format!("{PODS}/{name}"), &Value::Null).await;
                    }
                    tokio::time::sleep(Duration::from_millis(30)).await;
                }
            }
        }
    }

    /// Waits until a create that is sent from now on is stored, and then until the quota has been full again.
    async fn resumes(&self, after: &str) {
        let start = Instant::now();
        eventually("a pod is stored", async || self.last_growth.get() > Some(start)).await;
        println!("Growth resumes {:.1?} after {after}", start.elapsed());
        let before = self.refusals.get();
        eventually("the quota refuses", async || self.refusals.get() > before + 8).await;
    }

    /// Runs beside `accidents`, and then replays every change to the pods that etcd has had.
    async fn during(cluster: &Cluster, accidents: impl AsyncFnOnce(&Self)) {
        let (churn, first) = (Self::default(), cluster.get(PODS).await.json()["metadata"]["resourceVersion"].clone());
        tokio::join!(join_all((0..WRITERS).map(|writer| churn.write(cluster, writer))), async {
            churn.resumes("the start").await;
            accidents(&churn).await;
            churn.is_over.set(true);
        });
        let history =
            cluster.get(&format!("{PODS}?watch=1&timeoutSeconds=2&resourceVersion={}", first.as_str().unwrap())).await;
        let (mut stored, mut most) = (0, 0);
        for event in history.text().lines().map(|line| line.parse::<Value>().unwrap()) {
            assert_ne!(event["type"], "ERROR", "{event}");
            stored = stored + usize::from(event["type"] == "ADDED") - usize::from(event["type"] == "DELETED");
            most = most.max(stored);
        }
        assert_eq!((most, stored), (LIMIT, cluster.get(PODS).await.json()["items"].as_array().unwrap().len()));
    }
}

/// No test could wait for this horizon, so each shows that the wait is not needed.
async fn stack(url: &str) -> Stack {
    stack_with(url, "1h").await
}

async fn stack_with(url: &str, horizon: &str) -> Stack {
    let stack = stack_on(url, horizon, 2).await;
    // The limit `pods` would let go of a pod that is still stored, once its grace period is over.
    stack.add_quota(&quota("few", json!({"count/pods": LIMIT}), json!({}))).await;
    stack
}

async fn wait_until_primary(server: &Redis) {
    server.wait_for_text(&["INFO", "replication"], "role:master").await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn after_a_flush_and_after_a_restart_with_and_without_info() {
    let mut redis = Redis::start(&[]).await;
    let stack = stack(&redis.url()).await;
    Churn::during(&stack.cluster, async |churn| {
        let flags = [format!("--workers={}", stack.worker.address), format!("--redis={}", redis.url())];
        let mut passing = stack.site.start("gateway", &flags.each_ref().map(String::as_str)).await;
        passing.signal(Signal::INT);
        passing.exit().await;
        // The others must read that it has left.
        tokio::time::sleep(Duration::from_secs(2)).await;
        redis.call::<()>(&["FLUSHALL"]).await;
        churn.resumes("a flush").await;
        redis.call::<()>(&["SAVE"]).await;
        churn.resumes("a snapshot").await;
        redis.restart().await;
        churn.resumes("a restart").await;
        redis.call::<()>(&["ACL", "SETUSER", "default", "-info"]).await;
        redis.call::<()>(&["FLUSHALL"]).await;
        churn.resumes("a flush without INFO").await;
        redis.call::<()>(&["CLIENT", "KILL", "TYPE", "normal"]).await;
        churn.resumes("lost connections without INFO").await;
    })
    .await;
    assert!(stack.controller.metric("tollgate_ledger_rebuilds_total", &[]).await >= Some(4.0));
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn after_a_planned_and_after_a_forced_sentinel_failover() {
    let mut redis = Sentinels::start().await;
    let stack = stack(&redis.url()).await;
    Churn::during(&stack.cluster, async |churn| {
        let fail_over = async || redis.sentinels[0].try_call::<()>(&["SENTINEL", "FAILOVER", "main"]).await.is_ok();
        eventually("the sentinel agrees", fail_over).await;
        wait_until_primary(&redis.replica).await;
        let root = ["HGET", "tollgate:v1:{default}:root", "epoch"];
        let (start, epoch) = (Instant::now(), redis.primary.call::<Option<String>>(&root).await);
        let has_moved = async || redis.replica.try_call::<Option<String>>(&root).await.is_ok_and(|now| now != epoch);
        eventually("tollgate has moved", has_moved).await;
        churn.resumes(&format!("tollgate has followed a planned failover, which took {:.1?}", start.elapsed())).await;
        redis.primary.wait_for_text(&["INFO", "replication"], "master_link_status:up").await;
        redis.replica.process.kill();
        wait_until_primary(&redis.primary).await;
        churn.resumes("the promotion that follows a killed primary").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn after_a_cluster_failover() {
    let mut redis = RedisCluster::start().await;
    let (primary, replica) = redis.add_replica_for("{default}").await;
    let stack = stack(&redis.url()).await;
    Churn::during(&stack.cluster, async |churn| {
        redis.nodes[primary].process.kill();
        wait_until_primary(&replica).await;
        replica.wait_for_text(&["CLUSTER", "INFO"], "cluster_state:ok").await;
        churn.resumes("a Cluster's failover").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn a_gateway_that_dies_with_the_data_is_waited_out() {
    let mut redis = Redis::start(&[]).await;
    let stack = stack_with(&redis.url(), "6s").await;
    Churn::during(&stack.cluster, async |churn| {
        stack.gateways[1].signal(Signal::KILL);
        redis.restart().await;
        churn.resumes("a restart that takes a gateway with it, with a horizon of 6 s").await;
    })
    .await;
    stack.controller.wait_for_log("some holds are lost with their gateways").await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn a_write_in_flight_keeps_its_place_through_a_loss_and_a_change_of_leader() {
    let redis = Redis::start(&[]).await;
    let mut stack = stack(&redis.url()).await;
    for i in 0..LIMIT {
        assert_eq!(denial(&stack.gateways[i % 2].validate(&create(&pod(&format!("slow-{i}")))).await), "");
    }
    stack.controller.kill();
    redis.call::<()>(&["FLUSHALL"]).await;
    let _next = stack.start_controller().await;
    stack.wait_for_denial("default", &format!("used: count/pods={LIMIT}")).await;
}
