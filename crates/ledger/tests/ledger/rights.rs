//! The rights that docs/redis.md lists are enough in every topology, and one that is missing shows before any charge.

use tollgate_ledger::{Error, Ledger};
use tollgate_rig::{Redis, RedisCluster, Sentinels};

use crate::{LEADER, behaviour, connect};

async fn add_user(servers: impl IntoIterator<Item = &Redis>, changes: &[&str]) {
    let page = include_str!("../../../../docs/redis.md");
    let command = page.split_once("ACL SETUSER").unwrap().1.split_once("```").unwrap().0.replace(['\\', '\''], "");
    let words =
        Vec::from_iter(["ACL", "SETUSER"].into_iter().chain(command.split_whitespace()).chain(changes.iter().copied()));
    for server in servers {
        server.call::<()>(&words).await;
    }
}

fn with_user(url: &str) -> String {
    url.replace("://", "://tollgate:PASSWORD@")
}

async fn check(url: &str, servers: &[&Redis], changes: &[&str]) {
    add_user(servers.iter().copied(), changes).await;
    behaviour::check_all(async |name| connect(with_user(url), name).await).await;
    for server in servers.iter().filter(|_| changes.is_empty()) {
        let mut refusals: Vec<redis::Value> = server.call(&["ACL", "LOG"]).await;
        // The Cluster client names itself if it may. Redis 7.0 has no such command to allow.
        refusals.retain(|refusal| !format!("{refusal:?}").contains("client|setinfo"));
        assert_eq!(refusals, []);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_single_server_behaves_with_and_without_info() {
    let server = Redis::start(&[]).await;
    check(&format!("{}/3", server.url()), &[&server], &[]).await;
    check(&server.url(), &[&server], &["-info"]).await;
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn valkey_behaves() {
    let server = Redis::start_valkey().await;
    check(&server.url(), &[&server], &[]).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_primary_under_sentinel_behaves_and_the_sentinels_are_dialled_once() {
    let servers = Sentinels::start().await;
    check(&format!("{}/3", servers.url()), &[&servers.primary], &[]).await;

    let _ledger = connect(with_user(&servers.url()), "a").await;
    let figure = async |name: &str| -> u64 {
        let text: String = servers.sentinels[0].call(&["INFO", "stats"]).await;
        text.lines().find_map(|line| line.strip_prefix(name)?.parse().ok()).unwrap()
    };
    let before = figure("total_connections_received:").await;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert_eq!(figure("total_connections_received:").await - before, 1, "that is the test's own");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cluster_behaves() {
    let cluster = RedisCluster::start().await;
    check(&cluster.url(), &Vec::from_iter(&cluster.nodes), &[]).await;
    for node in &cluster.nodes {
        assert!(node.call::<u64>(&["DBSIZE"]).await > 0, "the ledgers are spread over all nodes");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_right_that_only_a_charge_needs_is_missed_at_once() {
    let server = Redis::start(&[]).await;
    add_user([&server], &["-zcard"]).await;
    let result = connect(with_user(&server.url()), "a").await.lead(LEADER).await;
    assert!(matches!(&result, Err(Error::Unavailable(cause)) if cause.contains("zcard")), "{result:?}");
}
