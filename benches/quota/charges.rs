//! Reviews that take a token or hold quota in Redis, against reviews that do neither.

use std::time::Instant;

use bytes::Bytes;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tollgate_engine::Engine;
use tollgate_ledger::Ledger;
use tollgate_policy::files;
use tollgate_rig::fixtures::*;
use tollgate_rig::{Protocol, Redis};
use tollgate_sources::DIALECTS;

use crate::{median, site, synthetic};

const CONNECTIONS: usize = 16;

pub async fn measure(rounds: u8, reviews: usize) {
    let redis = Redis::start(&[]).await;
    let subjects = [
        ("None", validating("trivial", "object.metadata.name != ''", json!({}))),
        ("A token", rate_limit("users", 1_000_000, "1s", json!({"key": "request.userInfo.username"}))),
        (
            "Pods, CPU and memory",
            quota("all", json!({"pods": "1G", "requests.cpu": "1G", "requests.memory": "4Pi"}), json!({})),
        ),
    ];
    let (mut servers, ledger) = (Vec::new(), synthetic::connect(&redis.url()).await);
    for (_, policy) in &subjects {
        let site = site();
        site.write_documents("policy.yaml", std::slice::from_ref(policy));
        servers.push((site.start_pools(&["default"], &[&format!("--redis={}", redis.url())]).await, site));
    }
    let engine = Engine::new(
        DIALECTS,
        files::read(&[servers[2].1.policies()]).and_then(|documents| DIALECTS.loader().load(documents)).unwrap(),
        None,
    );
    let pod: Value = serde_json::from_str(include_str!("../admission/pod.json")).unwrap();
    let template =
        create(&with(pod, json!({"metadata": {"name": "NAME", "uid": "0e7b0c1a-5d55-4a2e-9d0b-NAME"}}))).to_string();
    let bodies: Vec<Bytes> = (0..reviews).map(|i| template.replace("NAME", &format!("{i:012}")).into()).collect();

    let (mut rates, mut redis_time) = ([(); 3].map(|()| Vec::new()), [(); 3].map(|()| Vec::new()));
    for round in 0..=rounds {
        // There is no cluster for a controller to watch. Each round has an empty quota, so every hold is new.
        ledger.lead("bench").await.unwrap();
        ledger.reset("bench", "bench", Default::default()).await.unwrap();
        ledger
            .define("bench", "all", Some(&tollgate_ledger::Opening::under(engine.policies()[0].definition())))
            .await
            .unwrap();
        for (i, ((gateway, _), _)) in servers.iter().enumerate() {
            let clients = join_all((0..CONNECTIONS).map(|_| gateway.client(Protocol::Http1))).await;
            let (before, start) = (redis.script_use().await.1, Instant::now());
            let senders = clients.into_iter().enumerate().map(async |(first, mut client)| {
                for body in bodies.iter().skip(first).step_by(CONNECTIONS) {
                    let reply = client.post("/validate", body.clone()).await.unwrap();
                    assert!(reply.text().ends_with("\"allowed\":true}}"), "{reply:?}");
                }
            });
            join_all(senders).await;
            if round > 0 {
                rates[i].push(reviews as f64 / start.elapsed().as_secs_f64());
                redis_time[i].push((redis.script_use().await.1 - before) as f64 / reviews as f64);
            }
        }
        assert_eq!(redis.call::<usize>(&["HGET", "tollgate:v1:{default}:quota:all", "u:pods"]).await, reviews);
    }
    println!("| Charge | Reviews/s | Against none | Time in Redis (us) |\n| --- | --- | --- | --- |");
    let (rates, redis_time) = (rates.map(median), redis_time.map(median));
    for (i, (title, _)) in subjects.iter().enumerate() {
        println!("| {title} | {:.0} | {:.2} | {:.0} |", rates[i], rates[i] / rates[0], redis_time[i]);
    }
    println!();
}
