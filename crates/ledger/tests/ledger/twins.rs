//! The scripts and the in-memory ledger are written apart, and must answer alike.

use std::time::Duration;

use tollgate_ledger::{Amount, Charge, Claim, Ledger, MAX_AMOUNT, Memory, Observation};
use tollgate_rig::{Redis, short_or_full};

use crate::{LEADER, claim, connect, open};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_and_memory_agree_on_random_calls() {
    let server = Redis::start(&[]).await;
    let (redis, memory) = (connect(server.url(), "twins").await, Memory::default());
    for seed in 0..short_or_full(20, 400) {
        let mut random = fastrand::Rng::with_seed(seed);
        let scale = random.choice([1, 1, 333_333_333_333_333, MAX_AMOUNT / 8]).unwrap();
        let is_exclusive = seed % 4 == 3;
        let scale = if is_exclusive { 1 } else { scale };
        let mut pick = |choices: u64| random.u64(..choices);
        open(&redis).await;
        open(&memory).await;
        for step in 0..200 {
            let [object, uid, partition] = [pick(4), pick(3), pick(2)].map(|number| "x".repeat(number as usize));
            let object = format!("ns/pods/{object}");
            let mut amounts = vec![("cpu".to_owned(), pick(8) * scale), ("memory".to_owned(), pick(8) * scale)];
            amounts.truncate(1 + pick(2) as usize);
            if pick(3) > 0 {
                let amounts = amounts.into_iter().map(|(name, amount)| Amount {
                    name,
                    amount,
                    limit: (pick(9) > 0).then(|| pick(24) * scale),
                });
                let first = Claim {
                    amounts: amounts.collect(),
                    uid,
                    partition,
                    is_exclusive,
                    base_version: pick(6),
                    ..claim(&object, 0, 0)
                };
                let second = Claim {
                    quota: if pick(4) == 0 { "absent" } else { "r" }.into(),
                    optional: pick(2) == 0,
                    ..first.clone()
                };
                let charge = Charge { claims: vec![first, second], dry_run: pick(8) == 0, ..Charge::default() };
                assert_eq!(redis.charge(&charge).await, memory.charge(&charge).await, "seed {seed}, step {step}");
            } else {
                let (quota, expires) = (["q", "r"][pick(2) as usize], if pick(6) == 0 { MAX_AMOUNT } else { 0 });
                amounts.retain(|(_, amount)| *amount > 0);
                let seen =
                    [Observation { object, partition, is_exclusive, amounts, settles: vec![(uid, pick(7))], expires }];
                let mut found = Vec::new();
                for ledger in [&redis as &dyn Ledger, &memory] {
                    ledger.confirm(LEADER, quota, &seen).await.unwrap();
                    let mut entries = ledger.scan(LEADER, quota, "").await.unwrap().0;
                    entries.sort();
                    assert!(
                        ledger
                            .survey(LEADER, &[(quota, 0)], Duration::from_secs(3600))
                            .await
                            .unwrap()
                            .objects
                            .is_empty()
                    );
                    found.push(entries);
                }
                assert_eq!(found[0], found[1], "seed {seed}, step {step}");
            }
        }
    }
}
