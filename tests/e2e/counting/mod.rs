//! Quotas and rate limits.

mod changes;
mod devices;
mod exactness;
mod failovers;
mod limits;
mod names;
mod rates;
mod recovery;
mod redis;
mod restores;
mod uniqueness;
mod usage;

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Redis, Reply, Stack};

use crate::site;

async fn stack(horizon: &str, gateways: usize) -> (Stack, Redis) {
    let redis = Redis::start(&[]).await;
    (stack_on(&redis.url(), horizon, gateways).await, redis)
}

async fn stack_on(url: &str, horizon: &str, gateways: usize) -> Stack {
    let core = rule("", &["*"], &["pods/*", "services", "persistentvolumeclaims/*", "configmaps", "secrets"]);
    Stack::start(site(&[]), url, horizon, gateways, json!([core, rule("example.com", &["*"], &["*"])])).await
}

fn pods(namespaces: &[&str], count: usize) -> Vec<Value> {
    (0..count).map(|i| within(namespaces[i % namespaces.len()], pod(&format!("pod-{i}")))).collect()
}

fn count(replies: &[Reply], status: u16) -> usize {
    replies.iter().filter(|reply| reply.status == status).count()
}
